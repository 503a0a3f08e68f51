"""The quicker ways to step, store and sample have the effects of Stable-Baselines3's own."""

import numpy as np
import pytest
import stable_baselines3
import torch
from gymnasium import spaces
from stable_baselines3.common.buffers import ReplayBuffer, RolloutBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv

from tests.sb3.tasks import IMAGE, VECTOR, RandomTask
from tests.sb3.test_models import SMALL, THREE, AtEachStep, make_dqn, weights_of
from triga import sb3
from triga.sb3 import quick_loop, shortcuts

SPACES = [VECTOR, IMAGE, THREE, spaces.MultiDiscrete([2, 3])]


class TaskThatReusesItsInfo(RandomTask):
    def __init__(self, observation_space):
        super().__init__(observation_space, THREE)
        self.history = []

    def step(self, action):
        *results, _ = super().step(action)
        self.history.append(int(action))
        return *results, {"history": self.history} if self.steps % 3 else {}


def arrays_of(buffer):
    return {name: value for name, value in vars(buffer).items() if isinstance(value, np.ndarray | int)}


@pytest.mark.parametrize("space", SPACES)
def test_stepping(space):
    def play(step):
        env = DummyVecEnv([lambda: TaskThatReusesItsInfo(space)] * 2)
        env.seed(0)
        env.reset()
        return [step(env, np.array([count % 3, 1])) for count in range(16)], env.buf_obs, env.buf_rews, env.buf_infos

    np.testing.assert_equal(play(shortcuts.step), play(DummyVecEnv.step))


@pytest.mark.parametrize("space", SPACES)
def test_storing_in_a_replay_buffer(space):
    def fill(cls):
        env = make_vec_env(lambda: RandomTask(space, THREE), 2)
        model = cls("MlpPolicy", env, buffer_size=20, learning_starts=100, policy_kwargs=dict(SMALL), seed=0)

        def take_shortcuts(*_):  # A model would not look for them before it has a kernel.
            model._plain = shortcuts.PlainParts.of(model)
            return model._plain.replay_buffer is model.replay_buffer

        model.learn(48, take_shortcuts)
        assert model.num_timesteps == 48
        return arrays_of(model.replay_buffer), model._last_obs, model._last_original_obs

    np.testing.assert_equal(fill(sb3.DQN), fill(stable_baselines3.DQN))


@pytest.mark.parametrize("space", SPACES)
def test_storing_in_a_rollout_buffer(space):
    ours, theirs = (RolloutBuffer(2, space, THREE, "cpu", n_envs=2) for _ in range(2))
    for count in range(2):
        observations, numbers = np.array([space.sample(), space.sample()]), torch.rand(3, 2)
        step = (observations, np.array([count, 2]), numbers[0].numpy(), [True, False], numbers[1, :, None], numbers[2])
        shortcuts.add_to_rollout(ours, *step)
        theirs.add(*step)
        np.testing.assert_equal(arrays_of(ours), arrays_of(theirs))


@pytest.mark.parametrize("patches_class", [False, True])
def test_a_method_that_the_user_has_replaced_is_called(monkeypatch, patches_class):
    def count_calls(instance, name):
        def counted(*args, **kwargs):
            calls.append(name)
            return original(*args, **kwargs)

        owner = type(instance) if patches_class else instance
        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, counted)

    calls, model = [], make_dqn()
    count_calls(model.env, "step_wait")
    count_calls(model.replay_buffer, "add")
    count_calls(model.replay_buffer, "_get_samples")
    model.learn(20)
    assert [calls.count(name) for name in ("step_wait", "add", "_get_samples")] == [10, 10, 6]


def make_sac(**settings):
    settings = {"batch_size": 8, "learning_starts": 8, "policy_kwargs": dict(SMALL), "seed": 0} | settings
    return sb3.SAC("MlpPolicy", make_vec_env(RandomTask, 2), **settings)


@pytest.mark.parametrize("make", [make_dqn, pytest.param(make_sac, marks=pytest.mark.long)])
@pytest.mark.parametrize(("train_freq", "gradient_steps"), [(1, 1), (3, -1), (2, 0)])
def test_the_quick_loop_has_the_effects_of_the_general_one(monkeypatch, make, train_freq, gradient_steps):
    def train():
        def note(callback):
            model, names = callback.model, ("actions", "buffer_actions", "new_obs", "rewards", "dones")
            counts = [callback.locals[f"num_collected_{name}"] for name in ("steps", "episodes")]
            logged = {key: value for key, value in model.logger.name_to_value.items() if "time" not in key}
            seen.append([counts, logged, dict(model.logger.name_to_excluded), [callback.locals[n] for n in names]])
            if model.num_timesteps == 60:
                model.gamma, model.gradient_steps, model.lr_schedule = 0.5, 2, lambda progress: 0.01 * progress
            if model.num_timesteps == 250:
                model.policy.load_state_dict({key: value / 2 for key, value in model.policy.state_dict().items()})

        seen = []
        model = make(train_freq=train_freq, gradient_steps=gradient_steps).learn(270, AtEachStep(note))
        return seen, weights_of(model.policy).numpy(), arrays_of(model.replay_buffer), model._n_updates

    runs, run = [], quick_loop.run
    monkeypatch.setattr(quick_loop, "run", lambda *arguments: runs.append(1) or run(*arguments))
    quick = train()
    assert runs
    monkeypatch.setattr(quick_loop, "applies_to", lambda model: False)
    np.testing.assert_equal(quick, train())


def make_td3():
    return sb3.TD3("MlpPolicy", make_vec_env(RandomTask, 2), batch_size=8, policy_kwargs=dict(SMALL), seed=0)


@pytest.mark.parametrize("make", [make_dqn, pytest.param(make_td3, marks=pytest.mark.long)])
def test_the_kernel_samples_the_replay_buffer_uniformly(make):
    model = make().learn(20)
    model.replay_buffer = buffer = ReplayBuffer(40, model.observation_space, model.action_space, "cpu", n_envs=2)
    model.learning_starts, model.gamma = 1000, 0.5
    model.learn(30)
    discounts = 0.5 * (1 - buffer.dones * (1 - buffer.timeouts))
    stored = (buffer.observations, buffer.actions, buffer.next_observations, buffer.rewards, discounts)
    transitions = np.hstack([array.reshape(40, -1) for array in stored]).tolist()
    slots = []
    for _ in range(400):
        model.train(1, 8)
        slots += map(transitions.index, np.column_stack(model._kernel.agent.batch[:5]).tolist())
    counts = np.bincount(slots)
    assert model._kernel.agent.can_sample_replay
    assert len(counts) == 30
    assert 65 < counts.min() < counts.max() < 150
