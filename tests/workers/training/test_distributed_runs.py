"""Split runs, with each role in a thread of this process, joined by real links."""

import numpy as np
import pytest

from tests import environments
from tests.marks import long
from triga.core.protocol import Log, Points, RunStatistics
from triga.kernels.replay import sum_tree
from triga.workers.training.coordinator import performance_monitor, remote_roles
from triga.workers.training.coordinator.core_balancing import CoreSplit
from triga.workers.training.coordinator.rate_limiter import RateLimiter

DQN = {"learning_rate": 3e-3, "train_freq": 1, "gamma": 0.5, "target_update_interval": 50}
PPO = {"n_envs": 3, "n_steps": 20, "batch_size": 25, "n_epochs": 2, "learning_rate": 3e-3, "gamma": 0.5}
only_opencl = pytest.mark.parametrize("backend", ["opencl"])
only_torch = pytest.mark.parametrize("backend", ["torch"])


def logged(outcome):
    return "\n".join(event.line for event in outcome.events if isinstance(event, Log))


def updates_by_step(outcome):
    return {event.step: event.updates for event in outcome.events if isinstance(event, Points)}


@only_opencl
@pytest.mark.parametrize(
    ("roles", "settings"),
    [
        ("actor", {}),
        ("actor actor:torch actor@far", {"train_freq": 7, "gradient_steps": 5, "n_steps": 3}),
        long("actor actor replay", {}),
        ("actor@far replay replay@far sum_tree@far sum_tree:torch evaluator", {"prioritized_replay": True}),
        ("actor replay learner:torch@far", {}),
    ],
)
def test_any_placement_learns_and_does_the_fused_loops_updates_at_every_step(train, roles, settings):
    arguments = {"steps": 1200, "spec": {"evaluation": {"every": 300, "episodes": 3}}, **DQN, **settings}
    split, fused = train("Echo-v0", roles=roles, **arguments), train("Echo-v0", **arguments)
    assert (split.ended.state, split.ended.eval_mean) == ("finished", 10), split.ended
    assert updates_by_step(split) == updates_by_step(fused)
    assert list(split.curve("eval/mean_reward")) == [300, 600, 900, 1200]
    assert split.curves().keys() - fused.curves().keys() == {"roles/staleness", "roles/learner_waiting"}
    assert max(split.curve("roles/staleness").values()) > 0
    assert ("over network" in logged(split)) == ("@far" in roles)
    assert {ended.state for ended in split.role_endings.values()} == {"finished"}
    statistics = [event for event in split.events if isinstance(event, RunStatistics)][-1]
    assert len(statistics.roles) == 1 + len(roles.split())


@only_torch
def test_an_opencl_actor_feeds_a_torch_learner(train):
    run = train("Echo-v0", 500, roles="actor:opencl", **DQN)
    assert (run.started.backend, run.ended.eval_mean) == ("torch", 10)
    assert "actor-1 uses opencl." in logged(run)
    assert list(run.curve("rollout/ep_rew_mean").values())[-1] > 7


@only_opencl
def test_actors_take_exactly_the_runs_steps_and_never_far_ahead_of_the_learner(train, scripted, monkeypatch):
    steps_ahead, order = [], RateLimiter._order

    def record_order(limiter, actor, first_step, steps):
        steps_ahead.append(first_step + steps - limiter._progress.step)
        order(limiter, actor, first_step, steps)

    monkeypatch.setattr(RateLimiter, "_order", record_order)
    run = train(scripted(), 4000, roles="actor actor", train_freq=1, gradient_steps=4)
    assert sum(len(env.actions) for env in scripted.made) == 4000 + 3 * 5  # with the evaluation
    assert 10 < max(steps_ahead) <= 1 + 4000 // 100
    assert run.ended.updates == 4 * 3900
    assert set(run.curve("rollout/ep_len_mean").values()) == {5}


@only_opencl
def test_rounds_that_follow_episodes_keep_their_ratio(train, scripted):
    run = train(scripted(), 2000, roles="actor actor", train_freq=[2, "episode"], gradient_steps=-1, learning_starts=0)
    assert run.ended.updates == pytest.approx(2000, rel=0.02)


