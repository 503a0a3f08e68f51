"""A recurrent policy carries its state, in `predict` and in evaluation."""

import subprocess
import sys

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

from tests.interop.exports import VECTOR, RandomPolicy
from tests.marks import long
from triga.core import checkpoints
from triga.kernels import acting
from triga.workers.envs.adapter import EnvAdapter, EnvConfig
from triga.workers.plugins import entry_points
from triga.workers.policies.evaluation import evaluate
from triga.workers.policies.loading import from_checkpoint
from triga.workers.policies.sampling import load_torch_agent

TORQUES = spaces.Box(-9, 9, (2,))
BATCH = np.random.default_rng(0).uniform(-3, 3, (3, 4)).astype(np.float32)


def make_policy(observations=VECTOR, actions=TORQUES, **settings):
    return RandomPolicy("ppo_lstm", observations, actions, **{"lstm_hidden_size": 6, "net_arch": [5]} | settings)


@pytest.mark.parametrize("rnn_type", ["lstm", "gru"])
@pytest.mark.parametrize(
    ("observations", "actions", "settings"),
    [
        (VECTOR, TORQUES, {"n_lstm_layers": 3, "use_sde": True, "normalize": True, "lstm_kwargs": {"dropout": 0.5}}),
        (VECTOR, spaces.MultiDiscrete([3, 4]), {"described": {"masks": "action_masks()"}}),
        (VECTOR, TORQUES, {"features_extractor": "own", "enable_critic_lstm": False, "shared_lstm": True}),
        long(spaces.Box(0, 255, (20, 20, 1), np.uint8), TORQUES, {"cnn": "small"}),
    ],
)
def test_predict_follows_the_agent_that_trains(monkeypatch, rnn_type, observations, actions, settings):
    monkeypatch.setattr(entry_points, "load", lambda *_: lambda space: nn.Sequential(nn.Linear(4, 7), nn.Dropout()))
    made = make_policy(observations, actions, rnn_type=rnn_type, **settings)
    policy, config, agent = from_checkpoint(made.file), made.config, load_torch_agent(made.config, made.file.arrays)
    states, state, sampled_state = torch.zeros(1, config.state_size), None, None
    for observation, mask in made.samples(12):
        vector = policy._normaliser.normalise_observations(policy._flatten(observation, mask)[None])
        with torch.no_grad():
            inputs, states = agent.step(torch.tensor(vector), states)
            expected = acting.greedy(config, agent.online.actor(inputs.actor).numpy(), vector)[0]
        action, state = policy.predict(observation, mask, state=state)
        sampled, sampled_state = policy.predict(observation, mask, state=sampled_state, deterministic=False, rng=0)
        np.testing.assert_allclose(action, expected, atol=1e-5)
        np.testing.assert_allclose(sampled_state, state, atol=1e-5)
        assert mask is None or mask[sampled + np.array([0, 3])].all()


def test_sampled_actions_centre_on_the_deterministic_one_of_their_state():
    policy = from_checkpoint(make_policy(log_std_init=-2).file)
    _, state = policy.predict(np.tile(BATCH[0], (2000, 1)), state=None)
    observations = np.tile(BATCH[1], (2000, 1))
    sampled, _ = policy.predict(observations, state=state, deterministic=False, rng=0)
    with_memory, without = (policy.predict(observations, state=given)[0][0] for given in (state, None))
    assert np.abs(sampled.mean(0) - with_memory).max() < 0.01 < 0.03 < np.abs(without - with_memory).max()
    np.testing.assert_allclose(sampled.std(0), np.exp(-2), rtol=0.2)


