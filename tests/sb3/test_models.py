"""A model behaves as Stable-Baselines3's does, whatever a script or a callback does to it between two steps.

Most of these tests use the shapes of one DQN or one PPO, so that they compile no further kernel.
"""

import copy
import functools
import inspect
import logging
import math
import multiprocessing
import random
import threading

import numpy as np
import pytest
import stable_baselines3
import torch
from gymnasium import spaces
from stable_baselines3.common.buffers import ReplayBuffer, RolloutBuffer
from stable_baselines3.common.callbacks import BaseCallback, EvalCallback, StopTrainingOnRewardThreshold
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.envs import BitFlippingEnv, IdentityEnv, IdentityEnvBox
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.noise import NormalActionNoise
from torch import nn

from tests.sb3.tasks import TWO_FORCES, MaskedTask, RandomTask, ResidualExtractor
from triga import sb3
from triga.sb3.changes import PolicyWatch
from triga.sb3.observations import ObservationLayout

THREE = spaces.Discrete(3)
SMALL = {"net_arch": [8, 8], "activation_fn": nn.Tanh}


def make_dqn(cls=sb3.DQN, policy_kwargs=(), **settings):
    env = make_vec_env(lambda: RandomTask(action_space=THREE), 2)
    settings = {"batch_size": 8, "learning_starts": 8, "train_freq": 1, "buffer_size": 200, "seed": 1} | settings
    return cls("MlpPolicy", env, 0.01, policy_kwargs=SMALL | dict(policy_kwargs), **settings)


def make_ppo(cls=sb3.PPO, extractor=ResidualExtractor, **settings):
    settings = {"n_steps": 12, "batch_size": 8, "n_epochs": 2, "seed": 1} | settings
    policy_kwargs = SMALL | {"features_extractor_class": extractor}
    return cls("MlpPolicy", make_vec_env(RandomTask, 2), 0.01, policy_kwargs=policy_kwargs, **settings)


class AtEachStep(BaseCallback):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def _on_step(self):
        return self.function(self) is not False


def weights_of(module):
    return nn.utils.parameters_to_vector(module.parameters()).detach().clone()


@pytest.mark.parametrize(("make", "name"), [(make_dqn, "DQN"), (make_ppo, "PPO")])
def test_callbacks_get_the_same_locals(make, name):
    def describe_locals(cls):
        seen = {}

        def note(callback):
            for key, value in callback.locals.items():
                seen.setdefault(key, (type(value), getattr(value, "shape", None), getattr(value, "dtype", None)))

        make(cls).learn(48, AtEachStep(note))
        return {key: description for key, description in seen.items() if key not in ("self", "done")}

    assert describe_locals(getattr(sb3, name)).items() >= describe_locals(getattr(stable_baselines3, name)).items()


@pytest.mark.parametrize("make", [make_dqn, make_ppo])
def test_a_seed_repeats_a_run_and_learn_goes_on(make):
    def train(seed):
        model = make(seed=seed).learn(24).learn(24, reset_num_timesteps=False)
        assert (model.backend, model.num_timesteps) == ("opencl", 48)
        return weights_of(model.policy)

    assert torch.equal(train(1), train(1))
    assert not torch.equal(train(1), train(2))


def test_the_kernel_acts_with_the_weights_that_a_callback_writes():
    def prefer_an_action(callback):
        actions.append(callback.locals["actions"].tolist())
        wanted, q_net = len(actions) % 3, callback.model.q_net
        if len(actions) % 2:  # This gives the parameters other memory.
            nn.utils.vector_to_parameters(torch.zeros_like(weights_of(q_net)), q_net.parameters())
        q_net.q_net[-1].bias.data.copy_(1000 * (torch.arange(3) == wanted))

    actions = []
    model = make_dqn(learning_starts=0, exploration_initial_eps=0, exploration_final_eps=0)
    model.learn(20, AtEachStep(prefer_an_action))
    assert actions[1:] == [[step % 3] * 2 for step in range(1, 10)]
    assert model.backend == "opencl"


