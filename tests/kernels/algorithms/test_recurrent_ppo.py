"""Recurrent PPO's torch agent is held to torch.nn and to sb3-contrib, and its kernel to that agent."""

from dataclasses import replace

import numpy as np
import pytest
import sb3_contrib
import torch
from stable_baselines3.common.env_util import make_vec_env

from tests.kernels import cases
from tests.kernels.cases import Case, assert_close, play
from tests.kernels.opencl.test_fused_agent import assert_same_statistics, kernel_for
from tests.marks import long
from triga.core.errors import BadInput
from triga.core.spaces import Spaces
from triga.core.spec import parse_spec
from triga.kernels.algorithms.ppo_lstm.settings import RecurrentPpoConfig, RecurrentPpoSettings
from triga.kernels.interfaces import SequenceMinibatch
from triga.kernels.networks import RnnShape
from triga.kernels.pytorch.networks import to_tensors
from triga.kernels.pytorch.recurrent import Rnn
from triga.kernels.replay.rollout import RolloutBuffer
from triga.workers.backends.pytorch import create_torch_agent
from triga.workers.backends.selection import BACKENDS

PROGRESS = 0.5
CARTPOLE = Spaces(observations="", features=4, actions="", action_kind="Discrete", choices=(2,))


@pytest.mark.parametrize("seed", range(12))
def test_the_network_equals_torchs_on_each_sequence_alone(seed):
    rng = np.random.default_rng(seed)
    shape = RnnShape(("lstm", "gru")[seed % 2], *(int(rng.integers(1, limit)) for limit in (6, 9, 4)))
    network, weights = Rnn(shape), to_tensors(shape.initial_weights(seed, 0))
    reference = getattr(torch.nn, shape.cell.upper())(shape.inputs, shape.width, shape.layers)
    network.load_state_dict(weights)
    reference.load_state_dict(weights)
    lengths = rng.integers(1, 8, rng.integers(1, 6))
    firsts = np.cumsum(lengths) - lengths
    x = torch.tensor(rng.standard_normal((lengths.sum(), shape.inputs), np.float32))
    starts, states = torch.zeros(len(x)), torch.full((len(x), shape.state_size), torch.nan)
    starts[firsts], states[firsts] = 1, torch.tensor(rng.standard_normal((len(firsts), shape.state_size), np.float32))

    outputs = network(x, states, starts).split(lengths.tolist())
    for sequence, output, state in zip(x.split(lengths.tolist()), outputs, states[firsts], strict=True):
        parts = state.reshape(shape.layers, -1, shape.width).unbind(1)
        torch.testing.assert_close(output, reference(sequence, parts if shape.cell == "lstm" else parts[0])[0])
        for inputs, expected in zip(sequence, output, strict=True):
            stepped, next_parts = network.step(inputs[None], state[None])
            torch.testing.assert_close(stepped[0], expected)
            state = torch.cat(next_parts, 1)[0]


SB3_NAMES = {
    "lstm_actor": "actor_rnn", "lstm_critic": "critic_rnn", "critic": "critic_projection.0", "action_net": "actor.1",
    "value_net": "critic.1", "mlp_extractor.policy_net.0": "actor.0", "mlp_extractor.value_net.0": "critic.0",
}  # fmt: skip


def weights_of(model):
    parts = ((*name.rsplit(".", 1), tensor) for name, tensor in model.policy.state_dict().items())
    return {f"online.{SB3_NAMES[module]}.{name}": tensor.numpy().copy() for module, name, tensor in parts}


