"""Whole runs on both back ends: their targets, counts, schedules, checkpoints and repeatability."""

import numpy as np
import pytest
from gymnasium import spaces

from triga.core import checkpoints
from triga.kernels import selftest
from triga.kernels.interfaces import Batch
from triga.workers.backends.selection import BACKENDS

QUICK = {"learning_rate": 3e-3, "train_freq": 1, "gamma": 0.5, "target_update_interval": 50}


@pytest.mark.parametrize(("ending", "target"), [("truncated", 10.9), ("terminated", 1), ("both", 1)])
def test_only_termination_drops_the_next_value(train, scripted, cpu, backend, ending, target):
    stored = train(scripted(length=1, ending=ending), 32, gamma=0.99).checkpoint.arrays
    agent = BACKENDS[backend].create_agent(selftest.CONFIG, cpu.addresses[backend])
    state = {name: np.zeros_like(array) for name, array in agent.state().items()}
    state["target.actor.2.bias"][:] = 10
    agent.load_state(state)
    agent.gradients(0, Batch(*(stored[f"replay.{name}"] for name in Batch._fields[:-1]), np.ones(32, np.float32)), 0)
    # Q is 0, and the Huber loss of an error e of at least 1 is e - 0.5.
    assert agent.take_statistics()["loss"] + 0.5 == pytest.approx(target)


@pytest.mark.parametrize("ending", ["terminated", "truncated"])
def test_episodes_of_five_steps_are_reported_as_five(train, scripted, ending):
    outcome = train(scripted(ending=ending), 203)
    for name in ("rollout/ep_rew_mean", "rollout/ep_len_mean", "eval/mean_reward", "eval/mean_ep_length"):
        assert set(outcome.curve(name).values()) == {5}


def reset_by_itself(env, values):
    if values["truncated"]:
        values.update(info={"final_obs": values["observation"]}, observation=env.reset()[0])


@pytest.mark.parametrize("mode", ["never", "same step", "next step"])
@pytest.mark.parametrize("algorithm", ["dqn", "a2c"])
def test_no_transition_leads_into_a_reset(train, scripted, algorithm, mode):
    env = scripted(
        ending="truncated", edit=reset_by_itself if mode == "same step" else None, autoreset=mode == "next step"
    )
    stored = train(env, 20, algorithm, n_envs=2, n_steps=10 if algorithm == "a2c" else 1).checkpoint.arrays
    assert stored["replay.observations"][:, 0].reshape(-1, 2).T.tolist() == [[0, 1, 2, 3, 4] * 2] * 2
    assert stored["replay.next_observations"][:, 0].reshape(-1, 2).T.tolist() == [[1, 2, 3, 4, 5] * 2] * 2


def test_discrete_actions_keep_their_start(train, scripted):
    outcome = train(scripted(action_space=spaces.Discrete(3, start=-1)))
    assert outcome.ended.state == "finished"
    assert set(scripted.made[0].actions) == {-1, 0, 1}


def test_schedules_go_on_from_where_they_stopped(train):
    settings = {"learning_rate": "lin_1e-3", "exploration_fraction": 1, "spec": {"log_every": 1}}
    first = train("CartPole-v1", 400, stop_at=200, **settings)
    assert (first.ended.state, first.ended.steps) == ("stopped", 200)
    assert first.curve("rollout/exploration_rate")[200] == pytest.approx(0.525)
    assert first.curve("train/learning_rate")[200] == pytest.approx(5e-4)
    second = train("CartPole-v1", 400, folder=first.folder, **settings)
    assert list(second.curve("train/learning_rate")) == list(range(201, 401))
    assert second.curve("rollout/exploration_rate")[201] == pytest.approx(0.525 - 0.95 / 400)
    assert second.curve("train/learning_rate")[201] == pytest.approx(5e-4 - 1e-3 / 400)
    assert (second.ended.state, second.ended.updates) == ("finished", 75)


def test_a_resumed_run_ends_exactly_like_one_that_was_never_stopped(train, scripted):
    """Stopped between episodes, since an environment's own state is not saved."""
    env, settings = scripted(), {"learning_rate": "lin_1e-2", "buffer_size": 64, "target_update_interval": 30}
    whole = train(env, 400, **settings)
    resumed = train(env, 400, folder=train(env, 400, stop_at=250, **settings).folder, **settings)
    np.testing.assert_equal(resumed.checkpoint.arrays, whole.checkpoint.arrays)


def test_a_checkpoint_resumes_on_the_other_back_end(train, scripted, backend):
    other = {"backend": "torch" if backend == "opencl" else "opencl"}
    env = scripted()
    resumed = train(env, 200, folder=train(env, 200, stop_at=150).folder, spec=other)
    assert resumed.curve("train/loss")[200] == pytest.approx(train(env, 200).curve("train/loss")[200], rel=1e-4)


