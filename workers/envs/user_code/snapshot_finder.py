"""An import hook that loads modules from a snapshot, in place of their files as they are now."""

import sys
from collections.abc import Sequence
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import decode_source, spec_from_file_location
from pathlib import Path
from types import CodeType, ModuleType

from triga.core.module_store import MODULE, SOURCE
from triga.workers.envs.user_code.module_sources import BY_PATH


class SnapshotFinder(MetaPathFinder):
    """Modules keep the `__file__` that they would have had, so they still find the data files beside them."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.module = (folder / MODULE).read_text(encoding="utf-8")
        self._source = folder / SOURCE

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        base = self._source.joinpath(*name.split("."))
        stored = next((file for file in (base / "__init__.py", base.with_suffix(".py")) if file.is_file()), None)
        if not (stored or base.is_dir()):
            return None
        other_specs = (finder.find_spec(name, path, target) for finder in sys.meta_path if finder is not self)
        live_spec = next((spec for spec in other_specs if spec), None)
        if not stored:  # It is a namespace package.
            return live_spec or ModuleSpec(name, None, is_package=True)
        if live_spec and live_spec.origin and Path(live_spec.origin).name == stored.name:
            return _module_spec(name, Path(live_spec.origin), stored)
        return _module_spec(name, stored, stored)

    def spec_by_path(self, name: str, path: Path) -> ModuleSpec | None:
        """The spec of the snapshot's own module, if that is a file which cannot be imported by its name."""
        stored = self._source / BY_PATH / path.name
        return _module_spec(name, path, stored) if stored.is_file() else None


def _module_spec(name: str, origin: Path, stored: Path) -> ModuleSpec | None:
    return spec_from_file_location(name, origin, loader=_SnapshotLoader(name, origin, stored))


class _SnapshotLoader(SourceFileLoader):
    def __init__(self, name: str, origin: Path, stored: Path) -> None:
        super().__init__(name, str(origin))
        self._stored = stored

    def get_source(self, fullname: str) -> str:
        return decode_source(self._stored.read_bytes())

    def get_code(self, fullname: str) -> CodeType:
        """A traceback names the original file, unless that has been edited and so would show the wrong lines."""
        source, origin = self._stored.read_bytes(), Path(self.path)
        is_unchanged = origin.is_file() and origin.read_bytes() == source
        return self.source_to_code(source, origin if is_unchanged else self._stored)
