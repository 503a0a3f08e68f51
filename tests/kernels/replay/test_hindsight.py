"""HER's replay, on transitions whose goals say which episode and step they come from."""

from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest

from triga.core.errors import BadInput
from triga.kernels.config import HindsightConfig, OffPolicyConfig
from triga.kernels.replay.hindsight import GoalOutcomes
from triga.kernels.replay.hindsight_agent import HindsightAgent
from triga.kernels.schedules import Schedule
from triga.workers.training.coordinator.learner import DistributedLearner

ACHIEVED, DESIRED = slice(0, 2), slice(2, 4)  # A goal is an episode's number and a step.
ORIGINAL = -1


class NumberedGoals:
    achieved_columns, desired_columns = ACHIEVED, DESIRED

    def __init__(self, can_terminate):
        self.can_terminate = can_terminate

    def as_desired(self, achieved):
        return achieved

    def outcomes(self, achieved, desired, infos):
        terminated = self.terminations(achieved, desired, infos) if self.can_terminate else None
        return GoalOutcomes(desired[:, 1] - achieved[:, 1], terminated)

    def terminations(self, achieved, desired, infos):
        return (achieved == desired).all(1)


class Run:
    """Feeds a HindsightAgent, and stands for its learner."""

    updates_at_once = updates = 1

    def __init__(self, strategy="future", envs=1, capacity=100, batch=50, goals=4, can_terminate=False, gamma=0.5):
        self.config = OffPolicyConfig(
            seed=3, features=4, dimensions=1, envs=envs, capacity=capacity, batch_size=batch, gamma=gamma, tau=1,
            learning_rate=Schedule.constant(1), hindsight=HindsightConfig(goals, strategy, 0),
        )  # fmt: skip
        self.warnings, self.batches = [], []
        self.agent = HindsightAgent(self.config, self, NumberedGoals(can_terminate), self.warnings.append)
        self.places = [[env, 0] for env in range(envs)]
        self.finished = {}  # the length of each episode, in the order in which they ended

    def insert(self, transitions):
        pass

    def learn_from_uniform(self, transitions, progress):
        self.batches.append(transitions)

    def step(self, *ends, discount=0.5, goal=(ORIGINAL, ORIGINAL)):
        transitions = np.zeros(len(ends), self.config.transition_dtype)
        for transition, place, has_ended in zip(transitions, self.places, ends, strict=True):
            transition["observations"] = *place, *goal
            place[1] += 1
            transition["next_observations"] = *place, *goal
            transition["rewards"], transition["discounts"], transition["continues"] = 77, discount, not has_ended
            if has_ended:
                self.finished[place[0]] = place[1]
                place[:] = place[0] + len(ends), 0
        self.agent.insert(transitions)

    def sample(self, updates):
        self.batches.clear()
        self.agent.learn(updates, 0)
        return np.concatenate(self.batches).reshape(updates, -1)

    def whole_episodes(self):
        """The newest episodes that fit."""
        newest_first = list(self.finished.items())[::-1]
        fitting = np.cumsum([length for _, length in newest_first]) <= self.config.capacity
        return dict(episode for episode, fits in zip(newest_first, fitting, strict=True) if fits)


def require_samples_of(batches, episodes, strategy, relabelled):
    before, after = batches["observations"].astype(int), batches["next_observations"].astype(int)
    steps = {(episode, step + 1) for episode, length in episodes.items() for step in range(length)}
    assert set(map(tuple, after[..., ACHIEVED].reshape(-1, 2).tolist())) == steps
    np.testing.assert_array_equal(before[..., DESIRED], after[..., DESIRED])
    assert (after[:, relabelled:, DESIRED] == ORIGINAL).all()
    assert (batches["rewards"][:, relabelled:] == 77).all()
    episode, step, goal_episode, goal_step = after[:, :relabelled].reshape(-1, 4).T
    length = np.array([episodes[number] for number in episode.tolist()])
    first = {"future": step, "final": length, "episode": 1}[strategy]
    assert ((goal_episode == episode) & (first <= goal_step) & (goal_step <= length)).all()
    np.testing.assert_array_equal(batches["rewards"][:, :relabelled].ravel(), goal_step - step)


@pytest.mark.parametrize("strategy", ["future", "final", "episode"])
@pytest.mark.parametrize("seed", range(6))
def test_samples_come_from_whole_stored_episodes_with_goals_of_their_own_before_and_after_a_resume(strategy, seed):
    rng = np.random.default_rng(seed)
    envs = int(rng.integers(1, 4))
    sizes = {"strategy": strategy, "envs": envs, "capacity": envs * int(rng.integers(9, 14))}
    run = Run(**sizes)
    for _ in range(80):
        run.step(*(rng.random() < 0.3 or place[1] == 7 for place in run.places))
        if run.finished and rng.random() < 0.2:
            require_samples_of(run.sample(16), run.whole_episodes(), strategy, relabelled=40)

    resumed = Run(**sizes)
    resumed.agent.load_replay_state(run.agent.replay_state())
    resumed.finished = run.finished | {episode: steps for episode, steps in run.places if steps}
    resumed.places = [[episode + 1000 * envs, 0] for episode, _ in run.places]
    for _ in range(4):
        require_samples_of(resumed.sample(16), resumed.whole_episodes(), strategy, relabelled=40)
        resumed.step(*[False] * envs)
        resumed.step(*[True] * envs)


