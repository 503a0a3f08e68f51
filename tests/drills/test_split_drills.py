"""Faults in a run whose roles are on two hosts, with the link between them through the proxy."""

import time

import psutil
import pytest

from tests import harness
from tests.drills.drill_pool import EVALUATE_EVERY, LOG_EVERY, is_alive

pytestmark = [pytest.mark.long, pytest.mark.timeout(600)]


class SplitRun:
    def __init__(self, drill, steps, algorithm="dqn", far_roles=("replay",), actors=None):
        self.drill, self.pool, self.steps = drill, drill.pool, steps
        near, far = f"{drill.near_host}/cpu", f"{drill.far.host}/cpu"
        placement = {"learner": near, "actor": actors or {"across": [near, far]}, **dict.fromkeys(far_roles, far)}
        settings = (
            {"train_freq": 2} if algorithm == "dqn" else {"n_envs": 2, "n_steps": 50, "batch_size": 50, "n_epochs": 1}
        )
        self.updates = (steps - 100) // 2 if algorithm == "dqn" else steps // 50
        spec = {"env": "Witness-v0", "algorithm": algorithm, "steps": steps, "hyperparameters": settings}
        spec |= {
            "log_every": LOG_EVERY,
            "checkpoint_seconds": 1,
            "evaluation": {"every": EVALUATE_EVERY, "episodes": 1},
        }
        self.run = drill.pool.launch(**spec, placement=placement)
        drill.runs = [self.run]
        harness.wait_for(lambda: len(drill.checkpoints(self.run)) == 2, 120, lambda: drill.log_of(self.run))

    def processes(self):
        """Returns each role's name and process id from the log, the newest last."""
        lines = [line.split() for line in self.drill.log_of(self.run).splitlines() if "is process" in line]
        return [(words[0], int(words[3])) for words in lines]

    def kill(self, role):
        psutil.Process(dict(self.processes())[role]).kill()

    def check(self, attempts):
        ended = self.pool.wait_until_ended(self.run, 240)
        assert (ended["status"], ended["steps"], ended["updates"]) == ("finished", self.steps, self.updates), ended
        listed = self.pool.get(f"runs/{self.run}/attempts")
        assert len(listed) == attempts, self.pool.get(f"runs/{self.run}/transitions")
        metrics = self.pool.get(f"runs/{self.run}/metrics")
        assert set(metrics["time/fps"]["steps"]) >= set(range(LOG_EVERY, self.steps + 1, LOG_EVERY))
        assert metrics["eval/mean_reward"]["steps"] == list(range(EVALUATE_EVERY, self.steps + 1, EVALUATE_EVERY))
        assert all(series["steps"] == sorted(set(series["steps"])) for series in metrics.values())
        assert ("Resuming from step" in self.drill.log_of(self.run)) == (attempts > 1)
        harness.wait_for(lambda: not any(is_alive(pid) for _, pid in self.processes()))
        assert [device["reservations"] for device in self.pool.get("devices")["items"]] == [0, 0]
        return [(part["role"], part["device"].partition("/")[0]) for part in listed[-1]["parts"]]


@pytest.mark.parametrize("algorithm", ["dqn", "ppo"])
def test_a_killed_actor_is_replaced_while_the_run_goes_on(drill, algorithm):
    split = SplitRun(drill, 10_000, algorithm, far_roles=("replay",) if algorithm == "dqn" else ())
    split.kill("actor-2")
    assert split.check(attempts=1).count(("actor-2", drill.far.host)) == 2
    assert "has taken the lost one's place" in drill.log_of(split.run)


@pytest.mark.parametrize("role", ["replay", "learner"])
def test_a_killed_learner_or_replay_restarts_the_run_from_its_checkpoint(drill, role):
    split = SplitRun(drill, 6000)
    split.kill(role)
    split.check(attempts=2)


def test_a_killed_evaluator_leaves_no_gap(drill):
    split = SplitRun(drill, 10_000, far_roles=("evaluator",))
    split.kill("evaluator")
    split.check(attempts=1)


@pytest.mark.parametrize(("seconds", "attempts"), [(6, 1), (40, 2)])
def test_a_partition_between_the_learner_and_its_replay(drill, seconds, attempts):
    split = SplitRun(drill, 10_000)
    drill.proxy.is_open.clear()
    time.sleep(seconds)
    drill.proxy.is_open.set()
    split.check(attempts)


def test_the_run_outlives_the_worker_of_an_actor(drill):
    split = SplitRun(drill, 25_000, far_roles=())
    drill.far.process.kill()
    split.check(attempts=1)


def test_a_replays_worker_that_leaves_hands_over_its_rows_first(drill):
    split = SplitRun(drill, 10_000)
    drill.far.stop()
    drill.join()
    split.check(attempts=2)
    assert drill.pool.get(f"runs/{split.run}")["restarts"] == 0
