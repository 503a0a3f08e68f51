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
    chosen: dict[Path, Path] = {}
    passed_over: list[Path] = []
    try:
        for path in (Path(os.path.normpath(Path(each).absolute())) for each in paths):
            found = [path]
            if path.is_dir():
                inside = list(_files_under(path, set()))
                found = [file for file in inside if re.search(LOG_FILE_NAME, file.name)]
                passed_over += [file for file in inside if not re.search(LOG_FILE_NAME, file.name)]
                if not found:
                    raise BadInput.at(str(path), "It holds no TensorBoard event file, monitor.csv or progress.csv.")
            for file in found:
                chosen.setdefault(file.resolve(), file)
        if not chosen:
            raise BadInput.at("files", "Name at least one file or folder.")
        size = sum(file.stat().st_size for file in chosen.values())
        if size > MAX_BYTES:
            limit = f"an import takes up to {MAX_BYTES // 2**20} MB"
            raise BadInput.at("files", f"They are {size / 2**20:,.1f} MB, and {limit}. Import fewer runs at a time.")
        folders = [Path(each).absolute() for each in paths if Path(each).is_dir()]
        shared = os.path.commonpath([*map(os.path.normpath, folders), *(file.parent for file in chosen.values())])
        contents = [(_as_text(file.relative_to(Path(shared).parent)), file.read_bytes()) for file in chosen.values()]
    except OSError as error:
        raise BadInput.at(str(error.filename), f"{error.strerror}.") from None
    return CollectedLogs(
        contents, _notes_on([file for file in dict.fromkeys(passed_over) if file.resolve() not in chosen])
    )


def _files_under(folder: Path, visited: set[Path]) -> Iterator[Path]:
    """Follows links, and puts PPO_2 before PPO_10."""
    if folder.resolve() in visited:
        return
    visited.add(folder.resolve())
    for path in sorted(folder.iterdir(), key=lambda path: re.sub(r"\d+", lambda it: it[0].zfill(20), path.name)):
        if path.is_dir():
            yield from _files_under(path, visited)
        elif not path.name.startswith("."):  # macOS leaves a ._monitor.csv beside a monitor.csv.
            yield path


def _as_text(path: Path) -> str:
    return os.fsencode(path.as_posix()).decode(errors="replace")


def _notes_on(passed_over: list[Path]) -> list[str]:
    if not passed_over:
        return []
    names = sorted({_as_text(Path(file.name)) for file in passed_over}, key=lambda it: (not it.endswith(".csv"), it))
    listed = ", ".join(names[:_NAMES_SHOWN]) + (" and others" if len(names) > _NAMES_SHOWN else "")
    return [f"Files that are not named like logs were not read ({len(passed_over):,} in all): {listed}."]
