"""Random draws in a compiled loss and in compiled acting."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
import torch
from gymnasium import spaces
from scipy import stats
from torch.distributions import Categorical, Normal
from torch.nn import functional

from tests.kernels import cases
from tests.kernels.compiler import agents
from tests.kernels.compiler.changing_agents import Small, SmallSettings

PROBABILITIES = (0.2, 0.0, 0.5, 0.3)
DROPOUT = 0.25
KINDS = ("normal", "second_normal", "uniform", "categorical", "dropout", "shared")
BATCH_SIZE, UPDATES = 150, 20
SIGNIFICANCE = 1e-4


class Drawing(Small):
    """Returns one kind of draw as its TD errors. The rewards select the kind, so that one kernel serves every test."""

    def choose(self, observations, step):
        logits = torch.tensor(PROBABILITIES).log().expand(len(observations), -1)
        return Categorical(logits=logits).sample()[:, None].float().numpy()

    def loss(self, phase, batch, progress):
        ones = torch.ones_like(batch.rewards)
        normals = Normal(2 * ones[:, None].expand(-1, 2), 3).rsample()
        draws = [
            *normals.unbind(1),
            torch.rand_like(ones),
            Categorical(ones[:, None] * torch.tensor(PROBABILITIES)).sample().float(),
            functional.dropout(ones, DROPOUT),
            ones * torch.randn(()),
        ]
        self.errors = torch.stack(draws, 1).gather(1, batch.rewards.long()[:, None]).squeeze(1)
        return super().loss(phase, batch, progress)


SETTINGS = SmallSettings(agent_class=Drawing, batch_size=BATCH_SIZE, buffer_size=BATCH_SIZE)


def drawing_kernel(device, cpu, seed=1):
    config = replace(agents.config_for(SETTINGS, spaces.Discrete(4), seed=seed), external_batches=True)
    return config, agents.kernel_on(device, config, cpu)


def draws_of(config, kernel):
    """Returns [updates, samples] for each kind. All kinds come from the same updates."""
    initial_state, draws = kernel.state(), {}
    for number, kind in enumerate(KINDS):
        kernel.load_state(initial_state)
        draws[kind] = np.array([agents.errors_of_an_update(kernel, config, rewards=number) for _ in range(UPDATES)])
    return draws


@pytest.fixture(scope="module")
def draws(cpu):
    return draws_of(*drawing_kernel("avx512", cpu))


def assert_frequencies(values, probabilities):
    counts, probabilities = np.bincount(values.astype(int).ravel()), np.array(probabilities)
    assert not counts[probabilities == 0].any()
    possible = probabilities > 0
    assert stats.chisquare(counts[possible], values.size * probabilities[possible]).pvalue > SIGNIFICANCE


def assert_uncorrelated(first, second):
    assert stats.pearsonr(first.ravel(), second.ravel()).pvalue > SIGNIFICANCE


def test_each_draw_has_its_distribution(draws):
    assert stats.kstest(draws["normal"].ravel(), stats.norm(2, 3).cdf).pvalue > SIGNIFICANCE
    assert stats.kstest(draws["uniform"].ravel(), stats.uniform.cdf).pvalue > SIGNIFICANCE
    assert_frequencies(draws["categorical"], PROBABILITIES)
    assert np.unique(draws["dropout"]) == pytest.approx([0, 1 / (1 - DROPOUT)])
    assert_frequencies(draws["dropout"] > 0, (DROPOUT, 1 - DROPOUT))


def test_draws_are_independent_between_operations_updates_and_samples(draws):
    draws = {kind: values for kind, values in draws.items() if kind != "shared"}
    for first, second in itertools.combinations(draws.values(), 2):
        assert_uncorrelated(first, second)
    for values in draws.values():
        assert_uncorrelated(values[1:], values[:-1])
        for distance in (1, 16, 64):  # a neighbour, the next vector, and a later chunk
            assert_uncorrelated(values[:, distance:], values[:, :-distance])


def test_a_draw_without_a_batch_axis_is_shared_by_the_samples_of_an_update(draws):
    assert (draws["shared"] == draws["shared"][:, :1]).all()
    assert len(np.unique(draws["shared"])) == UPDATES


def test_draws_differ_between_seeds(draws, cpu):
    for kind, values in draws_of(*drawing_kernel("avx512", cpu, seed=2)).items():
        samples = 1 if kind == "shared" else BATCH_SIZE
        assert_uncorrelated(values[:, :samples], draws[kind][:, :samples])


@pytest.mark.long
@pytest.mark.parametrize("device", ["threads", "wide-128-lanes"])
def test_draws_do_not_depend_on_the_device(draws, cpu, device):
    cases.assert_close(draws_of(*drawing_kernel(device, cpu)), draws)


def test_sampled_actions_have_their_distribution(cpu):
    config, kernel = drawing_kernel("avx512", cpu)
    observations = np.ones((1, config.features), np.float32)
    actions = np.array([kernel.act(observations, step, 0).item() for step in range(2000)])
    assert_frequencies(actions, PROBABILITIES)
    assert_uncorrelated(actions[1:], actions[:-1])
