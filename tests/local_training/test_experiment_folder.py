"""A folder of `triga train` belongs to one experiment and one process, and its inputs are fixed."""

import json
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests import harness
from tests.editable_module import REWARD_MODULE
from tests.harness import last_json
from triga.cli.remote import sync
from triga.core import checkpoints
from triga.core.checkpoints import Checkpoint
from triga.core.errors import BadInput
from triga.core.protocol import Points, Started
from triga.core.spec import parse_spec
from triga.local_training import experiment_folder, run_inputs
from triga.local_training.experiment_folder import ExperimentFolder
from triga.local_training.run_inputs import SeedInputs

SPEC = {"name": "same", "env": "CartPole-v1", "algorithm": "dqn", "steps": 1000}
SLOW, FAST = ({"hyperparameters": {"learning_rate": rate}} for rate in (1e-4, 1e-2))


@pytest.fixture
def begin(tmp_path):
    """Does what the command does to its folder, up to each seed's first point."""

    def begin(out=None, resume=False, allow_changes=False, step=0, source=None, **changes):
        spec = parse_spec(SPEC | changes)
        with experiment_folder.claim(
            SeedInputs.from_spec(spec, None), spec.seeds, out, tmp_path / "runs", resume
        ) as folder:
            experiment = ExperimentFolder(folder, spec, None, tmp_path)
            experiment.require_same_experiment(resume, allow_changes)
            started = Started(backend="opencl", device="CPU", reason="", step=step, versions={})
            first = Points(step=step + 1, updates=0, seconds=0, time=0, values={})
            for seed in spec.seeds:
                experiment.seed_folder(seed, experiment.starting_weights(seed, source)).add(first, started, False)
        return folder

    return begin


def refused_fields(call):
    with pytest.raises(BadInput) as refusal:
        call()
    return [problem.field for problem in refusal.value.problems]


def test_a_command_resumes_its_own_folder_among_those_of_its_name(begin):
    commands = [SLOW, FAST, SLOW | {"seeds": [2]}, SLOW | {"steps": 5000}, {"name": "same-9", **SLOW}]
    folders = [begin(**command) for command in commands]
    assert [begin(resume=True, **command) for command in commands] == folders


def test_resuming_seeds_that_no_folder_holds_makes_a_new_one(begin):
    """The jobs of a Slurm array do this, since they always pass --resume."""
    commands = [SLOW, SLOW | {"seeds": [2]}, FAST | {"seeds": [3]}]
    folders = [begin(resume=True, **command) for command in commands]
    assert len(set(folders)) == 3
    assert [begin(resume=True, **command) for command in commands] == folders


def test_a_total_that_was_never_trained_towards_is_not_a_stage(begin):
    folder = begin()
    begin(resume=True, step=400, steps=2000)
    begin(resume=True, step=400, steps=3000)
    assert [stage.steps for stage in run_inputs.read(folder / "seed-1", "").stages] == [1000]


def test_steps_may_be_raised_and_other_settings_need_the_flag(begin):
    folder = begin(**SLOW)
    assert begin(resume=True, step=400, steps=2000, **SLOW) == folder
    assert refused_fields(lambda: begin(resume=True, steps=2000, **FAST))[0] == "hyperparameters.learning_rate"
    assert refused_fields(lambda: begin(resume=True, steps=1500, **SLOW))[0] == "steps"
    begin(resume=True, allow_changes=True, step=900, steps=2000, **FAST)
    assert [(stage.steps, stage.reached, stage.changes) for stage in run_inputs.read(folder / "seed-1", "").stages] == [
        (1000, 400, []),
        (2000, 900, ["hyperparameters.learning_rate: It was 0.0001, and is now 0.01."]),
    ]


@pytest.mark.parametrize("other", [{"env": "Acrobot-v1"}, {"steps": 2000}, FAST, {"algorithm": "a2c"}])
def test_another_experiment_is_not_added_to_a_folder_and_another_seed_is(begin, tmp_path, other):
    out = tmp_path / "out"
    begin(out)
    assert refused_fields(lambda: begin(out, seeds=[2], **other))[-1] == "--out"
    assert not (out / "seed-2").exists()
    begin(out, seeds=[2])
    assert "seeds: [1, 2]" in (out / "spec.yaml").read_text()


def test_a_users_own_spec_file_is_not_written_over(begin, tmp_path):
    text = f"# mine\n{json.dumps(SPEC)}"
    (tmp_path / "spec.yaml").write_text(text)
    assert refused_fields(lambda: begin(tmp_path, **FAST)) == ["--out"]
    begin(tmp_path)
    assert (tmp_path / "spec.yaml").read_text() == text


def test_commands_at_once_get_a_folder_each_and_never_share_one(begin, tmp_path):
    with ThreadPoolExecutor(8) as threads:
        assert len(set(threads.map(lambda _: begin(), range(8)))) == 8
    given = SeedInputs.from_spec(parse_spec(SPEC), None)
    out = tmp_path / "out"
    with experiment_folder.claim(given, [1], out, tmp_path, False):
        assert refused_fields(lambda: begin(out, seeds=[2])) == ["--out"]
    assert not out.exists()