@pytest.mark.parametrize(("rnn_type", "parts"), [("lstm", 2), ("gru", 1)])
def test_each_row_of_a_batch_has_its_own_episodes(rnn_type, parts):
    policy, generator = make_policy(rnn_type=rnn_type, n_lstm_layers=2).loaded, np.random.default_rng(1)
    state, alone = None, [None] * 3
    for step in range(20):
        observations, starts = generator.uniform(-3, 3, (3, 4)), (generator.random(3) < 0.3) | (step == 0)
        given, copy = state, np.copy(state)
        actions, state = policy.predict(observations, state=given, episode_start=starts)
        np.testing.assert_array_equal(given, copy)
        for row, start in enumerate(starts):
            action, alone[row] = policy.predict(observations[row], state=None if start else alone[row])
            np.testing.assert_allclose(actions[row], action, atol=1e-5)
    assert [part.shape for part in state] == [(2, 3, 6)] * parts
    actions, state = policy.predict(BATCH[:0], state=None)
    assert (actions.shape, state[0].shape) == ((0, 2), (2, 0, 6))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "recurrent, so predict needs its state"),
        ({"episode_start": True}, "recurrent, so predict needs its state"),
        ({"state": None, "episode_start": [True, False, True]}, "an episode is under way"),
        ({"state": np.zeros((2, 1, 1, 6))}, r"shape \(2, 1, 1, 6\).*\(2, 1, 3, 6\)"),
        ({"state": np.full((2, 1, 3, 6), np.nan)}, "not finite"),
        ({"state": "start"}, "state must be None or what predict returned"),
        ({"state": None, "episode_start": [True, True]}, "episode_start must be"),
        ({"state": None, "episode_start": "yes"}, "episode_start must be"),
        ({"state": None, "episode_start": [1, [1], 1]}, "episode_start must be"),
    ],
)
def test_a_missing_or_unfit_state_is_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        make_policy().loaded.predict(BATCH, **arguments)


def test_the_same_loop_plays_a_policy_without_memory():
    policy = RandomPolicy("ppo", VECTOR, TORQUES).loaded
    actions, state = policy.predict(BATCH, state=None, episode_start=False)
    assert (state, policy.is_recurrent, actions.tolist()) == (None, False, policy.predict(BATCH).tolist())
    with pytest.raises(ValueError, match="no memory"):
        policy.predict(BATCH, state=(np.zeros((1, 3, 6)),))
    with pytest.raises(ValueError, match="only with state"):
        policy.predict(BATCH, episode_start=True)


class Constant(gymnasium.Env):
    """Its observation never changes, so only memory tells its six steps apart."""

    observation_space, action_space = VECTOR, TORQUES

    def __init__(self):
        self.actions = []

    def reset(self, *, seed=None, options=None):
        return BATCH[0], {}

    def step(self, action):
        self.actions.append(tuple(action))
        self.has_lost_life = len(self.actions) % 6 == 2
        return BATCH[0], 0.0, False, len(self.actions) % 6 == 0, {}


gymnasium.register("ConstantObservation-v0", Constant)


@pytest.mark.parametrize(("has_lives", "ages"), [(False, [0, 1, 2, 3, 4, 5]), (True, [0, 1, 0, 1, 2, 3])])
def test_evaluation_resets_the_state_where_training_does(has_lives, ages):
    made, env = make_policy(), EnvAdapter(EnvConfig("ConstantObservation-v0"))
    if has_lives:
        env.atari = env.gym_env.unwrapped
    state, by_age = None, []
    for _ in range(6):
        action, state = made.loaded.predict(BATCH[0], state=state)
        by_age.append(tuple(action))
    evaluate(made.config, made.file.arrays, env, episodes=2, step=0)
    assert len(set(by_age)) == 6
    assert env.gym_env.unwrapped.actions == [by_age[age] for age in ages] * 2


def test_playing_loads_no_torch(tmp_path):
    checkpoints.save(tmp_path / "policy.safetensors", make_policy().file)
    code = "import sys, triga; triga.load(sys.argv[1]).predict([0.0] * 4, state=None); print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code, tmp_path / "policy.safetensors"]) == b"False\n"
