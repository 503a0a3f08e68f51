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
from triga.kernels.replay.layout import columns, fold_n_steps
from triga.kernels.replay.shard import ReplayShard, choose_shards, weight_factors
from triga.workers.backends.selection import BACKENDS


@pytest.fixture
def make_shard(cpu, backend):
    """Each row is its own number and a weight. With torch the rows are in a tensor, as on an accelerator."""

    def make(capacity, numbers):
        storage = TensorStorage(capacity, 2, "cpu") if backend == "torch" else np.zeros((capacity, 2), np.float32)
        shard = ReplayShard(
            capacity, storage, BACKENDS[backend].create_sum_tree(cpu.addresses[backend], capacity, 1, 0)
        )
        shard.insert(numbered(numbers))
        return shard

    return make


def numbered(numbers):
    return np.column_stack([numbers, numbers]).astype(np.float32)


def test_a_late_priority_never_lands_on_an_overwritten_slot(make_shard):
    replay = make_shard(4, range(6))
    sample = replay.sample(0, 0, 200, 1)
    assert np.array_equal(sample.row_numbers, sample.rows[:, 0])
    assert set(sample.row_numbers) == {2, 3, 4, 5}
    replay.insert(numbered([6, 7]))
    replay.prioritize(sample.row_numbers, np.float32(sample.row_numbers) / 10)
    assert replay.read(4, 4)["rows"][:, 0].tolist() == [4, 5, 6, 7]
    assert replay.priorities()[sum_tree.PRIORITIES] == pytest.approx([0.4, 0.5, 1, 1], rel=1e-5)


def test_shards_sample_and_weigh_as_one_tree_would(make_shard):
    priorities, groups, count = np.float32([1, 2, 4, 0.5, 8, 3, 1.5]), [range(2), range(2, 7), range(0)], 60_000
    shards = [make_shard(8, group) for group in groups]
    for shard, group in zip(shards, groups, strict=True):
        shard.prioritize(np.arange(len(group)), priorities[group])
    summaries = [shard.summary() for shard in shards]
    counts, factors = np.bincount(choose_shards(summaries, 1, 0, count), minlength=3), weight_factors(summaries, 0.7)
    assert counts[2] == 0
    rows = np.concatenate([shards[i].sample(1, i, counts[i], 0.7).rows * [1, factors[i]] for i in range(2)])
    numbers, expected = rows[:, 0].astype(int), count * priorities / priorities.sum()
    assert ((np.bincount(numbers) - expected) ** 2 / expected).sum() < 22.5  # the 99.9% quantile of chi-squared(6)
    assert rows[:, 1] == pytest.approx((0.5 / priorities[numbers]) ** 0.7, rel=1e-4)


def test_a_new_row_gets_the_highest_priority_of_all_shards(make_shard):
    replay = make_shard(4, [0])
    replay._tree.raise_highest(9)
    replay._tree.raise_highest(2)
    replay.insert(numbered([1]))
    assert replay.summary() == (10, 1, 9)


@given(st.integers(1, 6), st.integers(1, 3), st.integers(1, 12), st.integers(0, 100))
def test_folded_rows_are_what_a_replay_would_sample(n_steps, envs, steps, seed):
    changes = {"n_steps": n_steps, "envs": envs, "capacity": 20 * envs, "normalisation": Normalisation()}
    config = replace(cases.random_case("dqn", 0).config, **changes, priorities=None)
    rows = cases.transitions(config, steps, seed).reshape(-1, config.transition_size)
    replay = ReplayBuffer(config, Normaliser(config))
    replay.insert(rows)
    batch = replay.sample(0, 0)
    folded = columns(fold_n_steps(rows, config)[replay._last_slots], config.observation_size)
    for actual, expected in zip(folded[:5], batch, strict=False):
        np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-6)
