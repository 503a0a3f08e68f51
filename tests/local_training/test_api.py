"""`triga.train`: what it returns, how it is stopped, and what it leaves behind."""

import json
import os
import random
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch

import triga
from tests import harness
from tests.environments import Echo
from tests.local_training.conftest import SPEC, curves, refusal, spec_with

ENV = "Echo-v0"


class Noisy(Echo):
    def step(self, action):
        os.chdir("/")
        return self._observe(), random.random() + np.random.rand() + torch.rand(1).item(), False, False, {}


def interrupt_at(step, seed=1):
    def callback(point):
        if (point.seed, point.step) == (seed, step):
            signal.raise_signal(signal.SIGINT)

    return callback


def test_it_returns_the_policy_the_result_and_every_point_and_writes_nothing(tmp_path, capsys):
    points = []
    spec = SPEC | {"steps": np.int64(60), "seeds": np.array([7])}
    policy, result, metrics = training = triga.train(spec, ENV, callback=points.append, progress=False)
    assert (result["seed"], result["status"], result["steps"], training.interrupted) == (7, "finished", 60, False)
    assert metrics.index.tolist() == [20, 40, 60]
    assert metrics.stack().dropna().to_dict() == {
        (point.step, name): value for point in points for name, value in point.values.items()
    }
    assert metrics["eval/mean_reward"][60] == result["eval_mean"]
    assert policy.predict(np.ones(4)) in (0, 1)
    assert training.best_policy.predict(np.ones(4)) in (0, 1)
    assert not list(tmp_path.iterdir())
    assert capsys.readouterr() == ("", "")


def test_a_terminal_gets_a_progress_bar_on_standard_error(monkeypatch, capsys):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "120")
    triga.train(SPEC, ENV)
    printed = capsys.readouterr()
    assert all(part in printed.err for part in ("seed 1", "━", "0/60"))
    assert not printed.out


def test_a_callback_finishes_only_its_own_seed(tmp_path):
    (tmp_path / "spec.json").write_text(json.dumps(SPEC | {"env": ENV, "seeds": [1, 2]}))
    training = triga.train("spec.json", callback=lambda point: np.bool_(point.seed == 2))
    first, second = (run.result for run in training.runs.values())
    assert (first["status"], first["cause"], first["steps"], second["steps"]) == ("finished", "callback", 20, 60)
    assert first["eval_mean"] is not None
    assert training.metrics.index.tolist() == [(1, 20), (2, 20), (2, 40), (2, 60)]
    assert curves(training.runs[2]) == curves(triga.train(SPEC | {"seeds": [2]}, ENV))


def test_ctrl_c_returns_what_was_trained_and_a_second_call_continues(caplog):
    spec = SPEC | {"seeds": [1, 2]}
    stopped = triga.train(spec, ENV, callback=interrupt_at(40), out="out")
    assert stopped.interrupted
    assert [(run.result["status"], run.result["steps"]) for run in stopped.runs.values()] == [
        ("stopped", 40),
        ("stopped", 0),
    ]
    assert "resume=True continues" in caplog.text
    stopped.policy.save("so-far.safetensors")
    assert triga.train(SPEC | {"init_from": Path("so-far.safetensors")}, ENV).result["status"] == "finished"

    assert str(refusal(spec, ENV, out="out")).startswith("out: ")
    changed = refusal(spec | {"env_kwargs": {"reuse": True}}, ENV, out="out", resume=True)
    assert [problem.field for problem in changed.problems] == ["env_kwargs", "resume"]
    assert "add allow_changes=True" in str(changed)

    points = []
    resumed = triga.train(spec, ENV, callback=points.append, out="out", resume=True)
    assert {point.step for point in points if point.seed == 1} == {40, 60}
    assert resumed.metrics.index.tolist() == [(seed, step) for seed in (1, 2) for step in (20, 40, 60)]
    again = triga.train(spec, ENV, out="out", resume=True)
    assert (curves(again), again.result["eval_mean"]) == (curves(resumed), resumed.result["eval_mean"])


