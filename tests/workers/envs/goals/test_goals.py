"""What HER makes of an environment's goals, and which environments it refuses."""

from typing import ClassVar

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces, wrappers

from tests.goal_envs import Camera, Costly, Line, OneGoalAtATime, register
from triga.core.errors import BadInput
from triga.core.spec import parse_spec
from triga.workers.envs import check
from triga.workers.envs.adapter import EnvAdapter, EnvConfig
from triga.workers.envs.errors import InvalidEnvValue
from triga.workers.envs.goals.infos import read_infos, write_info
from triga.workers.envs.wrappers import FrameSkip


def her_spec(env, spec=(), **settings):
    hyperparameters = {"replay_buffer_class": "HerReplayBuffer", **settings}
    return parse_spec({"env": env, "algorithm": "dqn", "steps": 500, "hyperparameters": hyperparameters, **dict(spec)})


def line_with(base=Line, **attributes):
    return type("Changed", (base,), attributes)


def wrapped(wrap):
    return lambda: wrap(Line())


def raise_error(error):
    def method(*arguments):
        raise error

    return method


class Bonus(gymnasium.Wrapper):
    def __init__(self, env, bonus=1.0):
        super().__init__(env)
        self.bonus = bonus

    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        return observation, reward + self.bonus, *rest


class BonusWithOwnRewards(Bonus):
    def compute_reward(self, achieved, desired, info):
        return self.env.compute_reward(achieved, desired, info) + self.bonus


def scale(env, key):
    return wrappers.TransformObservation(env, lambda value: value | {key: 1 - value[key]}, env.observation_space)


class Overwriting(Line):
    def compute_reward(self, achieved, desired, info):
        achieved -= desired
        return -1.0 * achieved.any(-1)

    def compute_terminated(self, achieved, desired, info):
        desired -= achieved
        return ~desired.any(-1)


class ImageGoals(OneGoalAtATime):
    goal_space = spaces.Box(0, 255, (36, 36, 1), np.uint8)

    def as_goal(self, position):
        return np.full((36, 36, 1), 100 + position, np.uint8)


class Choices(Line):
    goal_space = spaces.MultiDiscrete([11, 3], start=[-5, 4])

    def as_goal(self, position):
        return np.array([position, 5])


class Numbered(Line):
    goal_space = spaces.Discrete(11, start=-5)

    def as_goal(self, position):
        return position

    def compute_reward(self, achieved, desired, info):
        return -1.0 * (achieved != desired)


class FarAway(Line):
    origin = 1e9
    seen: ClassVar[list] = []

    def compute_reward(self, achieved, desired, info):
        self.seen.append(achieved)
        return super().compute_reward(achieved, desired, info)


def open_goals(make, finds_offsets=False):
    env = EnvAdapter(EnvConfig(register(make)))
    if finds_offsets:
        env.find_offsets()
    trial = check.try_goals(env, her_spec(env.id))
    env.reset(seed=0)
    reached = np.array([env.step(action)[0] for action in (1, 1, 0, 0)])  # The positions are 1, 2, 1 and 0.
    goals = trial.goals_of(env)
    achieved = reached[:, goals.achieved_columns]
    return trial, goals, goals.outcomes(achieved, goals.as_desired(achieved[[0, 0, 0, 0]]), None)


@pytest.mark.parametrize(
    ("make", "is_vectorised"),
    [
        (Line, True),
        (OneGoalAtATime, False),
        (line_with(compute_reward=lambda self, a, d, info: -1.0 * (a != d).any(1)), True),
        (line_with(compute_reward=lambda self, a, d, info: -1.0 * (a != d).any(0)), False),
        (line_with(compute_reward=lambda self, a, d, info: -1.0 * (a != d).any() * (a[..., 1] > 0)), False),
        (Overwriting, True),
        (Choices, True),
        (Numbered, True),
        (ImageGoals, False),
        (wrapped(lambda env: scale(env, "action")), True),
        (wrapped(lambda env: wrappers.ClipReward(wrappers.NormalizeReward(env), -10, 10)), True),
        (wrapped(wrappers.RecordEpisodeStatistics), True),
    ],
)
def test_relabelled_rewards_are_right_however_compute_reward_is_written(make, is_vectorised):
    trial, goals, outcomes = open_goals(make)
    assert outcomes.rewards.tolist() == [0, -1, 0, -1]
    assert goals.reward_function.is_vectorised == is_vectorised
    assert not trial.warnings


def test_goals_too_large_for_float32_keep_their_digits():
    _, _, outcomes = open_goals(FarAway, finds_offsets=True)
    assert outcomes.rewards.tolist() == [0, -1, 0, -1]
    assert (FarAway.seen[-1][:, 0] - 1e9).tolist() == [1, 2, 1, 0]


