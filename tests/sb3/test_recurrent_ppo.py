"""RecurrentPPO collects and learns what sb3-contrib's does. The default tests share the shapes of one kernel."""

import copy
import io
import logging

import gymnasium
import numpy as np
import pytest
import sb3_contrib
import torch
from gymnasium import spaces
from sb3_contrib.common.recurrent.buffers import RecurrentRolloutBuffer
from sb3_contrib.ppo_recurrent import MlpLstmPolicy
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize
from torch import nn

from tests.sb3.tasks import IMAGE, TWO_FORCES, VECTOR, RandomTask, ResidualExtractor, SmallCnn
from tests.sb3.test_models import AtEachStep, weights_of
from triga import sb3

THREE = spaces.Discrete(3)
MIXED = spaces.Dict(vector=VECTOR, cell=THREE, switches=spaces.MultiBinary(2))
BITS = spaces.MultiBinary(2)
BITS.dtype = np.dtype(np.float32)  # sb3-contrib's own `train` fails on actions of the usual int8.
NO_CRITIC_LSTM = {"enable_critic_lstm": False}
POLICIES = {id(IMAGE): "CnnLstmPolicy", id(MIXED): "MultiInputLstmPolicy"}


def make(library=sb3, policy=None, policy_kwargs=(), observations=VECTOR, actions=TWO_FORCES, **settings):
    """Episodes last 7 steps, so they cross both rollouts and minibatches. The last minibatch is short."""
    env = make_vec_env(lambda: RandomTask(observations, actions), 2, seed=1)
    env.envs[1].unwrapped.steps = 4
    env = VecNormalize(env, norm_obs=observations is VECTOR)
    settings = {"n_steps": 12, "batch_size": 10, "n_epochs": 2, "ent_coef": 0.01, "seed": 2} | settings
    policy_kwargs = {"net_arch": [8], "lstm_hidden_size": 5, "n_lstm_layers": 2} | dict(policy_kwargs)
    policy = policy or POLICIES.get(id(observations), "MlpLstmPolicy")
    return library.RecurrentPPO(policy, env, lambda left: 0.003 * (1 + left), policy_kwargs=policy_kwargs, **settings)


@pytest.fixture
def same_actions(monkeypatch):
    """An action becomes a function of its distribution, so that one seed gives both libraries the same run."""

    def rsample(normal, shape=()):
        noise = (3 * normal.loc + normal.scale).detach().sin()
        return (normal.loc + normal.scale * noise).expand(*shape, *normal.loc.shape)

    monkeypatch.setattr(torch.distributions.Normal, "rsample", rsample)
    monkeypatch.setattr(torch.distributions.Categorical, "sample", lambda self: self.logits.argmax(-1))
    monkeypatch.setattr(torch.distributions.Bernoulli, "sample", lambda self: (self.logits > 0).float())


class History(BaseCallback):
    """Keeps each rollout, and the weights and the logged values after each round."""

    def __init__(self):
        super().__init__()
        self.rollouts, self.weights, self.logged = [], [], []

    def _on_step(self):
        return True

    def _on_rollout_start(self):
        self.weights.append(copy.deepcopy(self.model.policy.state_dict()))
        self.logged.append({key: value for key, value in self.logger.name_to_value.items() if "train/" in key})

    def _on_rollout_end(self):
        arrays = vars(self.model.rollout_buffer).items()
        self.rollouts.append({name: array.copy() for name, array in arrays if np.ndim(array) > 1})

    _on_training_end = _on_rollout_start


def assert_runs_agree(make_model, backend="opencl", callbacks=list):
    ours, theirs = History(), History()
    model = make_model(sb3).learn(96, [ours, *callbacks()])
    make_model(sb3_contrib).learn(96, [theirs, *callbacks()])
    assert model.backend == backend, model.backend_reason
    assert len(ours.rollouts) == len(theirs.rollouts) == 4
    for actual, expected in zip(ours.rollouts, theirs.rollouts, strict=True):
        torch.testing.assert_close(actual, expected, atol=2e-4, rtol=1e-3)
    for actual, expected in zip(ours.weights, theirs.weights, strict=True):
        for name, weights in expected.items():
            assert (actual[name] - weights).norm() <= 2e-3 * (weights - theirs.weights[0][name]).norm() + 1e-6, name
    for actual, expected in zip(ours.logged, theirs.logged, strict=True):
        assert actual == pytest.approx(expected, rel=2e-3, abs=2e-5)


def case(name, is_long=True, **arguments):
    return pytest.param(arguments, id=name, marks=[pytest.mark.long] if is_long else [])


@pytest.mark.parametrize(
    "arguments",
    [
        case("two layers", is_long=False),
        case("target_kl", is_long=False, target_kl=1e-4, n_epochs=6, normalize_advantage=False),
        case(
            "shared, with a Dict",
            policy_kwargs=NO_CRITIC_LSTM | {"shared_lstm": True},
            observations=MIXED,
            actions=spaces.MultiDiscrete([2, 3]),
            clip_range_vf=0.01,
        ),
        case(
            "no critic LSTM, with two extractors",
            policy_kwargs=NO_CRITIC_LSTM
            | {"features_extractor_class": ResidualExtractor, "share_features_extractor": False, "n_lstm_layers": 1},
            actions=THREE,
            batch_size=None,
        ),
        case(
            "images",
            policy_kwargs={"features_extractor_class": SmallCnn, "n_lstm_layers": 1},
            observations=IMAGE,
            actions=BITS,
        ),
        case(
            "gSDE",
            policy_kwargs={"squash_output": True, "n_lstm_layers": 1},
            observations=THREE,
            use_sde=True,
            sde_sample_freq=4,
        ),
    ],
)
def test_the_rollouts_weights_and_logged_values_agree(same_actions, arguments):
    assert_runs_agree(lambda library: make(library, **arguments))


