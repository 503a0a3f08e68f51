"""Curves and evaluations show the environment's own rewards, while the learner gets the wrapped ones."""

import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers

from tests.environments import Scripted
from triga.core import checkpoints
from triga.workers.plugins import entry_points

pytestmark = pytest.mark.parametrize("backend", ["torch"])
CLIP = {"ClipReward": {"min_reward": -1, "max_reward": 1}}
SKIP = {"FrameSkip": {"skip": 2}}


def tens():
    """Five steps of reward 10."""
    return Scripted(edit=lambda env, values: values.update(reward=10.0))


class Tenth(gymnasium.RewardWrapper):
    """It would divide by more if the rewards that Triga tries it with reached its state."""

    largest = 10

    def reward(self, reward):
        self.largest = max(self.largest, abs(reward))
        return reward / self.largest


class Tiring(gymnasium.RewardWrapper):
    """Before the first step it looks like a plain scaling."""

    def reward(self, reward):
        return reward / 2 - min(1, len(self.unwrapped.actions))


def tiring_function(env):
    return wrappers.TransformReward(env, lambda reward: reward / 2 - min(1, len(env.actions)))


class Bonus(gymnasium.Wrapper):
    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        return observation, reward + 1, *rest


@pytest.mark.parametrize(
    ("registered", "in_spec", "shown", "learnt"),
    [
        (None, [CLIP], 50, [1, 1, 1]),
        (None, [CLIP, SKIP], 50, [2, 2, 1]),
        (None, [SKIP, CLIP], 50, [1, 1, 1]),
        (None, ["Bonus"], 50, [11, 11, 11]),
        (lambda env: wrappers.ClipReward(env, -1, 1), [], 50, [1, 1, 1]),
        (lambda env: wrappers.ClipReward(env, -1, 1), [SKIP], 50, [2, 2, 1]),
        (lambda env: wrappers.TransformReward(env, np.sign), [], 50, [1, 1, 1]),
        (Tenth, [], 50, [1, 1, 1]),
        (wrappers.NormalizeReward, [], 50, [10, 10, 10]),  # the normaliser scales them as they are sampled
        # These define the task.
        (lambda env: wrappers.TransformReward(env, lambda reward: -reward), [], -50, [-10, -10, -10]),
        (lambda env: wrappers.TransformReward(env, lambda reward: reward + 1), [CLIP], 55, [1, 1, 1]),
        (Bonus, [], 55, [11, 11, 11]),
        (Tiring, [], 20, [4, 4, 4]),
        (tiring_function, [], 20, [4, 4, 4]),
    ],
)
def test_returns_are_raw_and_the_learner_gets_the_wrapped_rewards(
    train, register, score, monkeypatch, registered, in_spec, shown, learnt
):
    load = entry_points.load
    monkeypatch.setattr(
        entry_points, "load", lambda kind, name, field: Bonus if name == "Bonus" else load(kind, name, field)
    )
    env = register(lambda: registered(tens()) if registered else tens())
    run = train(env, 15, spec={"wrappers": in_spec})
    assert set(run.curve("rollout/ep_rew_mean").values()) == {shown}
    assert (run.ended.eval_mean, score(run).returns) == (shown, [shown] * 3)
    assert run.checkpoint.arrays["replay.rewards"][:3].tolist() == learnt


@pytest.mark.parametrize(("algorithm", "roles"), [("a2c", "actor actor evaluator"), ("a3c", "")])
def test_they_are_raw_with_other_drivers_too(train, register, algorithm, roles):
    run = train(register(tens), 40, algorithm, n_envs=2, roles=roles, spec={"wrappers": [CLIP]})
    assert {*run.curve("rollout/ep_rew_mean").values(), run.ended.eval_mean} == {50}


def test_an_infinite_reward_is_a_fault_even_if_it_is_clipped(train, scripted):
    env = scripted(edit=lambda env, values: env.time == 3 and values.update(reward=np.inf))
    assert "gave ClipReward a reward that is not finite" in train(env, spec={"wrappers": [CLIP]}).ended.reason


@pytest.mark.parametrize(("later_reward", "best"), [(5.0, (10, 50)), (20.0, (20, 100))])
def test_the_best_policy_of_the_first_release_is_replaced_only_by_a_better_one(train, register, later_reward, best):
    """That release scored it in the wrapped rewards, as 5. A raw return of 25 is worse."""
    reward = [10.0]
    env = register(lambda: Tenth(Scripted(edit=lambda env, values: values.update(reward=reward[0]))))
    folder = train(env, 10).folder
    for path in checkpoints.checkpoints_in(folder):
        checkpoint = checkpoints.load(path)
        checkpoint.metadata["progress"]["best_mean"] = 5.0
        del checkpoint.metadata["progress"]["best_is_raw"]
        checkpoints.save(path, checkpoint)
    reward[0] = later_reward
    train(env, 20, folder=folder)
    metadata = checkpoints.load(folder / checkpoints.BEST).metadata
    assert (metadata["step"], metadata["eval_mean"]) == best
