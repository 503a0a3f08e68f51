"""Finds other tools' log files on disk, for an import."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from triga.core.errors import BadInput

LOG_FILE_NAME = r"tfevents|monitor\.csv$|^progress.*\.csv$"  # The Import page searches a folder with it too.
MAX_BYTES = 64 * 2**20  # of one import
_NAMES_SHOWN = 5


class CollectedLogs(NamedTuple):
    contents: list[tuple[str, bytes]]  # each file's path, from the last folder that all of them share
    notes: list[str]


def collect(paths: Sequence[str | os.PathLike[str]]) -> CollectedLogs:
    """Reads each file that is named, and the log files in and under each folder. No file is read twice."""
    absolute = [Path(os.path.normpath(Path(path).absolute())) for path in paths]
    chosen: dict[Path, Path] = {}  # by resolved path
    skipped: list[Path] = []
    try:
        for path in absolute:
            logs = [path]
            if path.is_dir():
                inside = list(_files_under(path, set()))
                logs = [file for file in inside if re.search(LOG_FILE_NAME, file.name)]
                skipped += [file for file in inside if not re.search(LOG_FILE_NAME, file.name)]
                if not logs:
                    raise BadInput.at(str(path), "It holds no TensorBoard event file, monitor.csv or progress.csv.")
            for file in logs:
                chosen.setdefault(file.resolve(), file)
        files = list(chosen.values())
        _check_size(files)
        folders = [path for path in absolute if path.is_dir()] + [file.parent for file in files]
        root = Path(os.path.commonpath(folders)).parent
        contents = [(_as_text(file.relative_to(root)), file.read_bytes()) for file in files]
    except OSError as error:
        raise BadInput.at(str(error.filename), f"{error.strerror}.") from None
    unread = [file for file in dict.fromkeys(skipped) if file.resolve() not in chosen]
    return CollectedLogs(contents, _describe_unread(unread))


def _check_size(files: list[Path]) -> None:
    if not files:
        raise BadInput.at("files", "Name at least one file or folder.")
    size = sum(file.stat().st_size for file in files)
    if size > MAX_BYTES:
        limit = f"an import takes up to {MAX_BYTES // 2**20} MB"
        raise BadInput.at("files", f"They are {size / 2**20:,.1f} MB, and {limit}. Import fewer runs at a time.")


def _natural_order(path: Path) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), path.name)


def _files_under(folder: Path, visited: set[Path]) -> Iterator[Path]:
    """Follows links, and puts PPO_2 before PPO_10."""
    if folder.resolve() in visited:
        return
    visited.add(folder.resolve())
    for path in sorted(folder.iterdir(), key=_natural_order):
        if path.is_dir():
            yield from _files_under(path, visited)
        elif not path.name.startswith("."):  # macOS leaves a ._monitor.csv beside a monitor.csv.
            yield path


def _as_text(path: Path) -> str:
    return os.fsencode(path.as_posix()).decode(errors="replace")


def _describe_unread(unread: list[Path]) -> list[str]:
    if not unread:
        return []
    names = sorted({_as_text(Path(file.name)) for file in unread})
    names.sort(key=lambda name: not name.endswith(".csv"))  # A CSV file is the likeliest to have been meant.
    listed = ", ".join(names[:_NAMES_SHOWN]) + (" and others" if len(names) > _NAMES_SHOWN else "")
    return [f"Files that are not named like logs were not read ({len(unread):,} in all): {listed}."]
