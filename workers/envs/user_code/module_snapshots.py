"""Snapshots of an --env-module's source, and importing from one in place of the files as they are now.

A host runs only snapshots that it took of its own files, so this gives the server no way to send it code.
A store of snapshots has a folder for each digest, with the zip file, its unpacked files, and the module that it is of.
"""

import contextlib
import hashlib
import sys
import tempfile
from collections.abc import Sequence
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import decode_source, spec_from_file_location
from pathlib import Path
from types import CodeType, ModuleType

from triga.core import code_snapshots, files
from triga.core.module_store import MODULE, SOURCE, ZIP
from triga.core.protocol import MAX_MODULE_SNAPSHOTS, ModuleSnapshot
from triga.workers.envs.user_code import module_sources
from triga.workers.envs.user_code.module_sources import BY_PATH, ImportedModule


def take_snapshot(imported: ImportedModule, store: Path) -> ModuleSnapshot | None:
    """None if the module is an installed package, which its version identifies."""
    sources = module_sources.find_files(imported)
    if not sources:
        return None
    packed = code_snapshots.pack_files(sources.items(), "--env-module", is_portable=True)
    folder = store / hashlib.sha256(packed).hexdigest()
    if not folder.exists():
        store.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=store, prefix=".") as temporary:
            code_snapshots.unpack(packed, Path(temporary, "new", SOURCE))
            Path(temporary, "new", ZIP).write_bytes(packed)
            with contextlib.suppress(OSError):  # another process has just stored the same
                Path(temporary, "new").rename(folder)
    files.write_text(folder / MODULE, imported.module)
    return ModuleSnapshot(digest=folder.name, folder=folder)


def list_digests(store: Path, modules: Sequence[str]) -> list[str]:
    """The most recently taken. Those of a module that the operator no longer names are left out."""
    named = {absolute_module(module) for module in modules}
    records = [path for path in store.glob(f"*/{MODULE}") if path.read_text(encoding="utf-8") in named]
    records.sort(key=lambda path: path.stat().st_mtime)
    return sorted(path.parent.name for path in records[-MAX_MODULE_SNAPSHOTS:])


def absolute_module(module: str) -> str:
    return str(Path(module).expanduser().absolute()) if module.endswith(".py") else module


class SnapshotFinder(MetaPathFinder):
    """Modules keep the `__file__` that they would have had, so they still find the data files beside them."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.module = (folder / MODULE).read_text(encoding="utf-8")
        self._source = folder / SOURCE

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        place = self._source.joinpath(*name.split("."))
        kept = next((file for file in (place / "__init__.py", place.with_suffix(".py")) if file.is_file()), None)
        if not (kept or place.is_dir()):
            return None
        others = (finder.find_spec(name, path, target) for finder in sys.meta_path if finder is not self)
        live = next(filter(None, others), None)
        if not kept:  # a namespace package
            return live or ModuleSpec(name, None, is_package=True)
        is_in_place = live and live.origin and Path(live.origin).name == kept.name
        return _spec(name, Path(live.origin) if live and live.origin and is_in_place else kept, kept)

    def spec_by_path(self, name: str, path: Path) -> ModuleSpec | None:
        """For the snapshot's own module, if that is a file which cannot be imported by its name."""
        kept = self._source / BY_PATH / path.name
        return _spec(name, path, kept) if kept.is_file() else None


def _spec(name: str, origin: Path, kept: Path) -> ModuleSpec | None:
    return spec_from_file_location(name, origin, loader=_SnapshotLoader(name, origin, kept))


class _SnapshotLoader(SourceFileLoader):
    def __init__(self, name: str, origin: Path, kept: Path) -> None:
        super().__init__(name, str(origin))
        self._kept = kept

    def get_source(self, fullname: str) -> str:
        return decode_source(self._kept.read_bytes())

    def get_code(self, fullname: str) -> CodeType:
        """A traceback names the original file, unless that has been edited and so would show the wrong lines."""
        source, origin = self._kept.read_bytes(), Path(self.path)
        is_unchanged = origin.is_file() and origin.read_bytes() == source
        return self.source_to_code(source, origin if is_unchanged else self._kept)
