"""Importing the code that registers environments: an operator's modules, or a snapshot that a project sent."""

import importlib
import importlib.util
import os
import sys
from collections.abc import Iterable
from pathlib import Path

import gymnasium

from triga.core.error_text import describe_exception
from triga.core.errors import BadInput
from triga.core.protocol import ModuleSnapshot, ProjectSnapshot
from triga.workers.envs import global_rngs
from triga.workers.envs.errors import user_traceback
from triga.workers.envs.user_code import module_snapshots, module_sources
from triga.workers.envs.user_code.module_snapshots import SnapshotFinder
from triga.workers.envs.user_code.module_sources import ImportedModule

imported_modules: list[ImportedModule] = []


def import_code(code: ProjectSnapshot | ModuleSnapshot | None, modules: Iterable[str]) -> None:
    """A project's snapshot, or else the operator's modules. Never both: those may be an older copy of it."""
    if isinstance(code, ProjectSnapshot):
        assert code.folder
        os.chdir(code.folder)
        roots = [str(root) for root in (code.folder, code.folder / "src") if root.is_dir()]
        sys.path[:0] = roots  # ahead of an installed copy
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [*roots, os.environ.get("PYTHONPATH")]))
        import_modules(code.modules)
    else:
        import_modules(modules, code.folder if code else None)


def import_modules(modules: Iterable[str], snapshot: Path | str | None = None) -> None:
    """Each is a module's name or a .py file. What the snapshot's folder holds is imported from there."""
    if snapshot:
        sys.meta_path.insert(0, SnapshotFinder(Path(snapshot)))
    # Cached bytecode is checked by size and by time to the second, so it can hide a quick edit.
    writes_bytecode, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    importlib.invalidate_caches()
    try:
        for module in modules:
            registered, loaded = dict(gymnasium.registry), set(sys.modules)
            # What a module draws as it is imported, such as a fixed maze, must be the same in every process.
            with global_rngs.preserve_state():
                global_rngs.seed_all(0)
                _import_module(module)
            added = [spec for name, spec in gymnasium.registry.items() if registered.get(name) is not spec]
            reached = sys.modules.keys() - loaded
            reached |= {spec.entry_point.partition(":")[0] for spec in added if isinstance(spec.entry_point, str)}
            imported_modules.append(
                ImportedModule(module_snapshots.absolute_module(module), [spec.id for spec in added], reached)
            )
    finally:
        sys.dont_write_bytecode = writes_bytecode


def subprocess_arguments() -> tuple[list[str], str | None]:
    """The arguments with which `import_modules` gives another process the code that this one has."""
    finder = _snapshot_finder()
    return [each.module for each in imported_modules], str(finder.folder) if finder else None


def take_snapshot(env_id: str, store: Path) -> ModuleSnapshot | None:
    """Takes one of the module that registered the environment, if any of those that were imported did."""
    registering = [each for each in imported_modules if env_id.rpartition(":")[2] in each.env_ids]
    return module_snapshots.take_snapshot(registering[-1], store) if registering else None


def _snapshot_finder() -> SnapshotFinder | None:
    return next((finder for finder in sys.meta_path if isinstance(finder, SnapshotFinder)), None)


def _import_module(module: str) -> None:
    is_file = module.endswith(".py")
    path = Path(module).expanduser().absolute()
    finder = _snapshot_finder()
    if finder and finder.module != str(path):
        finder = None
    if is_file and not (finder or path.is_file()):
        raise BadInput.at("--env-module", f"There is no file {path}.")
    folder = str(path.parent if is_file else Path.cwd())
    if folder not in sys.path:
        sys.path.append(folder)  # last, so that a user's random.py or torch.py shadows nothing
    try:
        if is_file:
            _import_file(path, finder)
        else:
            importlib.import_module(module)
    except (Exception, SystemExit) as error:
        message = f"Importing {module} raised {describe_exception(error)}{user_traceback(error)}"
        raise BadInput.at("--env-module", message) from error


def _import_file(path: Path, finder: SnapshotFinder | None) -> None:
    """Under its own name where that is free, so that an entry point such as "my_env:MyEnv" finds it."""
    name = f"_triga_env_{len(sys.modules)}"
    if finder:
        spec = finder.spec_by_path(name, path)
    else:
        spec = None if module_sources.is_importable(path) else importlib.util.spec_from_file_location(name, path)
    if spec is None:
        importlib.import_module(path.stem)
        return
    assert spec.loader
    sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[name])