@only_opencl
def test_n_step_returns_never_mix_two_actors(train, scripted):
    run = train(scripted(ending="truncated"), 600, roles="actor actor", n_steps=3, gamma=0.5, learning_starts=0)
    saved = run.checkpoint.arrays
    columns = (saved["replay.observations"][:, 0], saved["replay.next_observations"][:, 0], saved["replay.rewards"])
    seen = set(zip(*(column.tolist() for column in (*columns, saved["replay.discounts"])), strict=True))
    assert seen == {(0, 3, 1.75, 0.125), (1, 4, 1.75, 0.125), (2, 5, 1.75, 0.125), (3, 5, 1.5, 0.25), (4, 5, 1, 0.5)}


def test_ppo_stays_on_policy_and_repeats(train):
    arguments = {**PPO, "n_epochs": 1, "batch_size": 60, "normalize": True}
    first, second = (train("Echo-v0", 900, "ppo", roles="actor actor@far", **arguments) for _ in range(2))
    assert set(first.curve("roles/staleness").values()) == {0}
    assert first.ended.eval_mean == 10
    assert first.curve("train/loss") == pytest.approx(second.curve("train/loss"), abs=1e-4)
    count = first.checkpoint.arrays["normaliser.observations"][0, 0]
    assert count == pytest.approx(900, abs=0.01)


@only_torch
def test_ppo_on_two_devices_ends_with_the_weights_of_one_even_where_rounds_end_early(train):
    arguments = {**PPO, "n_epochs": 6, "target_kl": 0.003}
    one, two = (train("Echo-v0", 180, "ppo", roles=roles, **arguments) for roles in ("actor", "actor learner"))
    assert 0 < one.ended.updates == two.ended.updates < 3 * 18
    name = "online.actor.0.weight"
    np.testing.assert_allclose(two.checkpoint.arrays[name], one.checkpoint.arrays[name], atol=1e-4)


@only_opencl
def test_a_run_resumes_on_any_other_placement_with_its_replay(train):
    arguments = {**DQN, "prioritized_replay": True, "buffer_size": 500}
    folder = None
    for roles, stop_at in (("", 300), ("actor replay replay", 600), ("", 900), ("actor", None)):
        run = train("Echo-v0", 1200, roles=roles, folder=folder, stop_at=stop_at, **arguments)
        folder, saved = run.folder, run.checkpoint.arrays
        assert (run.ended.steps, run.ended.updates, run.warnings) == (stop_at or 1200, (stop_at or 1200) - 100, [])
        assert len(saved["replay.rewards"]) == len(saved[sum_tree.PRIORITIES]) == min(500, stop_at or 500)
        assert len(set(saved[sum_tree.PRIORITIES])) > 2
    assert run.ended.eval_mean == 10


