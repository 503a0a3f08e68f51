import io
import zipfile

import pytest

from triga.core import code_snapshots
from triga.core.errors import BadInput

REGISTERS = "import gymnasium\ngymnasium.register('{}', None)\n"


def zipped(files):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files:
            archive.writestr(name, content)
    return packed.getvalue()


def test_a_folder_comes_back_without_what_is_not_code(tmp_path):
    kept = ["env.py", "maps/é 1.txt"]
    for name in (*kept, ".git/HEAD", ".env", "__pycache__/env.pyc", "venv/pyvenv.cfg", "runs/a/seed-1/metrics.jsonl"):
        path = tmp_path / "in" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(name)
    packed = code_snapshots.pack(tmp_path / "in")
    code_snapshots.unpack(packed, tmp_path / "out")
    assert sorted(path.read_text() for path in (tmp_path / "out").rglob("*") if path.is_file()) == kept
    assert code_snapshots.pack(tmp_path / "out") == packed


def test_a_link_to_a_file_outside_is_not_sent(tmp_path):
    (tmp_path / "private").write_text("x")
    (tmp_path / "in").mkdir()
    (tmp_path / "in/link").symlink_to(tmp_path / "private")
    with pytest.raises(BadInput, match="is a link"):
        code_snapshots.pack(tmp_path / "in")


@pytest.mark.parametrize(
    "name", ["../escaped", "a/../../escaped", "/escaped", "a//b", "a/" * 40 + "b", "x" * 300, "file/inside"]
)
def test_nothing_unpacks_outside_its_folder(tmp_path, name):
    with pytest.raises(BadInput, match=r"plain path|inside another"):
        code_snapshots.unpack(zipped([(name, "x"), ("file", "x")]), tmp_path / "out")
    assert [path.name for path in tmp_path.rglob("*")] == ["out"]


def test_a_link_unpacks_as_a_plain_file(tmp_path):
    link = zipfile.ZipInfo("link")
    link.external_attr = 0o120777 << 16
    code_snapshots.unpack(zipped([(link, "..")]), tmp_path)
    assert (tmp_path / "link").read_text() == ".."


def test_too_much_and_nonsense_are_refused():
    for packed, message in (
        (zipped([("bomb", bytes(code_snapshots.MAX_BYTES + 1))]), "up to 5,000 files and 50 MB"),
        (zipped((str(number), "") for number in range(5001)), "up to 5,000 files"),
        (zipped([("a", "x" * 99)])[:-30], "not a zip file"),
        (b"", "not a zip file"),
    ):
        with pytest.raises(BadInput, match=message):
            code_snapshots.check(packed)


def test_the_module_that_registers_an_environment_is_found():
    files = {"src/lab/__init__.py": "Maze-v0", "my-env.py": "Other-v0", "tests/maze.py": "Maze-v0"}
    packed = zipped([*((name, REGISTERS.format(env)) for name, env in files.items()), ("train.py", "import gymnasium")])
    assert code_snapshots.find_registering_modules(packed, "Maze-v0") == ["lab"]
    assert code_snapshots.find_registering_modules(packed, "Computed-v0") == ["lab", "my-env.py"]
