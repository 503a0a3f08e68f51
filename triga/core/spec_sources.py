"""Reads a spec or a study from where a user has it: in a file, or in Python's and NumPy's values."""

import os
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from triga.core import documents
from triga.core.errors import BadInput
from triga.core.experiment_names import without_automatic_name

SpecSource = Mapping[str, Any] | str | os.PathLike[str]


def read_bytes(path: Path, max_bytes: int = documents.MAX_BYTES) -> bytes:
    """The path `-` is standard input. One byte past the limit is read, so that the parser can refuse the file."""
    try:
        with sys.stdin.buffer if str(path) == "-" else path.open("rb") as file:
            return file.read(max_bytes + 1)
    except OSError as error:
        raise BadInput.at(str(path), f"{error.strerror}.") from None


def read_file(path: Path, overrides: Iterable[str] = ()) -> Any:
    parse = documents.read_json if path.suffix.lower() == ".json" else documents.read_yaml
    return documents.with_overrides(without_automatic_name(parse(read_bytes(path))), overrides)


def read(source: SpecSource) -> Any:
    """Returns a new document, as YAML would have given it."""
    if isinstance(source, str | os.PathLike):
        return read_file(Path(source).expanduser())
    document = to_plain(source)
    documents.require_storable(document)
    return document


def to_plain(value: Any, max_values: int = documents.MAX_VALUES) -> Any:
    """Copies a value into JSON's types. What has no such form stays as it is, for the caller to refuse."""
    count = 0

    def convert(value: Any, depth: int) -> Any:
        nonlocal count
        count += 1
        if depth > documents.MAX_DEPTH:
            raise BadInput.at("", f"The values are nested more than {documents.MAX_DEPTH} levels deep.")
        if count > max_values:
            raise BadInput.at("", f"There are more than {max_values:,} values.")
        if isinstance(value, np.ndarray) and not value.ndim:
            value = value[()]
        if isinstance(value, np.floating):
            return float(str(value))  # The float32 that prints as 0.99 is meant as 0.99, not 0.9900000095367432.
        if isinstance(value, np.integer | np.bool_ | np.str_):
            return value.item()
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if isinstance(value, Mapping):
            return {
                str(key) if isinstance(key, np.str_) else key: convert(item, depth + 1) for key, item in value.items()
            }
        if isinstance(value, list | tuple | range | np.ndarray):
            return [convert(item, depth + 1) for item in value]
        return value

    return convert(value, 1)
