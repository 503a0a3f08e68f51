"""Tests the distributions of Triga's initial weights and random numbers, with fixed seeds.

The comparison of whole runs cannot, because it gives Triga's values to Stable-Baselines3. It does show that every back
end uses the random numbers that are tested here.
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

MIN_P_VALUE = 1e-4  # It is low because there are about a hundred tests.


@pytest.mark.parametrize("case", ["dqn", "ddpg", "td3", "sac", "sac-sde", "ppo", "ppo-sde", "a2c-box"])
def test_first_weights_are_distributed_as_stable_baselines3s(case):
    from tests.parity.sb3_reference import Sb3Reference

    algorithm, env, steps, settings = CASES[case]
    spec = parse_spec({"env": env, "algorithm": algorithm, "steps": steps, "hyperparameters": settings})
    spaces = check.probe_env(EnvConfig(env)).spaces
    triga_states = [spec.settings.config(spaces, steps, seed).initial_state() for seed in range(40)]
    sb3_states = [Sb3Reference(spec.model_dump(), seed).weights() for seed in range(40)]
    for name in sb3_states[0]:
        samples = [np.concatenate([state[name].ravel() for state in states]) for states in (triga_states, sb3_states)]
        assert stats.ks_2samp(*samples).pvalue > MIN_P_VALUE, name
        if name.startswith("target."):
            assert np.array_equal(triga_states[0][name], triga_states[0][name.replace("target.", "online.")])
    if algorithm in ("td3", "sac"):
        critics = [triga_states[0][f"online.critic{number}.1.weight"].ravel() for number in (0, 1)]
        assert stats.pearsonr(*critics).pvalue > MIN_P_VALUE


def assert_uniform_in_pairs(first, second):
    counts, *_ = np.histogram2d(np.ravel(first), np.ravel(second), bins=10, range=[(0, 1), (0, 1)])
    assert stats.chisquare(counts.ravel()).pvalue > MIN_P_VALUE


def test_the_draw_against_epsilon_is_independent_of_the_action_the_last_step_and_other_seeds():
    uniforms, other_seed = (
        np.array([random_numbers.uniforms(seed, Stream.EXPLORATION, step, 2) for step in range(20_000)])
        for seed in (1, 2)
    )
    assert_uniform_in_pairs(uniforms[:, 0], uniforms[:, 1])
    assert_uniform_in_pairs(uniforms[0::2, 0], uniforms[1::2, 0])
    assert_uniform_in_pairs(uniforms[0::2, 1], uniforms[1::2, 1])
    assert_uniform_in_pairs(uniforms, other_seed)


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
    assert stats.chisquare(counts).pvalue > MIN_P_VALUE
    fractions = (slots + 0.5) / filled
    assert_uniform_in_pairs(fractions[0::2], fractions[1::2])
    assert_uniform_in_pairs(fractions[:, 0::2], fractions[:, 1::2])
    distinct = np.mean([len(set(batch)) for batch in slots.tolist()])
    assert distinct == pytest.approx(filled * (1 - (1 - 1 / filled) ** size), abs=0.1)


def test_noise_is_normal_and_independent():
    noise = np.array([random_numbers.normals(1, Stream.UPDATE, counter, 100) for counter in range(2000)])
    assert stats.kstest(noise.ravel(), "norm").pvalue > MIN_P_VALUE
    fractions = stats.norm.cdf(noise)
    assert_uniform_in_pairs(fractions[0::2], fractions[1::2])
    assert_uniform_in_pairs(fractions[:, 0::2], fractions[:, 1::2])


def test_every_order_of_a_rollout_is_as_likely():
    _, counts = np.unique(
        [random_numbers.permutation(1, counter, 4) for counter in range(6000)], axis=0, return_counts=True
    )
    assert len(counts) == 24
    assert stats.chisquare(counts).pvalue > MIN_P_VALUE