def test_one_seed_twice_gives_identical_curves(train):
    first, again, other = (
        train("CartPole-v1", 600, seed=seed, spec={"evaluation": {"every": 200}}) for seed in (1, 1, 2)
    )
    assert first.curves() == again.curves()
    assert first.curve("train/loss") != other.curve("train/loss")


def test_a_seed_repeats_where_the_environment_uses_the_global_generator(train, scripted):
    env = scripted(observe=lambda step: np.random.rand(4))
    assert train(env).curves() == train(env).curves()


def test_evaluating_and_logging_do_not_change_what_is_learnt(train):
    quiet = train("CartPole-v1", 600)
    busy = train("CartPole-v1", 600, spec={"evaluation": {"every": 70, "episodes": 2}, "log_every": 7})
    np.testing.assert_equal(busy.checkpoint.arrays, quiet.checkpoint.arrays)
    assert list(busy.curve("eval/mean_reward")) == [*range(70, 600, 70), 600]


@pytest.mark.parametrize(
    ("settings", "updates"),
    [
        ({}, 25),  # every fourth step after the hundredth
        ({"train_freq": 1, "learning_starts": 0}, 200),
        ({"train_freq": 50, "gradient_steps": -1}, 100),
        ({"train_freq": 200, "gradient_steps": 600}, 600),  # more than one launch holds
        ({"gradient_steps": 0}, 0),
        ({"n_envs": 2, "train_freq": 5}, 10),  # train_freq counts each copy's steps
        ({"n_envs": 2, "train_freq": 5, "gradient_steps": -1}, 100),
        ({"learning_starts": 200}, 0),
    ],
)
def test_updates_are_counted_as_in_stable_baselines3(train, settings, updates):
    outcome = train("CartPole-v1", 200, **settings)
    assert outcome.ended.updates == outcome.checkpoint.arrays["steps"][0] == updates


def test_it_learns(train):
    outcome = train("Echo-v0", 600, **QUICK)
    assert outcome.ended.eval_mean == 10
    assert outcome.curve("eval/success_rate") == {600: 1}


@pytest.mark.parametrize("rate", [1e12, 1e30])
def test_a_run_that_diverges_fails_and_says_so(train, rate):
    outcome = train("CartPole-v1", 2000, learning_rate=rate)
    assert (outcome.ended.state, outcome.ended.cause) == ("failed", "diverged")
    assert "learning_rate" in outcome.ended.reason
    assert not (outcome.folder / checkpoints.POLICY).exists()


def test_the_last_two_checkpoints_the_best_and_the_policy_are_kept(train, monkeypatch):
    # On a busy machine, 100 steps may take long enough for a checkpoint to fall between two pauses.
    monkeypatch.setattr("triga.workers.training.trainer._MIN_SECONDS_BETWEEN_CHECKPOINTS", 600)
    spec = {"log_every": 100, "evaluation": {"every": 100}, "checkpoint_seconds": 0}
    outcome = train("CartPole-v1", 1000, spec=spec, **QUICK)
    names = {checkpoints.checkpoint_name(900), checkpoints.checkpoint_name(1000), checkpoints.BEST, checkpoints.POLICY}
    names |= {f"policy-{step:013}.safetensors" for step in (100, 500)}  # for videos
    assert {path.name for path in outcome.folder.iterdir()} == names
    best = checkpoints.load(outcome.folder / checkpoints.BEST).metadata
    evaluations = outcome.curve("eval/mean_reward")
    assert best["eval_mean"] == evaluations[best["step"]] == max(evaluations.values())


def test_a_damaged_checkpoint_gives_way_to_the_one_before(train):
    first = train("CartPole-v1", 400, stop_at=100)
    train("CartPole-v1", 400, stop_at=200, folder=first.folder)
    latest = first.folder / checkpoints.checkpoint_name(200)
    latest.write_bytes(latest.read_bytes()[:-4] + b"oops")
    resumed = train("CartPole-v1", 400, folder=first.folder)
    assert "checksum" in resumed.warnings[0]
    assert min(resumed.curve("time/fps")) == 102


def test_a_checkpoint_of_another_shape_is_refused(train):
    folder = train("CartPole-v1", 200, stop_at=100).folder
    ended = train("CartPole-v1", 200, folder=folder, net_arch=[256, 256], batch_size=64).ended
    assert ended.cause == "refused"
    assert "online.actor.0.bias is of shape (64,) in the file, and of shape (256,) in this spec" in ended.reason


def test_a_replay_larger_than_memory_is_refused_with_the_figures(train, scripted):
    env = scripted(observation_space=spaces.Box(0, 1, (5000,)), observe=lambda step: np.zeros(5000))
    ended = train(env, 10**10, buffer_size=2**31).ended
    assert ended.cause == "refused"
    assert "85,933.7 GB" in ended.reason