@pytest.mark.parametrize(
    ("make", "terminated"),
    [
        (Line, None),
        (line_with(compute_terminated=raise_error(NotImplementedError())), None),
        (Overwriting, [True, False, True, False]),
        (line_with(compute_terminated=lambda self, a, d, info: bool(np.linalg.norm(a - d) < 0.5)), [1, 0, 1, 0]),
        (line_with(compute_terminated=lambda self, a, d, info: False), [False] * 4),
    ],
)
def test_termination_comes_from_compute_terminated_where_there_is_one(make, terminated):
    np.testing.assert_array_equal(open_goals(make)[2].terminated, terminated)


def test_a_wrapper_with_its_own_compute_reward_gives_the_rewards():
    assert open_goals(wrapped(BonusWithOwnRewards))[2].rewards.tolist() == [1, 0, 1, 0]


@pytest.mark.parametrize(
    ("make", "warning"),
    [
        (wrapped(lambda env: Bonus(env, 0)), "inside Bonus"),
        (line_with(compute_reward=lambda self, a, d, info: info.get("crashed", 0)), "copy_info_dict"),
    ],
)
def test_what_a_trial_cannot_rule_out_gets_a_warning(make, warning):
    [found] = open_goals(make)[0].warnings
    assert warning in found


class Unequal(Line):
    def __init__(self):
        super().__init__()
        self.observation_space["desired_goal"] = spaces.Box(-9, 9, (1, 2))


@pytest.mark.parametrize(
    ("make", "settings", "error"),
    [
        (lambda: gymnasium.make("CartPole-v1"), {}, "replay_buffer_class: HER needs observations that are a Dict"),
        (wrapped(wrappers.FlattenObservation), {}, "A wrapper hides them"),
        (line_with(compute_reward=None), {}, "replay_buffer_class: HER needs the method compute_reward"),
        (Unequal, {}, "must have one form"),
        (ImageGoals, {}, "cnn: .*Give cnn: none"),
        (Costly, {}, "needs each step's info.*copy_info_dict"),
        (line_with(compute_reward=lambda self, a, d, info: info.get("cost", 7)), {}, "needs each step's info"),
        (Costly, {"replay_buffer_kwargs": {"copy_info_dict": True, "max_info_bytes": 16}}, "Raise max_info_bytes"),
        (line_with(compute_reward=raise_error(OSError("no link"))), {}, "env: compute_reward of .* raised OSError"),
        (line_with(compute_reward=lambda self, a, d, info: a - d), {}, "one number for each goal"),
        (line_with(compute_reward=lambda self, a, d, info: np.nan), {}, "not finite"),
        (line_with(compute_terminated=lambda self, a, d, info: None), {}, "compute_terminated .* one number"),
        (wrapped(lambda env: wrappers.TransformReward(env, lambda r: 2 * r)), {}, "TransformReward changes the rew"),
        (
            line_with(action_masks=lambda self: [1, 0], compute_terminated=lambda self, a, d, info: (a == d).all(-1)),
            {"replay_buffer_kwargs": {"goal_selection_strategy": "episode"}},
            "goal_selection_strategy: .*no action mask",
        ),
        (wrapped(Bonus), {}, "Bonus changes the rewards"),
        (wrapped(FrameSkip), {}, "FrameSkip takes several steps"),
        (wrapped(lambda env: scale(env, "achieved_goal")), {}, "TransformObservation changes the goals"),
        (wrapped(lambda env: wrappers.FrameStackObservation(env, 2)), {}, "FrameStackObservation changes the goals"),
    ],
)
def test_a_launch_is_refused_with_the_reason(make, settings, error):
    with pytest.raises(BadInput, match=error):
        check.probe_spec(her_spec(register(make), **settings))


def test_a_launch_takes_a_camera_beside_the_goals_and_needs_room_for_an_episode():
    env = register(Camera)
    assert check.probe_spec(her_spec(env)).env.spaces.image_parts
    with pytest.raises(BadInput, match=r"buffer_size: .*time limit of 50 steps"):
        check.probe_spec(her_spec(env, {"env_kwargs": {"max_episode_steps": 50}}, buffer_size=40))


def test_an_info_is_read_back_with_its_types():
    array = np.arange(6, dtype=np.int16).reshape(2, 3)
    info = {"a": array.T, 3: (1, [np.float32(0.5), None]), "b": {"c": np.True_, "d": "é", "e": -np.inf, "f": b"\xff"}}
    rows = np.full((2, 40), np.nan, np.float32)
    write_info(info | {"final_obs": object()}, rows[0])
    write_info({}, rows[1])
    assert repr(read_infos(rows)) == repr([info, {}])


def test_an_info_that_cannot_be_stored_is_named():
    recursive = {}
    recursive["self"] = (recursive,)
    for info, cause in (
        ({"a": {1}}, "of type set"),
        ({"a": np.array([None])}, "of type ndarray"),
        (recursive, "ecursi"),
    ):
        with pytest.raises(InvalidEnvValue, match=cause):
            write_info(info, np.zeros(64, np.float32))
