"""Tests the wrappers that RL Zoo's settings name."""

import importlib.util

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from triga.core.errors import BadInput
from triga.workers.envs import loading
from triga.workers.envs.wrappers import FrameSkip, HistoryWrapper, TimeFeatureWrapper


def make(env_id, *wrappers):
    return loading.make_env(env_id, {}, wrappers).env


def test_the_history_wrapper_has_observations_then_actions_and_is_cleared_by_a_reset(scripted):
    env = HistoryWrapper(FrameSkip(gymnasium.make(scripted(action_space=spaces.Box(-9, 9))), 2), horizon=2)
    env.reset()
    steps = [env.step(np.float32([action])) for action in (7, 8, 9)]
    assert [(step[1], step[2]) for step in steps] == [(2, False), (2, False), (1, True)]
    assert steps[0][0].tolist() == [0] * 4 + [2] * 4 + [0, 7]
    assert steps[2][0].tolist() == [4] * 4 + [5] * 4 + [8, 9]
    assert not env.reset()[0].any()


@pytest.mark.parametrize(
    ("env_id", "arguments", "visible"),
    [
        ("CartPole-v1", {}, [1, 0, 1, 0]),
        ("Pendulum-v1", {}, [1, 1, 0]),
        ("Acrobot-v1", {}, [1, 1, 1, 1, 0, 0]),
        ("MountainCarContinuous-v0", {}, [1, 0]),
        ("CartPole-v1", {"indices": [3]}, [1, 1, 1, 0]),
    ],
)
def test_only_the_velocities_become_zeros(env_id, arguments, visible):
    plain, masked = gymnasium.make(env_id), make(env_id, {"MaskVelocityWrapper": arguments})
    assert masked.observation_space == plain.observation_space
    assert np.array_equal(masked.reset(seed=1)[0], plain.reset(seed=1)[0] * visible)
    action = plain.action_space.sample()
    observation, expected = masked.step(action)[0], plain.step(action)[0]
    assert expected.all()
    assert np.array_equal(observation, expected * visible)
    assert observation in masked.observation_space


@pytest.mark.parametrize("arguments", [{}, {"test_mode": True}])
@pytest.mark.parametrize("in_dict", [False, True])
def test_the_time_feature_is_that_of_sb3_contrib(arguments, in_dict):
    from sb3_contrib.common.wrappers import TimeFeatureWrapper as PeerWrapper

    def make_pendulum():
        env = gymnasium.make("Pendulum-v1", max_episode_steps=4)
        space = spaces.Dict({"observation": env.observation_space, "goal": spaces.Discrete(2)})
        to_dict = gymnasium.wrappers.TransformObservation(env, lambda x: {"observation": x, "goal": 1}, space)
        return to_dict if in_dict else env

    ours, peer = TimeFeatureWrapper(make_pendulum(), **arguments), PeerWrapper(make_pendulum(), **arguments)
    assert ours.observation_space == peer.observation_space
    for seed in (1, 2):
        np.testing.assert_equal(ours.reset(seed=seed), peer.reset(seed=seed))
        for _ in range(4):
            np.testing.assert_equal(ours.step(np.ones(1)), peer.step(np.ones(1)))


@pytest.mark.parametrize(
    ("env_id", "wrappers", "cause"),
    [
        ("FrozenLake-v1", [{"MaskVelocityWrapper": {}}], "needs a vector"),
        ("FrozenLake-v1", [{"FlattenObservation": {}}, {"MaskVelocityWrapper": {}}], "knows only for Acrobot"),
        ("Pendulum-v1", [{"HistoryWrapper": {}}, {"MaskVelocityWrapper": {}}], "Put this one first"),
        ("CartPole-v1", [{"MaskVelocityWrapper": {"indices": [4]}}], "from 0 to 3"),
        ("FrozenLake-v1", [{"TimeFeatureWrapper": {}}], "vector of floats"),
        ("CartPole-v1", [{"TimeFeatureWrapper": {"max_steps": 0}}], "max_steps must be"),
        ("CartPole-v1", [{"ResizeObservation": {"shape": 64}}], "a height and a width"),
        ("CartPole-v1", [{"ResizeObservation": {"shape": [64, 10**6]}}], "from 1 to 1,000"),
        ("CartPole-v1", [{"FlatObsWrapper": {}}], "needs MiniGrid's observations"),
        ("CartPoleNoVel-v1", [], r"Give CartPole-v1, with wrappers: \[MaskVelocityWrapper\]"),
    ],
)
def test_a_wrapper_that_cannot_work_is_refused_with_the_cause(env_id, wrappers, cause):
    with pytest.raises(BadInput, match=cause):
        make(env_id, *wrappers)


@pytest.mark.skipif(bool(importlib.util.find_spec("minigrid")), reason="the minigrid extra is installed")
def test_a_minigrid_id_names_the_extra_that_it_needs():
    with pytest.raises(BadInput, match="minigrid extra"):
        make("MiniGrid-Empty-5x5-v0", {"FlatObsWrapper": {}})


@pytest.mark.skipif(not importlib.util.find_spec("minigrid"), reason="the minigrid extra is not installed")
def test_a_minigrid_task_trains_on_its_view_and_mission(train):
    spec = {"wrappers": ["FlatObsWrapper"]}
    outcome = train("MiniGrid-Empty-Random-5x5-v0", 128, "ppo", spec=spec, n_steps=64, normalize=True)
    assert outcome.ended.state == "finished"
    assert make("MiniGrid-Unlock-v0", {"FlatObsWrapper": {}}).reset(seed=1)[0].shape == (7 * 7 * 3 + 28 * 96,)
