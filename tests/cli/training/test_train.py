import json
import signal
import subprocess
import sys

import numpy as np
import pytest

from tests import harness
from tests.harness import ROOT, last_json
from tests.marks import long
from triga.core import checkpoints

MODULE = ROOT / "tests/environments.py"


@pytest.fixture
def train(cpu, tmp_path):
    (tmp_path / "spec.yaml").write_text("name: ../my run\nenv: Echo-v0\nalgorithm: dqn\nsteps: 400\n")
    return lambda *flags: harness.triga("train", "spec.yaml", "--env-module", MODULE, "--json", *flags, cwd=tmp_path)


def test_the_last_line_is_one_object_whatever_the_environment_prints(train, tmp_path):
    result = train("--set", "seeds=[3, 4]", "--set", "env_kwargs.says=hello")
    assert result.returncode == 0
    runs = json.loads(result.stdout)["runs"]
    expected = {"status": "finished", "steps": 400, "updates": 75, "backend": "opencl", "native_env": False}
    assert [{key: run[key] for key in ("seed", *expected)} for run in runs] == [
        {"seed": 3, **expected},
        {"seed": 4, **expected},
    ]
    assert all(0 <= run["eval_mean"] <= 10 and run["train_seconds"] > 0 for run in runs)
    assert (tmp_path / "runs/my-run/seed-4/policy.safetensors").exists()


def test_parallel_seeds_give_what_they_give_one_by_one(train, tmp_path):
    def results(jobs):
        runs = last_json(train("--set", "seeds=[1, 2, 3]", "--jobs", jobs, "--out", f"out{jobs}"))["runs"]
        return [checkpoints.load(tmp_path / f"out{jobs}/seed-{run['seed']}/policy.safetensors").arrays for run in runs]

    np.testing.assert_equal(results(2), results(1))


@pytest.mark.long
def test_a_simulator_with_one_licence_gets_its_seeds_one_by_one(train, tmp_path):
    licensed = ["--set", "env=Locked-v0", "--set", f"env_kwargs.path={tmp_path / 'licence'}"]
    result = train(*licensed, "--set", "seeds=[1, 2]", "--set", "evaluation.every=0", "--jobs", 2)
    assert [run["status"] for run in last_json(result)["runs"]] == ["finished"] * 2
    assert "one by one" in result.stderr


def test_a_signal_stops_every_seed_with_a_checkpoint(train, tmp_path):
    flags = ["--out", "out", "--set", "steps=1e6", "--set", "seeds=[1, 2, 3]", "--set", "env_kwargs.delay=0.002"]
    with harness.Background(
        tmp_path / "log", "train", "spec.yaml", *flags, "--env-module", MODULE, "--jobs", 2
    ) as both:
        harness.wait_for(lambda: len(list(tmp_path.glob("out/*/metrics.jsonl"))) == 2)
        children = both.descendants()
        for child in children:  # A batch system signals every process.
            child.terminate()
        assert both.stop(signal.SIGTERM) == 128 + signal.SIGTERM
    assert [path.parent.name for path in sorted(tmp_path.glob("out/*/checkpoint-*"))] == ["seed-1", "seed-2"]
    harness.wait_for(lambda: not any(map(harness.alive, children)))


def test_an_earlier_run_is_never_overwritten(train, tmp_path):
    first, second = last_json(train()), last_json(train())
    assert (first["out"], second["out"]) == (str(tmp_path / "runs/my-run"), str(tmp_path / "runs/my-run-2"))
    refused = train("--out", first["out"])
    assert refused.returncode == 2
    assert "--resume" in refused.stderr
    assert last_json(train("--resume")) == second


@pytest.mark.parametrize("number", [long(signal.SIGTERM), signal.SIGINT])
def test_a_signal_saves_a_checkpoint_and_resume_goes_on_from_it(train, tmp_path, number):
    metrics = tmp_path / "out/seed-1/metrics.jsonl"
    flags = ["--out", "out", "--set", "steps=20000"]
    slowly = ["--env-module", MODULE, "--json", "--set", "env_kwargs.delay=0.002"]
    with harness.Background(tmp_path / "log", "train", "spec.yaml", *flags, *slowly) as first:
        harness.wait_for(lambda: metrics.exists() and "train/loss" in metrics.read_text())
        assert first.stop(number) == 128 + number
    (stopped,) = json.loads(first.output().splitlines()[-1])["runs"]
    assert stopped["status"] == "stopped"
    with metrics.open("a") as file:  # This imitates a run that got further, and was then killed.
        file.write('{"step": 19999, "values": {"time/fps": 1}}\n\0\0\n{"step": 2')

    resumed = train(*flags, "--resume", "--allow-changes")  # without the delay
    assert f"Resuming from step {stopped['steps']:,}" in resumed.stderr
    assert [(run["status"], run["updates"]) for run in last_json(resumed)["runs"]] == [("finished", 4975)]
    steps = [line["step"] for line in map(json.loads, metrics.read_text().splitlines()) if "time/fps" in line["values"]]
    assert steps == sorted(set(steps))
    assert 19999 not in steps


