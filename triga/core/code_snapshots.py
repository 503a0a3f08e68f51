"""Packs and unpacks a snapshot of a user's code. It is a zip file of plain files, checked wherever it is opened."""

import io
import os
import re
import stat
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath

from triga.core.errors import BadInput, shorten
from triga.core.units import format_size

MAX_BYTES = 50 * 10**6  # unpacked
MAX_FILES = 5000
MAX_PACKED_BYTES = MAX_BYTES + 2000 * MAX_FILES
_SKIPPED_FOLDERS = {"__pycache__", "node_modules", "wandb"}
_SKIPPED_FOLDER_MARKERS = ("pyvenv.cfg", "conda-meta", "metrics.jsonl")  # of a virtual environment or a run


def pack(folder: Path) -> bytes:
    """The same files always give the same bytes."""
    if not folder.is_dir():
        raise BadInput.at("--code", f"There is no folder {folder}.")
    return pack_files(((path.relative_to(folder).as_posix(), path) for path in files_in(folder)), "--code")


def pack_files(files: Iterable[tuple[str, Path]], field: str, is_portable: bool = False) -> bytes:
    """Each file comes with its path in the snapshot.

    A portable snapshot has no modes and no compression, so that equal files give equal bytes on every host.
    """
    packed, total = io.BytesIO(), 0
    try:
        with zipfile.ZipFile(packed, "w") as archive:
            for count, (name, path) in enumerate(files, 1):
                total += path.stat().st_size
                check_size(count, total, f" It had reached {path}.")
                entry = zipfile.ZipInfo(name)
                mode = 0o755 if os.access(path, os.X_OK) and not is_portable else 0o644
                entry.external_attr = mode << 16
                archive.writestr(entry, path.read_bytes(), zipfile.ZIP_STORED if is_portable else zipfile.ZIP_DEFLATED)
    except (OSError, UnicodeError) as error:
        raise BadInput.at(field, f"A file cannot be packed: {error}") from None
    return packed.getvalue()


def files_in(folder: Path) -> Iterator[Path]:
    """Skips hidden files, virtual environments and runs. A link must lead to a file inside the folder."""
    for path in _entries_in(folder):
        if path.is_file() and path.resolve().is_relative_to(folder.resolve()):
            yield path
        elif path.is_symlink() and path.exists():
            raise BadInput.at("--code", f"{path} is a link to a folder, or to a file outside. Copy it in.")


def python_files_in(folder: Path) -> Iterator[Path]:
    return (path for path in _entries_in(folder) if path.suffix == ".py" and path.is_file())


def _entries_in(folder: Path) -> Iterator[Path]:
    def is_code(path: Path) -> bool:
        has_marker = any((path / marker).exists() for marker in _SKIPPED_FOLDER_MARKERS)
        return path.name not in _SKIPPED_FOLDERS and not has_marker

    for parent, folders, names in os.walk(folder):
        visible = [Path(parent, name) for name in sorted([*folders, *names]) if not name.startswith(".")]
        folders[:] = [path.name for path in visible if path.is_dir() and is_code(path)]
        yield from (path for path in visible if path.name in folders or not path.is_dir())


def check(packed: bytes) -> None:
    for _ in _contents(packed):
        pass


def find_registering_modules(packed: bytes, env: str) -> list[str]:
    """Returns the module that seems to register `env`, or else all those that seem to register any environment."""
    naming_env, others = [], []
    for entry, content in _contents(packed):
        path = PurePosixPath(entry.filename)
        is_test = any(re.fullmatch(r"tests?|test_.*", part) for part in path.parts)
        if path.suffix == ".py" and not is_test and b"gym" in content and re.search(rb"\bregister\s*\(", content):
            if env.encode() in content:
                naming_env.append(_module_name(path))
            else:
                others.append(_module_name(path))
    return [min(naming_env, key=len)] if naming_env else others


def _module_name(path: PurePosixPath) -> str:
    """Returns the dotted name of a Python file, or its path if it has no such name."""
    parts = [part for part in path.with_suffix("").parts if part != "__init__"]
    if path.parts[0] == "src":
        del parts[0]
    is_importable = parts and all(part.isidentifier() for part in parts)
    return ".".join(parts) if is_importable else str(path)


def unpack(packed: bytes, folder: Path) -> None:
    """Unpacking makes no links, so nothing can lead outside `folder`."""
    folder.mkdir(parents=True, exist_ok=True)
    for entry, content in _contents(packed):
        path = folder / entry.filename
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        mode = entry.external_attr >> 16
        path.chmod(0o700 if mode & stat.S_IXUSR else 0o600)


def _contents(packed: bytes) -> Iterator[tuple[zipfile.ZipInfo, bytes]]:
    try:
        archive = zipfile.ZipFile(io.BytesIO(packed))
        entries = [entry for entry in archive.infolist() if not entry.filename.endswith("/")]
        check_size(len(entries), sum(entry.file_size for entry in entries))
        names = {entry.filename for entry in entries}
        for entry in entries:
            parts = entry.filename.split("/")
            if len(parts) > 32 or any(part in ("", ".", "..") or len(part.encode()) > 255 for part in parts):
                raise BadInput.at("code", f"{shorten(entry.filename)} is not a plain path inside the folder.")
            if any("/".join(parts[:depth]) in names for depth in range(1, len(parts))):
                raise BadInput.at("code", f"{shorten(entry.filename)} lies inside another file.")
            if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise BadInput.at("code", f"{shorten(entry.filename)} must be stored or deflated.")
            with archive.open(entry) as file:
                yield entry, file.read(entry.file_size + 1)  # An entry may inflate to far more than it declares.
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as error:
        raise BadInput.at("code", f"This is not a zip file that can be read: {error}.") from None


def check_size(files: int, size: int, where: str = "") -> None:
    if files > MAX_FILES or size > MAX_BYTES:
        raise BadInput.at("code", f"A snapshot holds up to {MAX_FILES:,} files and {format_size(MAX_BYTES)}.{where}")
