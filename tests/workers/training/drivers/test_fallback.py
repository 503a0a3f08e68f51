"""A kernel that differs from torch moves `backend: auto` to torch in every driver, and is refused otherwise."""

import pytest

from tests.workers.training.drivers.test_batched import job_for, train_batched
from triga.kernels.compiler.errors import CompileError
from triga.workers.backends.opencl import OpenClBackend

REASON = "opencl cannot run this on cpu. The kernel differs from torch."


@pytest.fixture(autouse=True)
def _differing_kernel(monkeypatch):
    def refuse(*arguments):
        raise CompileError("The kernel differs from torch.")

    monkeypatch.setattr(OpenClBackend, "create_agent", refuse)


@pytest.fixture
def backend():
    return "auto"


@pytest.mark.parametrize("algorithm", ["dqn", "a3c"])
def test_auto_trains_as_if_torch_had_been_asked_for(train, algorithm):
    moved = train("CartPole-v1", 150, algorithm)
    assert (moved.started.backend, moved.started.reason, moved.started.native_env) == ("torch", REASON, False)
    asked = train("CartPole-v1", 150, algorithm, spec={"backend": "torch"})
    assert moved.curve("train/loss") == asked.curve("train/loss") != {}


def test_the_roles_of_a_split_run_overrule_the_composer(train):
    run = train("CartPole-v1", 150, roles="actor:opencl learner:opencl replay")
    assert (run.ended.state, run.started.reason, run.started.native_env) == ("finished", REASON, False)


@pytest.mark.parametrize("spec", [{"backend": "opencl"}, {"native_env": True}, {"together": True}])
def test_a_spec_that_needs_the_kernel_is_refused_with_the_reason(train, spec):
    ended = train("CartPole-v1", spec=spec).ended
    assert (ended.cause, ended.reason) == ("refused", f"backend: {REASON}")


def test_a_signal_that_ends_the_compiler_stops_the_run_and_moves_nothing_to_torch(train, monkeypatch):
    def interrupt(*arguments):
        train.stop.requested = True
        raise InterruptedError

    monkeypatch.setattr(OpenClBackend, "create_agent", interrupt)
    run = train("CartPole-v1")
    assert run.ended.state == "stopped"
    assert not any(event.kind == "started" for event in run.events)


def test_runs_that_auto_batched_leave_their_slots(cpu, tmp_path):
    jobs = [job_for(cpu, tmp_path, "ppo", seed) for seed in range(2)]
    jobs = [job.model_copy(update={"spec": job.spec.model_copy(update={"together": "auto"})}) for job in jobs]
    for run in train_batched(jobs):
        assert (run.ended.state, run.started.reason, run.started.native_env) == ("finished", REASON, False)
        assert any("together: false" in warning for warning in run.warnings)