def test_a_failed_run_exits_1_and_still_reports(train):
    result = train("--set", "env_kwargs={fail_at: 300, how: shape}", "--set", "evaluation.every=0")
    assert result.returncode == 1
    assert [run["status"] for run in last_json(result)["runs"]] == ["failed"]
    assert "At step 300" in result.stderr


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        long(["--set", "env=OldGym-v0"], "old Gym interface"),
        long(["--set", "env=CartPol-v1"], "Did you mean 'CartPole-v1'?"),
        (["--set", "env=Pendulum-v1"], "DQN needs Discrete actions"),
        long(["--set", "env_kwargs.colour=1"], "env_kwargs: Making Echo-v0 raised TypeError"),
        (["--set", "placement=gpu99"], "placement: "),
        (["--set", "stpes=1"], "Did you mean 'steps'?"),
        (["--env-module", "missing.py"], "There is no file"),
        (["--env-module", "missing"], "ModuleNotFoundError"),
        (["--out", "spec.yaml/out"], "--out: Cannot write"),
    ],
)
def test_bad_input_exits_2_with_its_cause_and_leaves_nothing(train, tmp_path, flags, message):
    result = train(*flags)
    assert result.returncode == 2
    assert message in result.stderr
    assert "Traceback" not in result.stderr
    assert message in last_json(result)["error"]
    assert not (tmp_path / "runs").exists()


@pytest.mark.long
def test_the_example_environment_learns(cpu, tmp_path):
    example = ROOT / "examples/thermostat"
    flags = ["--env-module", f"{example}.py", "--set", "seeds=[1]", "--json"]
    (run,) = last_json(harness.triga("train", f"{example}.yaml", *flags, cwd=tmp_path))["runs"]
    assert run["eval_mean"] > -15  # a heater that is always on, or always off, scores below -60


@pytest.mark.long
def test_a_saved_policy_plays_in_a_users_script(cpu, tmp_path):
    harness.triga("train", ROOT / "examples/cartpole.yaml", "--out", tmp_path)
    played = subprocess.check_output([sys.executable, ROOT / "examples/play.py", tmp_path / "seed-1/best.safetensors"])
    assert float(played) > 100  # random play lasts about 22 steps


def test_a_split_run_trains_here_in_processes_and_says_how_each_role_did(tmp_path):
    placement = "placement={actor: {count: 2}, replay: {count: 1}, evaluator: cpu}"
    spec = harness.ROOT / "benchmarks/workloads/dqn-small.yaml"
    result = harness.triga("train", spec, "--set", placement, "--set", "steps=3000", "--json", cwd=tmp_path)
    (run,) = harness.last_json(result)["runs"]
    assert (result.returncode, run["updates"], run["native_env"]) == (0, 2000, True), result.stderr
    assert [role["name"] for role in run["roles"]] == ["learner", "actor-1", "actor-2", "replay", "evaluator"]
    assert {role["link"] for role in run["roles"][1:]} == {"shared memory"}


def test_a_zoo_entry_trains_and_its_policy_is_played_again_and_exported(tmp_path):
    entry = "Pendulum-v1: {n_timesteps: 50, env_wrapper: rl_zoo3.wrappers.HistoryWrapper, frame_stack: 2}"
    (tmp_path / "a2c.yml").write_text(entry)
    (tmp_path / "spec.yaml").write_text(harness.triga("import-zoo", tmp_path / "a2c.yml", "Pendulum-v1").stdout)
    flags = ("--set", "backend=torch", "--set", "evaluation={every: 0, episodes: 2}", "--out", "out", "--json")
    (run,) = last_json(harness.triga("train", "spec.yaml", *flags, cwd=tmp_path))["runs"]
    again = last_json(harness.triga("evaluate", tmp_path / "out", "--json"))
    assert (again["eval_mean"], len(again["returns"])) == (run["eval_mean"], 2)
    statuses = [harness.triga("evaluate", "out", "--onnx", "policy.onnx", cwd=tmp_path).returncode for _ in range(2)]
    assert statuses == [0, 2]  # It never overwrites a file.


def test_batched_seeds_see_the_users_module_and_its_own_environment_is_refused_at_that_field(tmp_path):
    module = tmp_path / "mine.py"
    module.write_text(
        "import gymnasium\n"
        "gymnasium.register('CartPole-v1', 'gymnasium.envs.classic_control:MountainCarEnv', max_episode_steps=9,"
        " additional_wrappers=(gymnasium.wrappers.ClipReward.wrapper_spec(min_reward=-1, max_reward=0),))"
    )
    spec = tmp_path / "spec.yaml"
    spec.write_text("{env: CartPole-v1, algorithm: ppo, steps: 64, seeds: [1, 2], together: true}")
    result = harness.triga("train", spec, "--env-module", module, "--out", tmp_path / "out")
    assert result.returncode == 2, result.stderr
    assert "together: It needs the environment inside the kernel." in result.stderr