def test_a_reward_that_a_callback_changes_is_what_the_model_learns():
    def replace_rewards(callback):
        callback.model.replay_buffer.rewards[:] = 5

    model = make_dqn(gamma=0, gradient_steps=4).learn(200, AtEachStep(replace_rewards))
    assert model.q_net(torch.zeros(1, 3)).mean().item() == pytest.approx(5, abs=0.5)


def test_weights_that_are_replaced_unseen_are_noticed_within_250_steps():
    class Meddling(RandomTask):
        def step(self, action):
            if self.steps == 10:
                bias.data = torch.tensor([0.0, 1000.0, 0.0])
            return super().step(action)

    model = make_dqn(exploration_initial_eps=0, exploration_final_eps=0)
    bias = vars(model)["q_net"].q_net[-1].bias  # The model does not see that its network was read.
    model.set_env(make_vec_env(lambda: Meddling(action_space=THREE), 2))
    model.learn(2 * (250 + 120))
    assert (model.replay_buffer.actions == 1).all()


def test_truncated_episodes_are_bootstrapped_and_terminated_ones_are_not():
    def note(callback):
        raw_rewards.append(callback.locals["rewards"].copy())
        if callback.locals["dones"][0]:
            observation, _ = model.policy.obs_to_tensor(callback.locals["infos"][0]["terminal_observation"])
            final_values[len(raw_rewards) - 1] = model.policy.predict_values(observation).item()

    raw_rewards, final_values, model = [], {}, make_ppo(gamma=0.5)
    model.learn(48, AtEachStep(note))
    bonuses = model.rollout_buffer.rewards[:, 0] - np.array(raw_rewards)[12:, 0]
    assert list(final_values) == [6, 13, 20]
    assert bonuses == pytest.approx([0, 0.5 * final_values[13], *[0] * 10], abs=1e-5)


def test_torch_and_the_kernel_can_take_turns_with_one_optimiser():
    model = make_ppo().learn(24)
    twin = copy.deepcopy(model)
    for index, train in enumerate([stable_baselines3.PPO.train, sb3.PPO.train] * 2):
        np.random.seed(index)
        train(model)
        np.random.seed(index)
        stable_baselines3.PPO.train(twin)
    torch.testing.assert_close(model.get_parameters()["policy"], twin.get_parameters()["policy"], atol=1e-4, rtol=0)
    states = [each.policy.optimizer.state_dict()["state"] for each in (model, twin)]
    torch.testing.assert_close(*states, atol=1e-4, rtol=1e-3)
    assert states[0][0]["step"] == 30


def test_settings_that_a_callback_changes_apply_at_once():
    def stop_learning(callback):
        if callback.num_timesteps == 26:
            weights.append(weights_of(model.policy))
            model.lr_schedule = lambda progress_remaining: 0.0
        model.ent_coef = 100

    weights, model = [], make_ppo()
    model.learn(48, AtEachStep(stop_learning))
    assert torch.equal(weights_of(model.policy), weights[0])
    assert model.logger.name_to_value["train/loss"] < -100


@pytest.mark.long
def test_a_layer_that_a_callback_freezes_stays_as_it_is():
    def freeze(callback):
        if callback.num_timesteps == 20:
            frozen.requires_grad_(False)
            weights.extend([weights_of(frozen), weights_of(model.q_net)])

    weights, model = [], make_dqn()
    frozen = model.q_net.q_net[2]
    model.learn(40, AtEachStep(freeze))
    assert torch.equal(weights_of(frozen), weights[0])
    assert not torch.equal(weights_of(model.q_net), weights[1])
    assert model.backend == "opencl"

    frozen.requires_grad_(True)
    model.learn(20)
    assert "more steps on some parameters" in model.backend_reason
    assert not torch.equal(weights_of(frozen), weights[0])


SCALES = {"observations": 1.0}