@pytest.mark.parametrize(
    ("strategy", "shares"), [("future", [0, 1 / 3, 1 / 3, 1 / 3]), ("episode", [0.25] * 4), ("final", [0, 0, 0, 1])]
)
def test_the_second_of_four_steps_gets_each_allowed_goal_equally_often(strategy, shares):
    run = Run(strategy)
    for has_ended in (False, False, False, True):
        run.step(has_ended)
    _, step, _, goal_step = run.sample(400)["next_observations"][:, :40].reshape(-1, 4).astype(int).T
    np.testing.assert_allclose(
        np.bincount(goal_step[step == 2], minlength=5)[1:] / (step == 2).sum(), shares, atol=0.03
    )


@pytest.mark.parametrize(
    ("goals", "batch", "relabelled"), [(4, 32, 25), (1, 7, 3), (0, 8, 0), (4, 1, 0), (8, 256, 227)]
)
def test_the_relabelled_share_is_stable_baselines3s(goals, batch, relabelled):
    run = Run(goals=goals, batch=batch)
    run.step(True)
    assert ((run.sample(3)["rewards"] != 77).sum(1) == relabelled).all()


def test_updates_get_the_same_batches_alone_or_together():
    together, alone = Run(batch=1000), Run(batch=1000)
    for run in (together, alone):
        for step in range(20):
            run.step(step % 5 == 4)
    batches = together.sample(11)
    assert batches.tobytes() == b"".join(alone.sample(1).tobytes() for _ in range(11))
    assert len({batch.tobytes() for batch in batches}) == 11


@pytest.mark.parametrize(
    ("can_terminate", "original_goal", "discounts"),
    [
        (False, (0, 2), {(1, 1): 0.5, (1, 2): 0.5, (2, 1): 0, (2, 2): 0}),
        (True, (0, 2), {(1, 1): 0, (1, 2): 0.5, (2, 1): 0.5, (2, 2): 0}),
        (True, (9, 9), {(1, 1): 0, (1, 2): 0.5, (2, 1): 0, (2, 2): 0}),  # It crashed, and did not reach its goal.
    ],
)
def test_a_relabelled_step_terminates_as_the_environment_says_for_its_new_goal(can_terminate, original_goal, discounts):
    run = Run("episode", can_terminate=can_terminate)
    run.step(False, goal=original_goal)
    run.step(True, discount=0, goal=original_goal)
    samples = run.sample(2)[:, :40].ravel()
    found = {(*sample["next_observations"][[1, 3]].tolist(), float(sample["discounts"])) for sample in samples}
    assert found == {(*steps, discount) for steps, discount in discounts.items()}


def test_no_update_is_made_before_an_episode_ends_and_an_open_one_resumes_with_the_new_gamma():
    run, resumed = Run(), Run(gamma=0.25)
    run.step(False)
    run.agent.learn(1, 0)
    assert not run.batches
    assert "learning_starts" in run.warnings[0]
    resumed.agent.load_replay_state(run.agent.replay_state())
    assert (resumed.sample(1)["discounts"] == 0.25).all()


def test_a_learner_that_is_rebuilt_for_other_threads_keeps_the_replay():
    run, rebuilt = Run(), Mock(updates=0)
    run.state = lambda: {"weights": 1}
    run.step(True)
    learner = DistributedLearner(run.config, run.agent, None, None)
    learner.replace_agent(rebuilt)
    learner.learn(1, 0)
    rebuilt.load_state.assert_called_once_with({"weights": 1})
    require_samples_of(rebuilt.learn_from_uniform.call_args.args[0][None], {0: 1}, "future", relabelled=40)


def test_an_episode_may_fill_the_replay_but_not_exceed_it():
    run = Run(capacity=3)
    for has_ended in (True, False, False, True, False, False, False):
        run.step(has_ended)
    require_samples_of(run.sample(4), {1: 3}, "future", relabelled=40)
    with pytest.raises(BadInput, match=r"buffer_size.*3 transitions"):
        run.step(False)


def test_infos_are_a_field_only_when_they_are_copied():
    config = Run().config
    with_infos = replace(config, hindsight=config.hindsight._replace(info_words=8))
    assert with_infos.replay_bytes - config.replay_bytes == 32 * config.capacity
