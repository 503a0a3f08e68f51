"""Activations, LayerNorm, dropout and the policy's delay in the torch agents."""

from dataclasses import replace
from typing import get_args

import numpy as np
import pytest
import torch
from stable_baselines3.common.torch_layers import create_mlp
from torch import nn

from benchmarks.peers.train import find_class
from tests.kernels import cases
from triga.kernels import acting
from triga.kernels.activations import NUMPY_ACTIVATIONS, Activation
from triga.kernels.algorithms.dqn.agent import DqnAgent
from triga.kernels.networks import MlpShape
from triga.kernels.pytorch.networks import Mlp
from triga.workers.backends.pytorch import create_torch_agent


def with_random_weights(config):
    """Returns an agent whose LayerNorms are far from the identity, and whose units reach every activation's bends."""
    agent = create_torch_agent(config, "cpu")
    for parameter in agent.online.parameters():
        nn.init.normal_(parameter, std=3)
    return agent


@pytest.mark.parametrize("activation", get_args(Activation))
def test_a_network_matches_stable_baselines3s_and_the_numpy_actor(activation):
    config = replace(cases.random_case("dqn", 0).config, activation=activation, layer_norm=True, actor_layers=(9, 7))
    agent, observations = with_random_weights(config), cases.observations(config, np.random.default_rng(0), 50)
    activation_class, norm = find_class(nn.modules.activation, activation), lambda width: nn.LayerNorm(width, 1e-6)
    layers = create_mlp(config.features, config.choices[0], [9, 7], activation_class, post_linear_modules=[norm])
    reference = nn.Sequential(*layers)
    for parameter, own in zip(reference.parameters(), agent.online.actor.parameters(), strict=True):
        parameter.data = own.data
    expected = {"q": reference(torch.tensor(observations)).detach()}
    cases.assert_close({"q": agent.outputs(observations)}, expected)
    cases.assert_close({"q": acting.NumpyActor(config, agent.state()).outputs(observations)}, expected)


@pytest.mark.parametrize("activation", get_args(Activation))
def test_a_numpy_activation_stays_in_float32_and_does_not_overflow(activation):
    x = np.float32([-1e4, -100, -1, 0, 1, 100, 1e4])
    with np.errstate(over="raise", invalid="raise"):
        y = NUMPY_ACTIVATIONS[activation](x.copy())
    assert y.dtype == np.float32
    np.testing.assert_allclose(y, getattr(nn.functional, activation)(torch.tensor(x)), rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_dropout_zeroes_its_share_of_the_units_and_scales_up_the_rest(precision):
    torch.manual_seed(0)
    network, x = Mlp(MlpShape((1, 500, 1), "softsign"), precision), torch.zeros(1000, 1)
    nn.init.ones_(network[0].bias)
    latent = network.with_latent(x, 0.2)[1].detach()
    assert (latent == 0).float().mean() == pytest.approx(0.2, abs=0.002)
    np.testing.assert_allclose(latent[latent != 0], 1.25 / 2.25, rtol=0.01)


@pytest.mark.parametrize(
    ("algorithm", "networks"),
    [("dqn", {"actor"}), ("sac", {"critic0", "critic1"}), ("ddpg", {"critic0"}), ("ppo", {"critic"})],
)
def test_only_the_value_networks_have_layer_norm_and_every_array_has_an_initial_value(algorithm, networks):
    config = replace(cases.random_case(algorithm, 0).config, layer_norm=True)
    state, initial = create_torch_agent(config, "cpu").state(), config.initial_state()
    assert {name.split(".")[1] for name in state if ".norm." in name} == networks
    cases.assert_close(state, initial, tolerance=0)


@pytest.mark.parametrize("algorithm", cases.ALGORITHMS)
def test_dropout_changes_the_loss_and_nothing_else(algorithm):
    config = cases.random_case(algorithm, 2).config
    plain, dropping = (create_torch_agent(replace(config, dropout=rate), "cpu") for rate in (None, 0.3))
    steps, batch = config.capacity // config.envs, cases.batch(config)
    np.testing.assert_array_equal(cases.play(dropping, config, steps), cases.play(plain, config, steps))
    cases.assert_close(dropping.replay_state(), plain.replay_state(), tolerance=0)
    gradients = [agent.gradients(0, batch, 0) for agent in (plain, dropping)]
    changed = {name.split(".")[0] for name in gradients[0] if not torch.equal(gradients[0][name], gradients[1][name])}
    assert changed == ({"critic"} if algorithm in ("ppo", "a2c") else set(config.networks) & set(config.phases[0]))


class Noisy(DqnAgent):
    def choose(self, observations, step):
        return torch.rand(len(observations), 1).numpy()


def test_torchs_draws_resume_exactly_and_never_repeat():
    config = replace(cases.random_case("dqn", 2).config, dropout=0.3, plugin=Noisy)
    batch, observations = cases.batch(config), cases.observations(config, np.random.default_rng(0), 1)

    def train(agent, steps):
        actions = []
        for step in steps:
            actions.append(agent.act(observations, step, 0).item())
            agent.update(batch, 0)
        return actions

    whole, first_part = Noisy(config, "cpu"), Noisy(config, "cpu")
    expected, actions = train(whole, range(6)), train(first_part, range(3))
    resumed = Noisy(config, "cpu")
    resumed.load_state(first_part.state())
    assert actions + train(resumed, range(3, 6)) == expected
    assert len(set(expected)) == 6
    cases.assert_close(resumed.state(), whole.state(), tolerance=0)

    def bias_gradient(updates, first):
        whole.load_state(resumed.state() | {"steps": np.array([updates])})
        return tuple(whole.gradients(0, batch, 0, first)["actor.0.bias"].tolist())

    assert len({bias_gradient(*key) for key in [(6, 0), (6, 0), (7, 0), (6, 32)]}) == 3


def test_sac_delays_its_actor_and_entropy_coefficient_but_not_its_targets():
    config = replace(cases.random_case("sac", 2).config, policy_delay=3)
    agent, batch = create_torch_agent(config, "cpu"), cases.batch(config)
    watched = ("online.critic0.0.bias", "target.critic0.0.bias", "online.actor.0.bias", "online.log_ent_coef")
    for update in range(1, 7):
        before = agent.state()
        agent.update(batch, 0)
        has_moved = [not np.array_equal(agent.state()[name], before[name]) for name in watched]
        assert has_moved == [True, True, update % 3 == 0, update % 3 == 0]
    assert agent.state()["steps"].tolist() == [6, 2]