class ExtractorWithGlobal(ResidualExtractor):
    def forward(self, observations):
        return super().forward(observations * SCALES["observations"])


def assert_values_are_the_policys(callback):
    expected = callback.model.policy.predict_values(callback.locals["obs_tensor"])
    torch.testing.assert_close(callback.locals["values"], expected, atol=1e-5, rtol=1e-4)


@pytest.mark.long
def test_an_attribute_that_changes_at_every_step_ends_on_torch(caplog):
    def anneal(callback):
        assert_values_are_the_policys(callback)
        callback.model.policy.features_extractor.scale *= 0.9

    model = make_ppo().learn(24, AtEachStep(anneal))
    assert "has changed 8 times" in model.backend_reason


@pytest.mark.long
def test_a_global_that_changes_between_two_calls_of_learn_is_followed(monkeypatch):
    model = make_ppo(extractor=ExtractorWithGlobal).learn(24)
    monkeypatch.setitem(SCALES, "observations", -3.0)
    model.learn(24, AtEachStep(assert_values_are_the_policys))
    assert model.backend == "opencl"


class ExtractorWithPythonNoise(ResidualExtractor):
    def forward(self, observations):
        return super().forward(observations + random.random())


class ExtractorThatKeepsItsInput(ResidualExtractor):
    def forward(self, observations):
        self.last_input = observations.detach()
        return super().forward(observations)


class ExtractorWithDecoder(ResidualExtractor):
    def __init__(self, observation_space):
        super().__init__(observation_space)
        self.decoder = nn.Linear(6, 3)


class ShortMinibatches(RolloutBuffer):
    def get(self, batch_size=None):
        return super().get(batch_size - 1)


class DoubledSamples(ReplayBuffer):
    def sample(self, batch_size, env=None):
        return super().sample(2 * batch_size, env)


class OwnTraining(stable_baselines3.PPO):
    def train(self):
        super().train()


def changed(make, change, after_learning=False):
    """Returns a function that makes a model and changes it."""

    def make_and_change():
        model = make().learn(24) if after_learning else make()
        change(model)
        return model

    return make_and_change


def keep_activations(model):
    kept = {}
    model.q_net.q_net[0].register_forward_hook(lambda module, inputs, output: kept.update(output=output.detach()))


def wrap_forward(model):
    forward = model.q_net.q_net.forward
    model.q_net.q_net.forward = lambda features: forward(features)


def decay_weights(model):
    model.policy.optimizer.param_groups[0]["weight_decay"] = 0.1


def hook_a_step(model):
    model.policy.optimizer.register_step_post_hook(lambda *arguments: None)


def hook_an_accumulation(model):
    model.q_net.q_net[0].bias.register_post_accumulate_grad_hook(lambda parameter: None)


def long(*values):
    return pytest.param(*values, marks=pytest.mark.long)


def hook_a_gradient(model):
    model.policy.log_std.register_hook(torch.zeros_like)


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: make_ppo(extractor=ExtractorWithPythonNoise), "random.random()"),
        (lambda: make_dqn(policy_kwargs={"optimizer_class": torch.optim.Adagrad}), "The optimiser is Adagrad"),
        (changed(make_ppo, hook_a_gradient), "hook on its gradient"),
        (changed(make_dqn, hook_a_step, after_learning=True), "hook or a scheduler on its step"),
        (changed(make_dqn, hook_an_accumulation, after_learning=True), "hook on its gradient"),
        (changed(make_dqn, keep_activations), "keeps a result in kept"),
        (changed(make_dqn, lambda model: setattr(model.q_net, "lock", threading.Lock())), "cannot be copied"),
        (lambda: make_ppo(rollout_buffer_class=ShortMinibatches), "a batch of 7 samples"),
        (lambda: make_dqn(replay_buffer_class=DoubledSamples), "a batch of 16 samples"),
        (lambda: make_ppo(type("Mixed", (sb3.PPO, OwnTraining), {})), "OwnTraining.train"),
        long(changed(make_dqn, wrap_forward), "through a closure or a global"),
        long(lambda: make_ppo(extractor=ExtractorThatKeepsItsInput), "features_extractor.last_input"),
        long(
            changed(lambda: make_ppo(extractor=ExtractorWithDecoder), decay_weights), "decoder.weight gets no gradient"
        ),
    ],
)
def test_what_the_kernel_cannot_do_runs_on_torch_and_is_said_once(make, reason, caplog):
    model = make()
    before = weights_of(model.policy)
    with caplog.at_level(logging.WARNING, "triga"):
        model.learn(24).learn(24)
    (message,) = caplog.messages
    assert "on torch" in message
    assert reason in message
    assert model.backend == "torch"
    assert not torch.equal(weights_of(model.policy), before)


