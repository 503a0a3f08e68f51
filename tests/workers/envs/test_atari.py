"""Atari's preprocessing, compared with Gymnasium's own."""

import cv2
import gymnasium
import numpy as np
import pytest

from triga.core.errors import BadInput
from triga.kernels.transitions import concatenate, transition_dtype
from triga.workers.envs.adapter import EnvAdapter, EnvConfig
from triga.workers.envs.atari import _Downscaler
from triga.workers.envs.vec_env import VecEnvConfig, create_local_vec_env


def test_frames_and_rewards_are_those_of_gymnasiums_own_preprocessing():
    wrapper = {"AtariWrapper": {"noop_max": 0, "terminal_on_life_loss": False}}
    env = EnvAdapter(EnvConfig("BeamRiderNoFrameskip-v4", wrappers=[wrapper])).gym_env
    reference = gymnasium.wrappers.AtariPreprocessing(gymnasium.make("BeamRiderNoFrameskip-v4"), noop_max=0)
    stack, _ = env.reset(seed=1)
    reference.reset(seed=1)
    frames, total = [reference.step(action)[0] for action in (1, 2)][-1:], 0  # the opening that starts a game
    assert not stack[:3].any()
    for action in np.random.default_rng(0).integers(9, size=400):
        (stack, *got), (frame, *expected) = env.step(action)[:4], reference.step(action)[:4]
        frames, total = [*frames[-3:], frame], total + got[0]
        assert got == expected
        np.testing.assert_array_equal(stack[-len(frames) :], frames)
    assert total > 1


def test_a_curve_has_a_whole_games_raw_score_while_the_learner_sees_clipped_rewards_and_lives():
    env = EnvAdapter(EnvConfig("SpaceInvadersNoFrameskip-v4", image_starts=[0]))
    vec_env = create_local_vec_env([env], VecEnvConfig(transition_dtype(0, 1, image_shape=(4, 84, 84)), 0.99, False))
    rng, steps, raw_rewards, step = np.random.default_rng(0), [], [], env._step

    def step_and_record(action):
        result = step(action)
        raw_rewards.append(result[1])
        return result

    env._step = step_and_record
    vec_env.reset([3], 0)
    while not vec_env.episodes:
        vec_env.step(rng.integers(6, size=(1, 1)).astype(np.float32))
        steps.append(vec_env.transitions.copy())
    played = concatenate(steps)
    assert vec_env.episodes[0][:2] == (sum(raw_rewards), len(steps))
    assert max(raw_rewards) > 1 == played["rewards"].max()
    assert played["rewards"].sum() == np.count_nonzero(raw_rewards)
    ends = np.flatnonzero(played["discounts"] == 0)
    assert (len(ends), ends[-1], played["continues"][ends].any()) == (3, len(steps) - 1, False)
    firsts = np.append(played["observations"][ends[:-1] + 1], vec_env.observations.view(np.uint8)).reshape(3, 4, -1)
    assert firsts.any(2).tolist() == [[False, False, False, True]] * 3  # nothing of the life before


def test_a_time_limit_counts_the_agents_steps_and_is_no_termination():
    env = EnvAdapter(EnvConfig("ALE/Pong-v5", {"max_episode_steps": 7}))
    env.reset(0)
    assert [env.step(0)[2:4] for _ in range(7)] == [(False, False)] * 6 + [(False, True)]
    ale = env.gym_env.unwrapped.ale
    before = ale.getEpisodeFrameNumber()
    env.step(0)
    assert ale.getEpisodeFrameNumber() - before == 4  # and not 16, as v5's own skip would make it


@pytest.mark.parametrize(
    ("env", "wrappers", "message"),
    [
        ("CartPole-v1", [{"AtariWrapper": {}}], "needs a game of ale-py"),
        ("PongNoFrameskip-v4", [{"AtariWrapper": {"frame_skip": 0}}], "frame_skip"),
        ("PongNoFrameskip-v4", [{"ClipReward": {"max_reward": 1}}, {"AtariWrapper": {}}], "must be the first"),
    ],
)
def test_a_wrong_use_of_the_wrapper_is_refused(env, wrappers, message):
    with pytest.raises(BadInput, match=message):
        EnvAdapter(EnvConfig(env, wrappers=wrappers))


@pytest.mark.parametrize("side", [84, 42, 64, 105, 160, 168, 252])
def test_downscaling_only_what_changed_gives_the_whole_screens_frame(side):
    rng, screen, downscaler = np.random.default_rng(side), np.zeros((210, 160), np.uint8), _Downscaler(210, 160, side)
    for count in (0, 210, 0, 1, 3, 20, 100):
        screen[rng.choice(210, count, replace=False)] = rng.integers(0, 256, (count, 160))
        whole = cv2.resize(screen, (side, side), interpolation=cv2.INTER_AREA)
        np.testing.assert_array_equal(downscaler.downscale(screen), whole)
