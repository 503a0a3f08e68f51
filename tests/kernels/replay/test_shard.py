"""Replay shards, and the n-step transitions that actors store in them."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.kernels import cases
from triga.kernels.config import Normalisation
from triga.kernels.normaliser import Normaliser
from triga.kernels.pytorch.storage import TensorStorage
from triga.kernels.replay import sum_tree
from triga.kernels.replay.buffer import ReplayBuffer
from triga.kernels.replay.layout import batch_of, fold_n_steps
from triga.kernels.replay.shard import ReplayShard, choose_shards, weight_factors
from triga.kernels.replay.storage import ArrayStorage
from triga.kernels.transitions import transition_dtype
from triga.workers.backends.selection import BACKENDS

DTYPE = transition_dtype(features=1, action_size=1)


@pytest.fixture
def make_shard(cpu, backend):
    """Each transition's reward is its number. With torch they are in a tensor, as on an accelerator."""

    def make(capacity, numbers):
        storage = TensorStorage(capacity, DTYPE, "cpu") if backend == "torch" else ArrayStorage(capacity, DTYPE)
        shard = ReplayShard(
            capacity, storage, BACKENDS[backend].create_sum_tree(cpu.addresses[backend], capacity, 1, 0)
        )
        shard.insert(numbered(numbers))
        return shard

    return make


def numbered(numbers):
    transitions = np.ones(len(numbers), DTYPE)
    transitions["rewards"] = numbers
    return transitions


def test_a_late_priority_never_lands_on_an_overwritten_slot(make_shard):
    replay = make_shard(4, range(6))
    sample = replay.sample(0, 0, 200, 1)
    assert np.array_equal(sample.numbers, sample.transitions["rewards"])
    assert sample.transitions["continues"].all()
    assert set(sample.numbers) == {2, 3, 4, 5}
    replay.insert(numbered([6, 7]))
    replay.prioritize(sample.numbers, np.float32(sample.numbers) / 10)
    assert replay.read(4, 4)["transitions"]["rewards"].tolist() == [4, 5, 6, 7]
    assert replay.priorities()[sum_tree.PRIORITIES] == pytest.approx([0.4, 0.5, 1, 1], rel=1e-5)


def test_shards_sample_and_weigh_as_one_tree_would(make_shard):
    priorities, groups, count = np.float32([1, 2, 4, 0.5, 8, 3, 1.5]), [range(2), range(2, 7), range(0)], 60_000
    shards = [make_shard(8, group) for group in groups]
    for shard, group in zip(shards, groups, strict=True):
        shard.prioritize(np.arange(len(group)), priorities[group])
    summaries = [shard.summary() for shard in shards]
    counts, factors = np.bincount(choose_shards(summaries, 1, 0, count), minlength=3), weight_factors(summaries, 0.7)
    assert counts[2] == 0
    samples = [shards[i].sample(1, i, counts[i], 0.7) for i in range(2)]
    numbers = np.concatenate([sample.transitions["rewards"] for sample in samples]).astype(int)
    weights = np.concatenate([samples[i].weights * factors[i] for i in range(2)])
    expected = count * priorities / priorities.sum()
    assert ((np.bincount(numbers) - expected) ** 2 / expected).sum() < 22.5  # the 99.9% quantile of chi-squared(6)
    assert weights == pytest.approx((0.5 / priorities[numbers]) ** 0.7, rel=1e-4)


def test_a_new_transition_gets_the_highest_priority_of_all_shards(make_shard):
    replay = make_shard(4, [0])
    replay._tree.raise_highest(9)
    replay._tree.raise_highest(2)
    replay.insert(numbered([1]))
    assert replay.summary() == (10, 1, 9)


@given(st.integers(1, 6), st.integers(1, 3), st.integers(1, 12), st.integers(0, 100))
def test_folded_transitions_are_what_a_replay_would_sample(n_steps, envs, steps, seed):
    changes = {"n_steps": n_steps, "envs": envs, "capacity": 20 * envs, "normalisation": Normalisation()}
    config = replace(cases.random_case("dqn", 0).config, **changes, priorities=None)
    transitions = cases.transitions(config, steps, seed).ravel()
    replay = ReplayBuffer(config, Normaliser(config))
    replay.insert(transitions)
    batch = replay.sample(0, 0)
    folded = batch_of(fold_n_steps(transitions, config)[replay._last_slots], batch.weights, Normaliser(config))
    for actual, expected in zip(folded, batch, strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-6)