def test_a_later_seed_starts_from_the_same_weights(begin, tmp_path):
    source = tmp_path / "policy.safetensors"
    source.write_bytes(b"at launch")
    out = tmp_path / "out"
    begin(out, source=source, init_from=str(source))
    source.write_bytes(b"trained further")
    begin(out, source=source, init_from=str(source), seeds=[2])
    assert (out / "starting-weights/all.safetensors").read_bytes() == b"at launch"
    assert len({run_inputs.read(out / f"seed-{seed}", "").starting_weights_digest for seed in (1, 2)}) == 1


def test_a_folder_that_release_0_1_0_mixed_is_not_uploaded(begin, tmp_path):
    out = tmp_path / "out"
    begin(out, env="Acrobot-v1", seeds=[1, 2])
    for seed, env in ((1, "CartPole-v1"), (2, "Acrobot-v1")):
        (out / f"seed-{seed}" / run_inputs.FILE).unlink()
        metadata = {"spec": parse_spec(SPEC | {"env": env}).model_dump()}
        checkpoints.save(out / f"seed-{seed}" / checkpoints.POLICY, Checkpoint({}, metadata))
    assert refused_fields(lambda: sync.run(out, "", as_json=False)) == ["env", "DIR"]


def test_the_command_records_its_stages_and_refuses_edited_code(cpu, tmp_path):
    module = tmp_path / "mine.py"
    module.write_text(REWARD_MODULE.format(reward=1))
    (tmp_path / "spec.yaml").write_text("{env: Reward-v0, algorithm: dqn, steps: 200}")

    def train(*flags):
        return harness.triga("train", "spec.yaml", "--env-module", "mine.py", "--json", *flags, cwd=tmp_path)

    assert last_json(train())["runs"][0]["eval_mean"] == 10
    module.write_text(REWARD_MODULE.format(reward=100))
    refused = train("--resume", "--set", "steps=400")
    assert (refused.returncode, "--env-module: The environment's code has changed" in refused.stderr) == (2, True)
    (run,) = last_json(train("--resume", "--allow-changes", "--set", "steps=400"))["runs"]
    (stage,) = run["stages"]
    assert (run["eval_mean"], stage["eval_mean"], stage["finished"], len(stage["changes"])) == (1000, 10, True, 1)
    assert len(list(tmp_path.glob("runs/*/code*.zip"))) == 2


@pytest.mark.long
@pytest.mark.parametrize("flags", [[], ["--env-module", "mine.py"]])
def test_the_module_in_an_environments_id_is_kept_too(cpu, tmp_path, flags):
    module = tmp_path / "mine.py"
    module.write_text(REWARD_MODULE.format(reward=1))
    (tmp_path / "spec.yaml").write_text("{env: 'mine:Reward-v0', algorithm: dqn, steps: 200}")
    path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(tmp_path)]))
    assert harness.triga("train", "spec.yaml", *flags, cwd=tmp_path, PYTHONPATH=path).returncode == 0
    module.write_text(REWARD_MODULE.format(reward=100))
    refused = harness.triga("train", "spec.yaml", "--resume", *flags, cwd=tmp_path, PYTHONPATH=path)
    assert "The environment's code has changed" in refused.stderr


@pytest.mark.parametrize("jobs", [pytest.param(1, marks=pytest.mark.long), 2])
def test_an_edit_during_the_command_reaches_no_seed(cpu, tmp_path, jobs):
    edit = "import pathlib; file = pathlib.Path(__file__); file.write_text(file.read_text().replace('= 1.0', '= 9'))\n"
    (tmp_path / "mine.py").write_text(REWARD_MODULE.format(reward=1.0).replace("# on making", edit))
    (tmp_path / "spec.yaml").write_text("{env: Reward-v0, algorithm: dqn, steps: 50, seeds: [1, 2, 3]}")
    flags = ["--env-module", "mine.py", "--jobs", jobs, "--set", "env_processes=1", "--json"]
    result = harness.triga("train", "spec.yaml", *flags, cwd=tmp_path)
    assert [run["eval_mean"] for run in last_json(result)["runs"]] == [10] * 3
    assert "REWARD = 9" in (tmp_path / "mine.py").read_text()


def test_a_resume_needs_the_flag_for_another_rule_and_records_the_stage_that_stopped_early(begin):
    seed_folder = begin(stop={"time": 5}) / "seed-1"
    result = {"format": 1, "status": "finished", "cause": "time_limit", "steps": 400, "eval_mean": 9.0}
    (seed_folder / "run.json").write_text(json.dumps(result))
    assert refused_fields(lambda: begin(resume=True, stop={"time": 8}))[0] == "stop.time"
    begin(resume=True, allow_changes=True, step=400, stop={"time": 8})
    (stage,) = run_inputs.read(seed_folder, "").stages
    assert (stage.reached, stage.finished, stage.cause, stage.eval_mean) == (400, True, "time_limit", 9)
