"""The name that an experiment gets when its spec gives none."""

from typing import Any


def automatic_name(env: str, algorithm: str) -> str:
    return f"{env[:100]}-{algorithm}"[:120]


def without_automatic_name(document: Any) -> Any:
    """Removes an automatic name from a spec that is about to change, so that it is derived again."""
    if not isinstance(document, dict):
        return document
    is_automatic = document.get("name") == automatic_name(str(document.get("env")), str(document.get("algorithm")))
    return {key: value for key, value in document.items() if key != "name"} if is_automatic else document