def test_a_subclass_that_overrides_predict_decides_the_actions():
    class AlwaysLast(sb3.DQN):
        def predict(self, observation, *args, **kwargs):
            return np.full(len(observation), 2), None

    model = make_dqn(AlwaysLast, learning_starts=0).learn(20)
    assert (model.replay_buffer.actions[:10] == 2).all()
    assert model.backend == "opencl"


def test_a_wrapper_around_predict_is_called():
    calls, model = [], make_dqn(learning_starts=0)
    predict = model.predict
    model.predict = functools.wraps(predict)(lambda *args, **kwargs: calls.append(1) or predict(*args, **kwargs))
    model.learn(20)
    assert len(calls) == 10


def test_a_copy_of_a_copy_still_trains_on_the_kernel():
    model = make_dqn()
    model._compilations = 8
    assert copy.deepcopy(model).learn(20).backend == "opencl"


def test_a_discrete_observation_outside_its_range_raises():
    layout = ObservationLayout(spaces.Dict(cell=spaces.Discrete(3, start=1), switches=spaces.MultiDiscrete([2, 3])))
    rows = np.zeros((1, 3), np.float32)
    layout.write({"cell": np.array([2]), "switches": np.array([[1, 2]])}, rows)
    for cell, switches in ((3, [1, 2]), (2, [2, 2]), (-1, [0, 0])):
        with pytest.raises(ValueError, match="discrete observation"):
            layout.write({"cell": np.array([cell]), "switches": np.array([switches])}, rows)


def test_a_setting_of_the_distribution_is_watched():
    policy = make_ppo().policy.eval()
    policy.action_dist.temperature = 1.0
    watch = PolicyWatch(policy)
    policy(torch.zeros(1, 3))
    assert not watch.has_changed()
    policy.action_dist.temperature = 2.0
    assert watch.has_changed()


class ExtractorWithModel(ResidualExtractor):
    def __init__(self, observation_space):
        super().__init__(observation_space)
        self.model = nn.Identity()

    def forward(self, observations):
        return self.model(super().forward(observations))


def test_an_attribute_is_not_taken_for_the_global_of_its_name(monkeypatch):
    monkeypatch.setitem(globals(), "model", make_ppo(extractor=ExtractorWithModel))
    trained = globals()["model"].learn(24).learn(24)
    assert (trained.backend, trained._compilations) == ("opencl", 1)


def test_weights_that_are_not_finite_raise_as_in_stable_baselines3():
    model = make_ppo().learn(24)
    model.policy.action_net.bias.data.fill_(math.nan)
    with pytest.raises(ValueError, match="invalid values"):
        model.learn(24)


@pytest.mark.parametrize("name", sb3.__all__)
def test_a_class_has_the_signatures_that_it_replaces(name):
    cls = getattr(sb3, name)
    original = next(base for base in cls.__mro__ if base.__name__ == name and not base.__module__.startswith("triga"))
    assert inspect.signature(cls) == inspect.signature(original)
    assert inspect.signature(cls.train).parameters.keys() == inspect.signature(original.train).parameters.keys()


