"""The two versions of Triga that are compared. They share this environment's libraries."""

import os
from pathlib import Path

from tests import harness

CHECKOUT, RELEASE = "checkout", "0.1.0"
_FOLDERS = {CHECKOUT: harness.ROOT, RELEASE: harness.ROOT / ".release/packages"}


def variables(version: str, plugins: Path | None = None) -> dict[str, str]:
    """Returns the environment variables with which `python -P` imports this version, and any folder of plug-ins."""
    folder = _FOLDERS[version]
    # Without this check, Python would import the checkout in the release's place.
    if not (folder / "triga/__init__.py").exists():
        raise SystemExit(f"Triga {version} is not in {folder}. `make bench` installs it.")
    return {"PYTHONPATH": os.pathsep.join(str(path) for path in (folder, plugins) if path)}
