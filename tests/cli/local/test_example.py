import pytest
from typer.testing import CliRunner

from tests.harness import ROOT
from triga.cli.main import app
from triga.core.code_snapshots import files_in


@pytest.fixture
def example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: CliRunner().invoke(app, ["example", *arguments])


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in files_in(folder)}


def test_every_example_is_listed_with_what_it_is(example, tmp_path):
    listed = dict(line.split(maxsplit=1) for line in example("--list").stdout.splitlines())
    assert listed.keys() == contents(ROOT / "examples").keys()
    assert all(description[0].isupper() for description in listed.values())
    assert not list(tmp_path.iterdir())


def test_the_examples_are_written_and_an_edited_one_stays(example, tmp_path):
    assert example("thermostat", "studies/sweep.yaml").exit_code == 0
    assert contents(tmp_path / "examples").keys() == {"thermostat.py", "thermostat.yaml", "studies/sweep.yaml"}
    (tmp_path / "examples/thermostat.py").write_text("mine")
    assert "thermostat.py exists already" in example().stderr
    assert contents(tmp_path / "examples") == contents(ROOT / "examples") | {"thermostat.py": b"mine"}


def test_a_wrong_name_or_folder_is_refused(example, tmp_path):
    assert "Did you mean 'cartpole'?" in str(example("pong", "cartpol").exception)
    assert not list(tmp_path.iterdir())
    (tmp_path / "file").touch()
    assert "--out: Cannot write file/pong.yaml" in str(example("pong", "--out", "file").exception)
