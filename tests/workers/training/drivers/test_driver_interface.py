"""What the trainer asks of a driver, in which order, and what it does with the answers."""

import pytest

from tests.workers.conftest import Outcome
from triga.core import checkpoints
from triga.core.protocol import Job
from triga.core.spec import parse_spec
from triga.workers.training.drivers.fused import FusedDriver
from triga.workers.training.progress import StopRequest
from triga.workers.training.trainer import Trainer


class RecordingDriver:
    """It delegates to the fused driver, and stops the run at `stop_at`."""

    def __init__(self, context, calls, stop_at):
        self.inner, self.stop, self.calls, self.stop_at = FusedDriver(context), context.stop, calls, stop_at
        self.setup = self.inner.setup

    def start(self, progress, restored_episodes):
        self.calls.append("start")
        self.inner.start(progress, restored_episodes)

    def advance(self, until, deadline):
        self.calls.append(until)
        self.inner.advance(until, float("inf"))
        if until == self.stop_at:
            self.stop.requested, self.stop.reason = True, "It has seen enough."

    def take_metrics(self, seconds):
        return {"driver/calls": len(self.calls)}

    def finish(self, evaluates_next):
        self.calls.append("finish")


def run_recorded(device, folder, stop_at=None, evaluate_every=0, **job_fields):
    document = {"env": "Echo-v0", "algorithm": "a2c", "steps": 40, "backend": "torch", "log_every": 20}
    spec = parse_spec(document | {"evaluation": {"every": evaluate_every, "episodes": 1}})
    job, outcome, calls = Job(spec=spec, seed=1, device=device, folder=folder, **job_fields), Outcome(folder), []
    trainer = Trainer(
        job, outcome.events.append, StopRequest(), lambda context: RecordingDriver(context, calls, stop_at)
    )
    outcome.ended = trainer.run()
    return outcome, calls


def test_a_driver_is_advanced_from_pause_to_pause_and_its_metrics_are_logged(cpu, tmp_path):
    outcome, calls = run_recorded(cpu, tmp_path, evaluate_every=30)
    assert (outcome.ended.state, calls) == ("finished", ["start", 20, 30, 40, "finish"])
    assert outcome.curve("driver/calls") == {20: 2, 30: 3, 40: 4}
    assert list(outcome.curve("eval/mean_reward")) == [30, 40]


def test_a_stop_finishes_the_driver_saves_a_checkpoint_and_reports_its_reason(cpu, tmp_path):
    outcome, calls = run_recorded(cpu, tmp_path, stop_at=20)
    assert calls == ["start", 20, "finish"]
    assert (outcome.ended.state, outcome.ended.reason) == ("stopped", "It has seen enough.")
    assert outcome.checkpoint.metadata["step"] == 20


@pytest.mark.parametrize(("evaluate_every", "has_best"), [(0, False), (20, True)])
def test_a_job_can_skip_a_best_policy_that_duplicates_the_final_one(cpu, tmp_path, evaluate_every, has_best):
    run_recorded(cpu, tmp_path, evaluate_every=evaluate_every, skips_duplicate_best=True)
    assert (tmp_path / checkpoints.POLICY).exists()
    assert (tmp_path / checkpoints.BEST).exists() == has_best
