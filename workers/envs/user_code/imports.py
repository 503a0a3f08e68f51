"""Imports the code that registers environments: an operator's modules, or a snapshot that a project sent."""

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
from triga.workers.envs.user_code.module_sources import ImportedModule
from triga.workers.envs.user_code.snapshot_finder import SnapshotFinder

imported_modules: list[ImportedModule] = []


def import_code(code: ProjectSnapshot | ModuleSnapshot | None, modules: Iterable[str]) -> None:
    """Import a project's snapshot, or else the operator's modules. Never both, as those may be an older copy of it."""
    if isinstance(code, ProjectSnapshot):
        assert code.folder
        os.chdir(code.folder)
        roots = [str(root) for root in (code.folder, code.folder / "src") if root.is_dir()]
        sys.path[:0] = roots  # They go ahead of an installed copy.
        inherited = os.environ.get("PYTHONPATH")
        os.environ["PYTHONPATH"] = os.pathsep.join([*roots, inherited] if inherited else roots)
        import_modules(code.modules)
    else:
        import_modules(modules, code.folder if code else None)


def import_modules(modules: Iterable[str], snapshot: Path | str | None = None) -> None:
    """Import modules, given by name or as .py files. Any source in the `snapshot` folder is imported from there."""
    if snapshot:
        sys.meta_path.insert(0, SnapshotFinder(Path(snapshot)))
    # Cached bytecode is checked by size and by time to the second, so it can hide a quick edit.
    previous_setting = sys.dont_write_bytecode
    sys.dont_write_bytecode = True
    importlib.invalidate_caches()
    try:
        for module in modules:
            imported_modules.append(_import_and_record(module))
    finally:
        sys.dont_write_bytecode = previous_setting


def subprocess_arguments() -> tuple[list[str], str | None]:
    """The arguments with which `import_modules` gives another process the code that this one has."""
    finder = _snapshot_finder()
    return [imported.module for imported in imported_modules], str(finder.folder) if finder else None


def take_snapshot(env_id: str, store: Path) -> ModuleSnapshot | None:
    """Take a snapshot of the imported module that registered the environment, if there is one."""
    registering = [imported for imported in imported_modules if env_id.rpartition(":")[2] in imported.env_ids]
    return module_snapshots.take_snapshot(registering[-1], store) if registering else None


def _import_and_record(module: str) -> ImportedModule:
    registry_before, modules_before = dict(gymnasium.registry), set(sys.modules)
    # What a module draws as it is imported, such as a fixed maze, must be the same in every process.
    with global_rngs.preserve_state():
        global_rngs.seed_all(0)
        _import_module(module)
    new_specs = [spec for name, spec in gymnasium.registry.items() if registry_before.get(name) is not spec]
    reached = sys.modules.keys() - modules_before
    reached |= {spec.entry_point.partition(":")[0] for spec in new_specs if isinstance(spec.entry_point, str)}
    return ImportedModule(module_snapshots.absolute_module(module), [spec.id for spec in new_specs], reached)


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
        sys.path.append(folder)  # It goes last, so that a user's random.py or torch.py shadows nothing.
    try:
        if is_file:
            _import_file(path, finder)
        else:
            importlib.import_module(module)
    except (Exception, SystemExit) as error:
        message = f"Importing {module} raised {describe_exception(error)}{user_traceback(error)}"
        raise BadInput.at("--env-module", message) from error


def _import_file(path: Path, finder: SnapshotFinder | None) -> None:
    """Import a file under its own name if that is free, so that an entry point such as "my_env:MyEnv" finds it."""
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
