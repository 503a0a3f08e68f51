"""Batched runs, which share each launch of the kernel."""

import sys

import numpy as np
import pytest

from tests.marks import long
from tests.workers.conftest import Outcome
from triga.core.errors import BadInput
from triga.core.protocol import Job, Points
from triga.core.spec import parse_spec
from triga.workers.training.batched_runs import BatchedJob, train_batch
from triga.workers.training.jobs import run_job
from triga.workers.training.progress import StopRequest

SETTINGS = {"ppo": {"n_envs": 2, "n_steps": 50, "batch_size": 50, "n_epochs": 2}, "dqn": {}}
SETTINGS["ppo_lstm"] = SETTINGS["ppo"] | {"lstm_hidden_size": 8, "net_arch": [], "normalize": True}


def job_for(device, folder, algorithm, seed, resume=False, **changes):
    document = {"env": "CartPole-v1", "algorithm": algorithm, "steps": 600, "log_every": 100, "together": True}
    document |= {"evaluation": {"every": 300, "episodes": 1}, "hyperparameters": SETTINGS[algorithm] | changes}
    return Job(spec=parse_spec(document), seed=seed, device=device, folder=folder / str(seed), resume=resume)


def train_batched(jobs, stop_steps=()):
    """`stop_steps` maps a job's index to the step at which it is stopped."""
    outcomes, stop_steps = [Outcome(job.folder) for job in jobs], dict(stop_steps)

    def batched_job(index):
        stop = StopRequest()

        def emit(event):
            outcomes[index].events.append(event)
            outcomes[index].ended = event
            stop.requested |= isinstance(event, Points) and event.step == stop_steps.get(index)

        return BatchedJob(jobs[index], emit, stop)

    train_batch([batched_job(index) for index in range(len(jobs))])
    return outcomes


def check_batched_runs_match_solo_runs(device, folder, algorithm, count):
    rates = [1e-3 * (1 + seed % 2) for seed in range(count)]  # They differ, as a sweep's trials do.
    outcomes = train_batched(
        [job_for(device, folder, algorithm, seed, learning_rate=rate) for seed, rate in enumerate(rates)]
    )
    assert {run.started.reason for run in outcomes} == {f"It is one of {count} runs that share each launch."}
    assert len({run.curve("train/loss")[600] for run in outcomes}) == count
    for seed in (0, count - 1):
        job = job_for(device, folder / "alone", algorithm, seed, learning_rate=rates[seed])
        alone = Outcome(job.folder)
        assert run_job(job, alone.events.append, StopRequest()).state == "finished"
        assert outcomes[seed].curves() == alone.curves()


@pytest.mark.parametrize("algorithm", ["ppo", "dqn", long("ppo_lstm")])
def test_each_run_trains_exactly_as_it_does_alone(cpu, tmp_path, algorithm):
    check_batched_runs_match_solo_runs(cpu, tmp_path, algorithm, count=6)


def test_the_runs_threads_may_be_interrupted_anywhere(cpu, tmp_path):
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        rounds = [
            train_batched([job_for(cpu, tmp_path / str(repeat), "ppo", seed) for seed in range(6)])
            for repeat in range(15)
        ]
    finally:
        sys.setswitchinterval(usual)
    assert all([run.curves() for run in outcomes] == [run.curves() for run in rounds[0]] for outcomes in rounds)


def test_runs_that_fit_the_host_only_one_at_a_time_are_refused_with_the_figures(cpu, tmp_path):
    (outcome,) = train_batched([job_for(cpu, tmp_path, "dqn", 1).model_copy(update={"concurrent_runs": 10**9})])
    assert outcome.ended.cause == "refused"
    assert "of 1,000,000,000 runs at once need about" in outcome.ended.reason


def test_one_run_stops_or_fails_alone_and_resumes_in_another_batch(cpu, tmp_path):
    jobs = [job_for(cpu, tmp_path, "ppo", seed, learning_rate=1e30 if seed == 2 else 1e-3) for seed in range(3)]
    stopped, whole, diverged = train_batched(
        [*jobs[:1], jobs[0].model_copy(update={"folder": tmp_path}), jobs[2]], {0: 200}
    )
    assert [(run.ended.state, run.ended.steps) for run in (stopped, whole)] == [("stopped", 200), ("finished", 600)]
    assert diverged.ended.cause == "diverged"
    resumed, _, other_shape = train_batched(
        [jobs[0].model_copy(update={"resume": True}), jobs[1], job_for(cpu, tmp_path, "dqn", 9)]
    )
    assert "one of 2 runs" in resumed.started.reason
    assert other_shape.ended.state == "finished"
    name = "online.actor.0.weight"
    np.testing.assert_array_equal(resumed.checkpoint.arrays[name], whole.checkpoint.arrays[name])


def test_a_spec_that_cannot_be_batched_is_refused():
    document = {"env": "CartPole-v1", "algorithm": "ppo", "steps": 10, "together": True, "seeds": list(range(2048))}
    assert len(parse_spec(document).seeds) == 2048
    for change, field in (({"backend": "torch"}, "together"), ({"together": "auto"}, "seeds")):
        with pytest.raises(BadInput, match=field):
            parse_spec(document | change)
