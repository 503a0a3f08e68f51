"""What the comparison of whole runs cannot see, because it gives Stable-Baselines3 Triga's weights and draws.

That comparison shows that every back end uses the draws that are tested here. All seeds are fixed.
"""

import numpy as np
import pytest
from scipy import stats

from tests.parity.test_stable_baselines3 import CASES
from triga.core.spec import parse_spec
from triga.kernels import random_numbers
from triga.kernels.random_numbers import Stream
from triga.workers.envs import check
from triga.workers.envs.adapter import EnvConfig

pytestmark = pytest.mark.long

UNLIKELY = 1e-4  # a p-value; there are some hundred tests


@pytest.mark.parametrize("case", ["dqn", "ddpg", "td3", "sac", "sac-sde", "ppo", "ppo-sde", "a2c-box"])
def test_first_weights_are_distributed_as_stable_baselines3s(case):
    from tests.parity.sb3_reference import Sb3Reference

    algorithm, env, steps, settings = CASES[case]
    spec = parse_spec({"env": env, "algorithm": algorithm, "steps": steps, "hyperparameters": settings})
    spaces = check.probe_env(EnvConfig(env)).spaces
    ours = [spec.settings.config(spaces, steps, seed).initial_state() for seed in range(40)]
    theirs = [Sb3Reference(spec.model_dump(), seed).weights() for seed in range(40)]
    for name in theirs[0]:
        samples = [np.concatenate([state[name].ravel() for state in side]) for side in (ours, theirs)]
        assert stats.ks_2samp(*samples).pvalue > UNLIKELY, name
        if name.startswith("target."):
            assert np.array_equal(ours[0][name], ours[0][name.replace("target.", "online.")])
    if algorithm in ("td3", "sac"):
        critics = [ours[0][f"online.critic{number}.1.weight"].ravel() for number in (0, 1)]
        assert stats.pearsonr(*critics).pvalue > UNLIKELY


def assert_uniform_in_pairs(first, second):
    counts, *_ = np.histogram2d(np.ravel(first), np.ravel(second), bins=10, range=[(0, 1), (0, 1)])
    assert stats.chisquare(counts.ravel()).pvalue > UNLIKELY


def test_the_draw_against_epsilon_is_independent_of_the_action_the_last_step_and_other_seeds():
    ours, other = (
        np.array([random_numbers.uniforms(seed, Stream.EXPLORATION, step, 2) for step in range(20_000)])
        for seed in (1, 2)
    )
    assert_uniform_in_pairs(ours[:, 0], ours[:, 1])
    assert_uniform_in_pairs(ours[0::2, 0], ours[1::2, 0])
    assert_uniform_in_pairs(ours[0::2, 1], ours[1::2, 1])
    assert_uniform_in_pairs(ours, other)


def test_batches_are_uniform_over_the_replay_independent_and_drawn_with_replacement():
    filled, size = 1000, 64
    slots = np.array(
        [
            random_numbers.below(random_numbers.bits_array(1, Stream.REPLAY, update, size), filled)
            for update in range(4000)
        ]
    )
    counts = np.bincount(slots.ravel().astype(int))
    assert len(counts) == filled
    assert stats.chisquare(counts).pvalue > UNLIKELY
    shares = (slots + 0.5) / filled
    assert_uniform_in_pairs(shares[0::2], shares[1::2])
    assert_uniform_in_pairs(shares[:, 0::2], shares[:, 1::2])
    distinct = np.mean([len(set(batch)) for batch in slots.tolist()])
    assert distinct == pytest.approx(filled * (1 - (1 - 1 / filled) ** size), abs=0.1)


def test_noise_is_normal_and_independent():
    noise = np.array([random_numbers.normals(1, Stream.UPDATE, counter, 100) for counter in range(2000)])
    assert stats.kstest(noise.ravel(), "norm").pvalue > UNLIKELY
    shares = stats.norm.cdf(noise)
    assert_uniform_in_pairs(shares[0::2], shares[1::2])
    assert_uniform_in_pairs(shares[:, 0::2], shares[:, 1::2])


def test_every_order_of_a_rollout_is_as_likely():
    _, counts = np.unique(
        [random_numbers.permutation(1, counter, 4) for counter in range(6000)], axis=0, return_counts=True
    )
    assert len(counts) == 24
    assert stats.chisquare(counts).pvalue > UNLIKELY