class ScaledAdvantages(RecurrentRolloutBuffer):
    def get(self, batch_size=None):
        for samples in super().get(batch_size):
            yield samples._replace(advantages=samples.advantages * 3)


def test_a_buffer_of_the_users_own_gives_the_minibatches(same_actions):
    def make_model(library):
        model = make(library, normalize_advantage=False)
        model.rollout_buffer.__class__ = ScaledAdvantages
        return model

    assert_runs_agree(make_model)


def test_the_next_action_follows_from_the_states_that_a_callback_writes(same_actions):
    def forget(callback):
        if callback.n_calls % 5 == 0:
            callback.locals["lstm_states"].pi[1].zero_()

    assert_runs_agree(make, callbacks=lambda: [AtEachStep(forget)])


def test_torch_takes_the_states_over_within_a_rollout(same_actions):
    def add_a_hook(callback):
        if callback.n_calls == 15:
            callback.model.policy.lstm_critic.register_forward_hook(lambda *arguments: None)

    assert_runs_agree(make, "torch", lambda: [AtEachStep(add_a_hook)])


def test_callbacks_get_the_same_locals(same_actions):
    def describe(value):
        if isinstance(value, tuple):
            return type(value), tuple(map(describe, value))
        return type(value), getattr(value, "shape", None), getattr(value, "dtype", None)

    def describe_locals(library):
        seen = {}
        make(library).learn(48, AtEachStep(lambda callback: seen.update(callback.locals)))
        return {key: describe(value) for key, value in seen.items() if key not in ("self", "done_")}

    assert describe_locals(sb3).items() >= describe_locals(sb3_contrib).items()


def test_a_saved_model_predicts_with_its_states_and_learns_further(same_actions):
    model, file = make().learn(24), io.BytesIO()
    model.save(file, include=["_last_lstm_states"])  # Earlier versions of sb3-contrib saved these.
    theirs, loaded = (library.RecurrentPPO.load(copy.copy(file), model.env) for library in (sb3_contrib, sb3))
    observations = model.env.reset()
    first, states = model.predict(observations, deterministic=True)
    expected = model.predict(observations, states, deterministic=True)
    assert not np.array_equal(first, expected[0])
    for other in (theirs, loaded):
        torch.testing.assert_close(other.predict(observations, states, deterministic=True), expected)
    loaded.learn(24, reset_num_timesteps=False)
    assert (loaded.backend, loaded.num_timesteps) == ("opencl", 48)
    assert not torch.equal(weights_of(loaded.policy), weights_of(model.policy))


class OwnSequences(MlpLstmPolicy):
    def _process_sequence(self, features, *arguments):
        return MlpLstmPolicy._process_sequence(2 * features, *arguments)


class ValueFromStates(MlpLstmPolicy):
    def predict_values(self, obs, lstm_states, episode_starts):
        return super().predict_values(obs, lstm_states, episode_starts) + lstm_states[0].mean()


class OwnLstm(nn.LSTM):
    pass


def with_own_lstm():
    model = make()
    model.policy.lstm_actor.__class__ = OwnLstm
    return model


@pytest.mark.parametrize(
    ("make_model", "reason"),
    [
        (lambda: make(policy=OwnSequences), "_process_sequence is not sb3-contrib's own"),
        (lambda: make(policy=ValueFromStates), "lstm_states is not available inside a kernel"),
        (lambda: make(policy_kwargs={"lstm_kwargs": {"bias": False}}), "lstm_actor has bias=False"),
        (with_own_lstm, "lstm_actor is of the class OwnLstm"),
    ],
)
def test_what_the_kernel_cannot_do_runs_on_torch_and_is_said_once(make_model, reason, caplog):
    model = make_model()
    before = weights_of(model.policy)
    with caplog.at_level(logging.WARNING, "triga"):
        model.learn(48)
    (message,) = caplog.messages
    assert reason in message
    assert model.backend == "torch"
    assert not torch.equal(weights_of(model.policy), before)


@pytest.mark.long
def test_dropout_applies_in_updates_and_not_while_acting(same_actions):
    def value_losses(rate):
        model = make(policy_kwargs={"lstm_kwargs": {"dropout": rate}})
        model.lr_schedule = lambda left: 0.0
        assert model.learn(24).backend == "opencl"
        return model.logger.name_to_value["train/value_loss"], model.rollout_buffer.values

    (plain_loss, plain_values), (loss, values) = value_losses(0), value_losses(0.5)
    np.testing.assert_allclose(values, plain_values, atol=1e-6)
    assert loss != pytest.approx(plain_loss, rel=1e-4)


class Recall(gymnasium.Env):
    """The last of four actions is rewarded if it is the cue, which only the first observation shows."""

    observation_space, action_space = spaces.Box(-1, 1, (1,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.steps = self.np_random.integers(2), 0
        return np.float32([2 * self.cue - 1]), {}

    def step(self, action):
        self.steps += 1
        is_over = self.steps == 4
        return np.float32([0]), float(is_over and action == self.cue), is_over, False, {}


@pytest.mark.long
def test_two_threads_learn_to_remember_a_cue():
    torch.set_num_threads(2)
    env, policy_kwargs = make_vec_env(Recall, 8), {"lstm_hidden_size": 64}
    settings = {"n_steps": 32, "batch_size": 256, "n_epochs": 4, "policy_kwargs": policy_kwargs, "seed": 0}
    model = sb3.RecurrentPPO("MlpLstmPolicy", env, 3e-3, **settings).learn(4096)
    assert (model.backend, model._kernel.agent.threads) == ("opencl", 2)
    assert evaluate_policy(model, env, 32)[0] == 1
