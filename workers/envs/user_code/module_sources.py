"""Finds the Python source behind an --env-module, so that it can be kept as it was at a launch.

That is the module itself, and every module or whole package that it can reach by imports, except installed ones.
"""

import ast
import importlib.util
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from triga.core import code_snapshots

# A file that cannot be imported by its name, such as my-env.py or random.py, lies in this folder of a snapshot.
BY_PATH = "by-path"


class ImportedModule(NamedTuple):
    module: str  # Its name, or the absolute path of its file.
    env_ids: list[str]  # The environments that importing it registered.
    reached_modules: set[str]  # The modules that it loaded, and those that its entry points name.


def find_files(imported: ImportedModule) -> dict[str, Path]:
    """Each source file, by its path in a snapshot."""
    files: dict[str, Path] = {}
    names = {name.partition(".")[0] for name in imported.reached_modules}
    if imported.module.endswith(".py"):
        path = Path(imported.module)
        files[path.name if is_importable(path) else f"{BY_PATH}/{path.name}"] = path
        names |= _imported_by(path)

    seen = {"triga", "__main__", *sys.stdlib_module_names}
    names -= seen
    while names:
        name = names.pop()
        seen.add(name)
        for snapshot_path, path in _source_files(name):
            files[snapshot_path] = path
            code_snapshots.check_size(len(files), 0, f" It had reached {path}, from {imported.module}.")
            names |= _imported_by(path) - seen
    return dict(sorted(files.items()))


def is_importable(path: Path) -> bool:
    """Whether importing the file's name gives this same file."""
    name = path.stem
    found = importlib.util.find_spec(name) if name.isidentifier() and name != "__main__" else None
    return bool(found and found.origin and Path(found.origin) == path)


def _source_files(name: str) -> Iterator[tuple[str, Path]]:
    """The files of a top-level module or package, unless it is installed or absent."""
    try:
        spec = importlib.util.find_spec(name)
    except (ImportError, ValueError):  # A module that a program made has no spec.
        return
    if spec is None or spec.name != name or not name.isidentifier():
        return
    for folder in map(Path, spec.submodule_search_locations or ()):
        if not _is_installed(folder):
            for path in code_snapshots.python_files_in(folder):
                yield f"{name}/{path.relative_to(folder).as_posix()}", path
    if spec.submodule_search_locations is None and spec.origin and spec.origin.endswith(".py"):
        path = Path(spec.origin)
        if path.stem == name and not _is_installed(path):
            yield path.name, path


def _is_installed(path: Path) -> bool:
    is_package = "site-packages" in path.parts or "dist-packages" in path.parts
    return is_package or path.is_relative_to(sysconfig.get_path("stdlib"))


def _imported_by(path: Path) -> set[str]:
    """The top-level names in its import statements, including those inside functions that have not run yet."""
    try:
        tree = ast.parse(path.read_bytes())
    except (SyntaxError, ValueError):  # Such a file cannot be imported, so it imports nothing.
        return set()
    names: set[str] = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            names.add(node.module)
    return {name.partition(".")[0] for name in names}
