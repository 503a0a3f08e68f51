"""What installed packages add through entry points. Only workers and `triga train` load them."""

from importlib.metadata import entry_points
from typing import Any, Literal

from triga.core.error_text import describe_exception
from triga.core.errors import BadInput, did_you_mean

Kind = Literal["algorithms", "extractors", "wrappers"]


def names(kind: Kind) -> list[str]:
    return sorted(entry_points(group=f"triga.{kind}").names)


def load(kind: Kind, name: str, field: str) -> Any:
    found = {point.value: point for point in entry_points(group=f"triga.{kind}", name=name)}
    if not found:
        known = names(kind)
        hint = did_you_mean(name, known) or f" Installed: {', '.join(known) or 'none'}."
        raise BadInput.at(field, f"No package here registers {name!r} under the entry point triga.{kind}.{hint}")
    if len(found) > 1:
        raise BadInput.at(field, f"{name!r} is registered twice, as {' and '.join(sorted(found))}. Uninstall one.")
    (point,) = found.values()
    try:
        return point.load()
    except (Exception, SystemExit) as error:
        raise BadInput.at(field, f"Importing {point.value} raised {describe_exception(error)}") from error
