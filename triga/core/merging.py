"""Merges nested keyword arguments."""

from collections.abc import Mapping
from typing import Any


def merged(base: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a copy of `base` with the overrides. Nested mappings merge at every depth."""
    return {**base, **{key: overridden(base.get(key), value) for key, value in overrides.items()}}


def overridden(old: Any, new: Any) -> Any:
    """Returns the new value, merged into the old one if both are mappings. An empty mapping clears the old one."""
    if isinstance(old, Mapping) and isinstance(new, Mapping) and new:
        return merged(old, new)
    return new