@pytest.mark.parametrize(
    "options", [{"n_lstm_layers": 2}, {"enable_critic_lstm": False}, {"enable_critic_lstm": False, "shared_lstm": True}]
)
def test_a_round_of_updates_ends_with_the_weights_of_sb3_contrib(options, monkeypatch):
    """The agent takes the peer's steps, among which are terminations and truncations, and its order of minibatches."""
    arguments = {"n_steps": 30, "batch_size": 40, "n_epochs": 2, "learning_rate": 1e-3, "ent_coef": 0.01}
    arguments["policy_kwargs"] = {"lstm_hidden_size": 6, "net_arch": [5], **options}
    envs = make_vec_env("CartPole-v1", 3, seed=1, env_kwargs={"max_episode_steps": 20})
    model = sb3_contrib.RecurrentPPO("MlpLstmPolicy", envs, seed=1, **arguments)
    config = RecurrentPpoSettings(n_envs=3, **arguments).config(CARTPOLE, 90, seed=1)
    agent, initial = create_torch_agent(config, "cpu"), weights_of(model)
    agent.load_state(agent.state() | initial)
    endings = set()

    def take_the_same_step(variables, _):
        agent.act(model._last_obs, 0, 0)
        step = np.zeros(3, config.transition_dtype)
        step["observations"], step["actions"][:, 0], step["rewards"] = model._last_obs, variables["actions"], 1
        for transition, observation, info in zip(step, variables["new_obs"], variables["infos"], strict=True):
            transition["next_observations"] = info.get("terminal_observation", observation)
            transition["continues"] = "terminal_observation" not in info
            transition["discounts"] = 0.99 if transition["continues"] or info["TimeLimit.truncated"] else 0
            endings.add((bool(transition["continues"]), bool(transition["discounts"])))
        agent.insert(step)
        return True

    firsts = (agent.rollout._epoch_order(counter)[0] for counter in (2, 3))
    model._setup_learn(90)
    monkeypatch.setattr(np.random, "randint", lambda _: (first := next(firsts)) % 3 * 30 + first // 3)
    model.learn(90, take_the_same_step, reset_num_timesteps=False)
    agent.learn(6, PROGRESS)
    assert len(endings) == 3
    changes = {name: agent.state()[name] - weights for name, weights in initial.items()}
    assert_close(changes, {name: weights - initial[name] for name, weights in weights_of(model).items()}, 2e-3)


@pytest.mark.parametrize("number", range(4))
def test_an_epoch_has_each_step_once_and_no_sequence_crosses_an_episode(number):
    config = cases.recurrent_case(number).config
    rollout, steps = RolloutBuffer(config), cases.transitions(config, config.capacity // config.envs).ravel()
    steps["states"] = np.arange(config.capacity)[:, None]
    rollout.insert(steps)
    batches = [rollout.next_minibatch() for _ in range(config.minibatches)]
    assert sorted(np.concatenate([batch.states[:, 0] for batch in batches])) == list(range(config.capacity))
    for batch in batches:
        slots = batch.states[:, 0].astype(int)
        follows = (np.diff(slots) == config.envs) & (steps["continues"][slots[:-1]] > 0)
        np.testing.assert_array_equal(batch.starts, [1, *~follows])


CASES = [
    cases.recurrent_case(2),
    *(long(cases.recurrent_case(number)) for number in (0, 1, 3, 4, 5)),
    long(cases.recurrent_case(1)._replace(device="wide")),
    long(Case("ppo_lstm", "avx2", replace(cases.recurrent_case(0).config, hidden_size=64, critic_memory="own"))),
]


@pytest.fixture(params=CASES, ids=str)
def pair(request, cpu):
    return request.param.config, kernel_for(request.param, cpu), create_torch_agent(request.param.config, "cpu")


def test_gradients_match_torch_whatever_the_lengths_of_the_sequences(pair):
    config, kernel, reference = pair
    rng, size = np.random.default_rng(1), config.batch_size
    for share_of_starts in (0, 0.05, 0.4, 1):
        starts = (rng.random(size) < share_of_starts) | (np.arange(size) == 0)
        states = np.where(starts[:, None], rng.uniform(-1, 1, (size, config.state_size)), np.nan).astype(np.float32)
        batch = SequenceMinibatch(*cases.batch(config), states, starts.astype(np.float32))
        with torch.no_grad():
            current = reference.judge_batch(SequenceMinibatch(*map(torch.tensor, batch))).log_probabilities.numpy()
        batch = batch._replace(log_probabilities=current + 0.3 * batch.log_probabilities)
        # Under gSDE these random actions have log probabilities near -600, whose rounding shows in the ratios.
        tolerance = 3e-4 if config.sde else 3e-5
        assert_close(kernel.gradients(0, batch, PROGRESS), reference.gradients(0, batch, PROGRESS), tolerance)
    assert_same_statistics(kernel, reference)


def test_whole_rounds_match_torch_and_each_episode_starts_from_zeros(pair):
    config, kernel, reference = pair
    steps = config.capacity // config.envs
    for _ in range(2):
        np.testing.assert_allclose(play(kernel, config, steps), play(reference, config, steps), atol=2e-4)
        for agent in (kernel, reference):
            agent.learn(config.epochs * config.minibatches, PROGRESS)
        stored = kernel.replay_state()
        assert_close(stored, reference.replay_state(), tolerance=2e-4)
        assert_close(kernel.state(), reference.state(), tolerance=1e-3)
        assert_same_statistics(kernel, reference)
        carried = stored["replay.next_states"] * stored["replay.continues"][:, None]
        assert stored["replay.next_states"].all()
        np.testing.assert_array_equal(np.vstack((stored["replay.states"][config.envs :], kernel.states)), carried)


@pytest.mark.long
def test_whole_rounds_on_images_match_torch(cpu):
    recurrent = {"cell": "lstm", "critic_memory": "own", "hidden_size": 7, "recurrent_layers": 1}
    config = RecurrentPpoConfig(**vars(cases.image_config("ppo")) | recurrent)
    agents = [BACKENDS[name].create_agent(config, cpu.addresses[name]) for name in ("opencl", "torch")]
    for _ in range(2):
        np.testing.assert_allclose(
            *(play(agent, config, config.capacity // config.envs) for agent in agents), atol=2e-4
        )
        for agent in agents:
            agent.learn(config.epochs * config.minibatches, PROGRESS)
        assert_close(*(agent.replay_state() for agent in agents), tolerance=2e-4)
        assert_close(*(agent.state() for agent in agents), tolerance=1e-3)
    agents[0].load_replay_state(agents[1].replay_state())
    np.testing.assert_array_equal(agents[0].rollout.transitions["states"], agents[1].rollout.transitions["states"])


@pytest.mark.parametrize(
    ("changes", "field", "message"),
    [
        ({"hyperparameters": {"shared_lstm": True}}, "hyperparameters.shared_lstm", "enable_critic_lstm: false"),
        ({"hyperparameters": {"rnn_type": "rnn"}}, "hyperparameters.rnn_type", "gru"),
        (
            {"hyperparameters": {"lstm_kwargs": {"bias": False}}},
            "hyperparameters.lstm_kwargs.bias",
            "keys here are dropout",
        ),
        ({"placement": {"learner": {"count": 2}}}, "placement.learner", "sequence"),
    ],
)
def test_what_cannot_work_is_refused_with_the_reason(changes, field, message):
    with pytest.raises(BadInput) as refusal:
        parse_spec({"env": "CartPole-v1", "algorithm": "ppo_lstm", "steps": 1000, **changes})
    (problem,) = refusal.value.problems
    assert problem.field == field
    assert message in problem.message
