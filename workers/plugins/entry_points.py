"""Finds and imports what installed packages register under Triga's entry points."""

from importlib import metadata
from typing import Any, Literal

from triga.core.error_text import describe_exception
from triga.core.errors import BadInput, did_you_mean

PluginKind = Literal["algorithms", "extractors", "wrappers"]


def names(kind: PluginKind) -> list[str]:
    return sorted(metadata.entry_points(group=f"triga.{kind}").names)


def load(kind: PluginKind, name: str, field: str) -> Any:
    """Imports the object that is registered under this name. Raises BadInput for the spec's `field` if that fails."""
    matches = {point.value: point for point in metadata.entry_points(group=f"triga.{kind}", name=name)}
    if not matches:
        installed = names(kind)
        hint = did_you_mean(name, installed) or f" Installed: {', '.join(installed) or 'none'}."
        raise BadInput.at(field, f"No package here registers {name!r} under the entry point triga.{kind}.{hint}")
    if len(matches) > 1:
        raise BadInput.at(field, f"{name!r} is registered twice, as {' and '.join(sorted(matches))}. Uninstall one.")
    (point,) = matches.values()
    try:
        return point.load()
    except (Exception, SystemExit) as error:
        raise BadInput.at(field, f"Importing {point.value} raised {describe_exception(error)}") from error
