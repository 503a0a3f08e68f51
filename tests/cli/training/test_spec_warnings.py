"""The commands' refusals and warnings about a spec, before it starts."""

import shutil

import pytest

from tests import harness
from triga.cli.remote import plan
from triga.core.documents import read_yaml
from triga.core.errors import BadInput
from triga.core.spec import parse_spec
from triga.local_training.experiment import review_spec

INEFFECTIVE = "{env: CartPole-v1, algorithm: dqn, steps: 200, hyperparameters: {gamma: 0, n_steps: 3}}"


@pytest.mark.parametrize("command", ["train", "plan"])
def test_a_setting_without_effect_is_refused_before_anything_is_written(tmp_path, command):
    (tmp_path / "spec.yaml").write_text(INEFFECTIVE)
    result = harness.triga(command, "spec.yaml", cwd=tmp_path)
    assert result.returncode == 2
    assert "hyperparameters.n_steps: This has no effect with gamma: 0" in result.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["spec.yaml"]


def test_plan_refuses_a_wrapper_without_effect(tmp_path, monkeypatch):
    monkeypatch.delenv("TRIGA_TOKEN", raising=False)
    monkeypatch.setattr(plan.discovery, "find_devices", lambda threads: [])
    spec = "{env: CartPole-v1, algorithm: dqn, steps: 200, wrappers: [TimeLimit: {max_episode_steps: 1000}]}"
    (tmp_path / "spec.yaml").write_text(spec)
    with pytest.raises(BadInput, match="TimeLimit would have no effect"):
        plan.run(tmp_path / "spec.yaml", [], [], "", measures=False, as_json=False)


def test_an_experiment_that_has_begun_may_go_on_with_such_a_setting():
    spec = parse_spec(read_yaml(INEFFECTIVE))
    with pytest.raises(BadInput):
        review_spec(spec, has_begun=False)
    assert "n_steps: This has no effect" in review_spec(spec, has_begun=True)[0]


def test_train_says_what_only_a_pool_does():
    fields = {"resources": {"cores": 4, "memory": "4GB", "gpu": 0.5}, "objective": "energy"}
    spec = parse_spec({"env": "CartPole-v1", "algorithm": "a2c", "steps": 100, **fields})
    assert sum("only in a pool" in warning for warning in review_spec(spec, has_begun=False)) == 4


@pytest.mark.long
@pytest.mark.parametrize("command", [["train"], ["plan", "--estimate"]], ids=str)
def test_the_steps_that_a_run_will_really_take_are_said_first(tmp_path, command):
    spec = "{env: CartPole-v1, algorithm: ppo, steps: 10, hyperparameters: {n_envs: 2, n_steps: 64}}"
    (tmp_path / "spec.yaml").write_text(spec)
    result = harness.triga(*command, "spec.yaml", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert "Each run will take 128 steps, not 10." in result.stderr


def test_import_zoo_finds_the_algorithm_of_a_saved_agent_and_names_what_it_left_out(tmp_path):
    folder = tmp_path / "logs/ppo/CartPole-v1_1/CartPole-v1"
    shutil.copytree(harness.ROOT / "tests/interop/zoo_files", folder)
    with (folder / "config.yml").open("a") as file:
        file.write("  - - verbose\n    - 1\n")
    result = harness.triga("import-zoo", "config.yml", "CartPole-v1", cwd=folder)
    spec = {"env": "CartPole-v1", "algorithm": "ppo", "steps": 20_000, "hyperparameters": {"n_envs": 4}}
    assert read_yaml(result.stdout) == spec
    assert result.stderr == "These cannot affect learning here, and are left out: verbose.\n"