@only_torch
def test_a_rollout_that_was_stopped_halfway_goes_on_from_there(train):
    folder = None
    for roles, stop_at in (("actor", 90), ("", 135), ("actor actor", 210), ("", None)):
        run = train("Echo-v0", 240, "ppo", roles=roles, folder=folder, stop_at=stop_at, spec={"log_every": 15}, **PPO)
        folder, steps = run.folder, stop_at or 240
        assert (run.ended.steps, run.ended.updates) == (steps, steps // 60 * 6)
        assert run.checkpoint.arrays["replay.position"] == steps % 60


@only_opencl
def test_an_actors_environment_fails_the_run_with_a_checkpoint(train):
    run = train("Echo-v0", 2000, roles="actor actor", spec={"env_kwargs": {"fail_at": 300}})
    assert (run.ended.state, run.ended.cause) == ("failed", "environment")
    assert "fell over" in run.ended.reason
    assert "(This was actor-" in run.ended.reason
    assert "RuntimeError" in run.ended.traceback
    assert run.checkpoint.metadata["step"] == run.ended.steps > 200


@only_opencl
def test_a_simulator_that_allows_one_instance_trains_with_one_actor(train):
    assert train("Licensed-v0", 300, roles="actor").ended.state == "finished"
    assert not environments.Licensed.in_use


@only_opencl
@pytest.mark.parametrize(("algorithm", "lost_role"), [("dqn", "actor-2"), ("ppo", "actor-1"), ("dqn", "evaluator")])
def test_a_run_goes_on_when_an_actor_or_its_evaluator_is_replaced(train, algorithm, lost_role):
    settings = DQN if algorithm == "dqn" else {**PPO, "n_epochs": 1, "batch_size": 60, "normalize": True}
    spec = {"evaluation": {"every": 300, "episodes": 3}, "env_kwargs": {"delay": 0.001}}
    run = train("Echo-v0", 900, algorithm, roles="actor actor evaluator", lose=(lost_role, 300), spec=spec, **settings)
    assert (run.ended.state, run.ended.steps, run.ended.updates) == ("finished", 900, 800 if algorithm == "dqn" else 15)
    assert f"{lost_role} on near/cpu has taken the lost one's place." in logged(run)
    assert list(run.curve("eval/mean_reward")) == [300, 600, 900]


@only_opencl
@pytest.mark.parametrize("algorithm", ["dqn", "a3c"])
def test_a_stop_at_the_last_step_saves_its_checkpoint_without_waiting_for_the_actors(train, monkeypatch, algorithm):
    dismissed, dismiss = [], remote_roles.RemoteRoles.dismiss

    def record_dismissal(self, *roles):
        dismissed.append(roles)
        dismiss(self, *roles)

    monkeypatch.setattr(remote_roles.RemoteRoles, "dismiss", record_dismissal)
    run = train("Echo-v0", 200, algorithm, roles="actor", stop_at=200, n_envs=2)
    assert (run.ended.state, run.checkpoint.metadata["step"]) == ("stopped", 200)
    assert ("actor",) not in dismissed


@only_opencl
def test_a_stopped_run_keeps_the_remote_evaluation_that_was_in_progress(train):
    spec = {"evaluation": {"every": 300, "episodes": 3, "env_kwargs": {"delay": 0.03}}, "log_every": 10}
    run = train("Echo-v0", 900, roles="actor evaluator", stop_at=310, spec=spec, **DQN)
    assert (run.ended.state, list(run.curve("eval/mean_reward"))) == ("stopped", [300])
    assert run.checkpoint.metadata["progress"]["eval_mean"] == run.curve("eval/mean_reward")[300]


@only_opencl
def test_a_run_whose_only_actor_never_comes_does_not_wait_for_ever(train, monkeypatch):
    monkeypatch.setattr(remote_roles, "JOIN_TIMEOUT_SECONDS", 0.2)
    run = train("Echo-v0", roles="actor", absent=["actor-1"])
    assert (run.ended.state, run.ended.reason) == ("lost", "actor-1 on near/cpu did not join the run in 0 s.")


@only_opencl
def test_a_replay_whose_host_is_leaving_stays_until_its_rows_are_saved(train):
    run = train("Echo-v0", 10**6, roles="actor replay@far", lose=("replay", 1000), **DQN)
    assert (run.ended.state, run.ended.reason) == ("stopped", "The worker on far, which had its replay, left the pool.")
    assert len(run.checkpoint.arrays["replay.rewards"]) >= run.ended.steps >= 1000


def test_a_run_trains_on_while_its_cores_move_both_ways(train, monkeypatch):
    splits = iter([CoreSplit(2, 1)] * 2 + [CoreSplit(1, 2)] * 2)
    monkeypatch.setattr(performance_monitor, "rebalance", lambda current, *_: next(splits, current))
    monkeypatch.setattr(performance_monitor, "STATISTICS_SECONDS", 0.3)

    def has_moved_back(event):
        return isinstance(event, Log) and "1 thread, and 2 of 2" in event.line

    wide = {**DQN, "net_arch": [256, 256], "batch_size": 64, "buffer_size": 5000}
    run = train("Echo-v0", 10**7, roles="actor actor", threads=2, stop_when=has_moved_back, **wide)
    assert "Cores moved: the learner has 2 threads, and 1 of 2 actors on its host work." in logged(run)
    assert run.ended.updates == run.ended.steps - 100 - run.checkpoint.metadata["progress"]["owed_updates"]
    assert len(run.checkpoint.arrays["replay.rewards"]) >= min(5000, run.ended.steps)
