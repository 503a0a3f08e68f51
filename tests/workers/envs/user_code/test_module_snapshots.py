"""A snapshot of an --env-module holds the source that it can reach, and runs as the module did then."""

import json
import shutil
import subprocess
import sys
import zipfile

import pytest

from triga.core import module_store
from triga.workers.envs.user_code import module_snapshots

REGISTER = "import gymnasium\ngymnasium.register('Mine-v0', 'lab.envs:make')\n"
FILES = {
    "lab/__init__.py": "",
    "lab/envs.py": (
        "import pathlib\n"
        "def make():\n"
        "    import numpy, rewards\n"
        "    from shared import scale\n"
        "    return [rewards.VALUE * scale.VALUE, pathlib.Path(__file__).with_name('data.txt').read_text()]\n"
    ),
    "lab/data.txt": "old data",
    "rewards.py": "VALUE = 1",
    "shared/scale.py": "VALUE = 10",
    "unrelated.py": "PASSWORD = 'hush'",
}
TAKE = "imports.import_modules(modules); print(imports.take_snapshot('Mine-v0', Path(store)).folder)"
USE = (
    "imports.import_modules(modules, store); from gymnasium.envs.registration import load_env_creator, registry; "
    "print(json.dumps(load_env_creator(registry['Mine-v0'].entry_point)()))"
)


def in_new_process(statement, store, *modules, cwd):
    start = "import json, sys; from pathlib import Path; from triga.workers.envs.user_code import imports"
    program = f"{start}; store, *modules = sys.argv[1:]; {statement}"
    return subprocess.check_output([sys.executable, "-P", "-c", program, store, *modules], cwd=cwd, text=True).strip()


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


@pytest.mark.parametrize(
    ("module", "kept_as"), [("mine.py", "mine.py"), ("mine", "mine.py"), ("random.py", "by-path/random.py")]
)
def test_edited_and_deleted_source_runs_as_it_was_and_data_files_are_still_found(tmp_path, module, kept_as):
    own, file = tmp_path / "own", f"{module.removesuffix('.py')}.py"
    write(own, FILES | {file: REGISTER})
    folder = in_new_process(TAKE, tmp_path / "store", module, cwd=own)
    names = zipfile.ZipFile(f"{folder}/{module_store.ZIP}").namelist()
    assert set(names) == {kept_as, "lab/__init__.py", "lab/envs.py", "rewards.py", "shared/scale.py"}

    write(own, {file: "raise SystemExit", "lab/envs.py": "broken (", "rewards.py": "VALUE = 2", "lab/data.txt": "new"})
    shutil.rmtree(own / "shared")
    assert json.loads(in_new_process(USE, folder, module, cwd=own)) == [10, "new"]


def test_equal_source_has_one_digest_wherever_it_is_and_a_withdrawn_module_is_not_offered(tmp_path):
    write(tmp_path / "a", FILES | {"mine.py": REGISTER})
    write(tmp_path / "b", FILES | {"mine.py": REGISTER, "unrelated.py": "import gymnasium"})
    (tmp_path / "b/mine.py").chmod(0o755)
    first = in_new_process(TAKE, tmp_path / "store", "mine.py", cwd=tmp_path / "a")
    assert in_new_process(TAKE, tmp_path / "store", "unrelated.py", "mine.py", cwd=tmp_path / "b") == first
    offered = [
        module_snapshots.list_digests(tmp_path / "store", [str(tmp_path / name)]) for name in ("b/mine.py", "c.py")
    ]
    assert offered == [[first.rpartition("/")[2]], []]


def test_what_a_module_draws_as_it_is_imported_is_the_same_in_every_process(tmp_path):
    write(tmp_path, {"mine.py": "import random, numpy\nprint(random.random(), numpy.random.rand())"})
    first, second = (in_new_process("imports.import_modules(modules)", "", "mine.py", cwd=tmp_path) for _ in range(2))
    assert first == second != ""
