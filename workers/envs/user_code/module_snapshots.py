"""Takes snapshots of an --env-module's source, and keeps them in the host's store.

A host runs only snapshots that it took of its own files, so this gives the server no way to send it code.
"""

import contextlib
import hashlib
import tempfile
from collections.abc import Sequence
from pathlib import Path

from triga.core import code_snapshots, files
from triga.core.module_store import MODULE, SOURCE, ZIP
from triga.core.protocol import MAX_MODULE_SNAPSHOTS, ModuleSnapshot
from triga.workers.envs.user_code import module_sources
from triga.workers.envs.user_code.module_sources import ImportedModule


def take_snapshot(imported: ImportedModule, store: Path) -> ModuleSnapshot | None:
    """Returns None if the module is an installed package, which its version identifies."""
    sources = module_sources.find_files(imported)
    if not sources:
        return None
    packed = code_snapshots.pack_files(sources.items(), "--env-module", is_portable=True)
    folder = store / hashlib.sha256(packed).hexdigest()
    if not folder.exists():
        store.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=store, prefix=".") as temporary:
            staged = Path(temporary, "new")
            code_snapshots.unpack(packed, staged / SOURCE)
            (staged / ZIP).write_bytes(packed)
            with contextlib.suppress(OSError):  # Another process has just stored the same snapshot.
                staged.rename(folder)
    files.write_text(folder / MODULE, imported.module)
    return ModuleSnapshot(digest=folder.name, folder=folder)


def list_digests(store: Path, modules: Sequence[str]) -> list[str]:
    """The digests of the most recent snapshots, without those of modules that the operator no longer names."""
    named = {absolute_module(module) for module in modules}
    records = [path for path in store.glob(f"*/{MODULE}") if path.read_text(encoding="utf-8") in named]
    records.sort(key=lambda path: path.stat().st_mtime)
    return sorted(path.parent.name for path in records[-MAX_MODULE_SNAPSHOTS:])


def absolute_module(module: str) -> str:
    """A file's path is made absolute, and a module's name stays as it is."""
    return str(Path(module).expanduser().absolute()) if module.endswith(".py") else module