def test_a_second_ctrl_c_does_not_wait():
    class Stuck(Echo):
        def step(self, action):
            while True:
                signal.raise_signal(signal.SIGINT)

    before = signal.getsignal(signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        triga.train(SPEC, Stuck)
    assert signal.getsignal(signal.SIGINT) is before


def test_a_callbacks_error_is_raised_after_a_checkpoint():
    with pytest.raises(KeyError, match="misspelt"):
        triga.train(SPEC, ENV, callback=lambda point: point.values["misspelt"], out="out")
    assert json.loads(Path("out/seed-1/run.json").read_text())["reason"] == "The callback raised KeyError."
    assert triga.load("out").predict(np.ones(4)) in (0, 1)


def test_a_failure_is_raised_with_its_traceback_and_what_was_trained():
    with pytest.raises(triga.TrainingFailed, match=r"Seed 1 failed\. At step 30.*fell over") as failure:
        triga.train(SPEC | {"env_kwargs": {"fail_at": 30}}, ENV)
    assert "environments.py" in failure.value.__notes__[0]
    assert failure.value.runs[1].metrics.index.tolist() == [20]
    assert failure.value.runs[1].policy


@pytest.mark.parametrize(
    ("field", "keywords"),
    [
        ("env", {"env": None}),
        ("env", {"env": "Absent-v0"}),
        ("env", {"env": 3}),
        ("algorithm", {"spec": SPEC | {"algorithm": "sac", "hyperparameters": {"learning_starts": 1}}}),
        ("absent.yaml", {"spec": "absent.yaml"}),
        ("callback", {"callback": []}),
        ("resume", {"resume": True}),
        ("allow_changes", {"allow_changes": True}),
        ("threads", {"threads": 0}),
    ],
)
def test_bad_input_names_its_field_and_leaves_no_folder(field, keywords, tmp_path):
    error = refusal(**{"spec": SPEC, "env": ENV, "out": None if "resume" in keywords else "out"} | keywords)
    assert [problem.field for problem in error.problems] == [field]
    assert "--" not in str(error)
    assert not list(tmp_path.iterdir())


def global_state():
    generators = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
    handlers = [signal.getsignal(number) for number in signal.valid_signals()]
    return generators, handlers, torch.get_num_threads(), os.sched_getaffinity(0), Path.cwd(), sys.stdout, sys.stderr


def test_it_repeats_in_any_thread_and_leaves_the_process_as_it_was(request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(3)
    before, spec = global_state(), spec_with(env_kwargs={"max_episode_steps": 5})
    alone = curves(triga.train(spec, Noisy))
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(lambda _: curves(triga.train(spec, Noisy)), range(2))) == [alone, alone]
    assert global_state() == before


@pytest.mark.long
def test_a_script_gets_torch_as_an_import_gives_it_and_keeps_its_variables():
    script = f"""
import os, sys, triga
def drivers(): return [os.environ.get(name) for name in ("POCL_DEVICES", "OCL_ICD_VENDORS")]
if sys.argv[1:]:
    for backend in ("opencl", "torch", "opencl"):
        spec = {SPEC} | {{"backend": backend}}
        assert triga.train(spec, "CartPole-v1").result["backend"] == backend
import torch
print(torch.get_num_threads(), drivers(), torch.rand(1).item())
"""
    variables = harness.clean_environment(OMP_NUM_THREADS="2")
    fresh, first, second = (
        subprocess.check_output([sys.executable, "-c", script, *trains], env=variables, text=True).rsplit(maxsplit=1)
        for trains in ([], ["yes"], ["yes"])
    )
    assert first[0] == fresh[0]
    assert first[1] != second[1]


@pytest.mark.long
def test_batched_seeds_each_stop_by_the_callback(cpu):
    spec = SPEC | {"backend": "opencl", "together": True, "seeds": [1, 2]}
    stack_size = threading.stack_size()
    training = triga.train(spec, "CartPole-v1", callback=lambda point: point.seed == 2)
    assert [run.result["steps"] for run in training.runs.values()] == [20, 60]
    assert threading.stack_size() == stack_size


@pytest.mark.long
def test_a_split_run_finishes_by_the_callback():
    spec = SPEC | {"steps": 2000, "placement": {"evaluator": "cpu"}}
    result = triga.train(spec, "CartPole-v1", callback=lambda point: False).result
    assert (result["status"], result["cause"], result["steps"]) == ("finished", "callback", 20)
    assert refusal(spec, Echo).problems[0].field == "placement"


@pytest.mark.long
def test_the_command_resumes_a_folder_of_the_function():
    triga.train(SPEC, "CartPole-v1", callback=interrupt_at(40), out="out")
    assert (
        harness.last_json(harness.triga("train", "out/spec.yaml", "--out", "out", "--resume", "--json"))["runs"][0][
            "steps"
        ]
        == 60
    )
