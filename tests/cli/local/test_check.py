import pytest

from tests import harness
from tests.harness import ROOT

MODULE = ROOT / "tests/environments.py"


@pytest.mark.parametrize("module", ["my_env", "my_env.py", "random.py"])
def test_a_module_is_found_by_name_or_as_a_file_whatever_it_is_called(tmp_path, module):
    source = MODULE.read_text() + 'gymnasium.register("Named-v0", f"{__name__}:Echo", max_episode_steps=10)\n'
    (tmp_path / f"{module.removesuffix('.py')}.py").write_text(source)
    result = harness.triga("check", "Named-v0", "--env-module", module, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert "info/right" in result.stdout


def test_check_reports_a_fault_and_what_does_not_fit():
    faulty = harness.triga("check", "Echo-v0", "--env-module", MODULE, "--env-kwargs", "{fail_at: 300, how: shape}")
    assert faulty.returncode == 2
    assert "At step 300" in faulty.stdout
    continuous = harness.triga("check", "Pendulum-v1")
    assert continuous.returncode == 0
    assert "does not fit" in continuous.stdout