@pytest.mark.long
@pytest.mark.parametrize("name", ["PPO", "SAC"])
def test_state_dependent_noise_lasts_for_its_interval(name):
    def note(callback):
        actions.append(callback.locals["actions"].copy())

    constant = spaces.Box(np.float32([1, 1, 1]), np.float32([1, 1, 1]))
    env = make_vec_env(lambda: RandomTask(constant, TWO_FORCES), 2)
    settings = {"n_steps": 9, "batch_size": 9} if name == "PPO" else {"train_freq": 9, "use_sde_at_warmup": True}
    model = getattr(sb3, name)("MlpPolicy", env, policy_kwargs=dict(SMALL), use_sde=True, sde_sample_freq=3, **settings)
    actions = []
    model.learn(18, AtEachStep(note))
    periods = np.reshape(actions, (3, 3, 4))
    assert (periods == periods[:, :1]).all()
    assert len(np.unique(periods)) == 12
    assert model.backend == "opencl"


@pytest.mark.long
def test_maskable_ppo_needs_masks_unless_it_is_told_not_to_use_them():
    settings = {"n_steps": 12, "batch_size": 8, "policy_kwargs": dict(SMALL)}
    model = sb3.MaskablePPO("MlpPolicy", make_vec_env(lambda: RandomTask(action_space=THREE), 2), **settings)
    with pytest.raises(ValueError, match="action_masks"):
        model.learn(24)
    model.learn(48, use_masking=False)
    assert set(model.rollout_buffer.actions.ravel()) == {0, 1, 2}
    model.set_env(make_vec_env(lambda: MaskedTask(action_space=THREE), 2))
    assert model.learn(48).backend == "opencl"


@pytest.mark.long
def test_hindsight_replay_trains_on_the_kernel():
    env = BitFlippingEnv(n_bits=4, max_steps=4)
    settings = {
        "replay_buffer_class": stable_baselines3.HerReplayBuffer,
        "target_update_interval": 200,
        "train_freq": 1,
    }
    model = sb3.DQN("MultiInputPolicy", env, 1e-3, 10_000, seed=0, **settings).learn(4000)
    assert model.backend == "opencl"
    assert np.mean(model.ep_success_buffer) > 0.8


@pytest.mark.long
def test_an_update_is_shared_by_threads():
    torch.set_num_threads(2)
    env = Monitor(IdentityEnvBox(eps=0.5))
    model = sb3.SAC("MlpPolicy", env, 1e-3, gamma=0, batch_size=100, seed=0).learn(600)
    assert model._kernel.agent.threads == 2
    assert evaluate_policy(model, env, 3)[0] > 95

    def go_on_in_a_fork():
        torch.set_num_threads(1)
        assert model.learn(10, reset_num_timesteps=False).backend == "opencl"

    fork = multiprocessing.get_context("fork").Process(target=go_on_in_a_fork, daemon=True)
    fork.start()
    fork.join(120)
    assert fork.exitcode == 0


@pytest.mark.long
@pytest.mark.parametrize("name", ["PPO", "A2C", "DQN", "SAC", "TD3", "DDPG"])
def test_each_algorithm_learns_until_a_callback_stops_it(name):
    def make_env():
        return Monitor(IdentityEnv(3) if name in ("PPO", "A2C", "DQN") else IdentityEnvBox(-1, 1, eps=0.1))

    noise = {"action_noise": NormalActionNoise(np.zeros(1), np.full(1, 0.2))} if name in ("TD3", "DDPG") else {}
    model = getattr(sb3, name)(
        "MlpPolicy", make_env(), 1e-3, gamma=0.2, policy_kwargs={"net_arch": [32]}, seed=0, **noise
    )
    evaluations = EvalCallback(make_env(), StopTrainingOnRewardThreshold(90), eval_freq=2000, n_eval_episodes=2)
    model.learn(30_000, evaluations)
    assert model.backend == "opencl"
    assert evaluations.best_mean_reward >= 90
    assert model.num_timesteps < 30_000
