"""A replay apart from its learner, and what else a split run asks of the numerics."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.kernels import cases
from triga.kernels.config import Normalisation
from triga.kernels.normaliser import Normaliser, merge_moments
from triga.kernels.pytorch.storage import TensorStorage
from triga.kernels.replay import sum_tree
from triga.kernels.replay.buffer import ReplayBuffer
from triga.kernels.replay.layout import columns, fold_n_steps
from triga.kernels.replay.shard import ReplayShard, choose_shards, weight_factors
from triga.workers.backends.selection import BACKENDS


@pytest.fixture
def shard(cpu, backend):
    """Its rows are their number and a weight. With torch they are in a tensor, as on an accelerator."""

    def make(capacity, numbers):
        storage = TensorStorage(capacity, 2, "cpu") if backend == "torch" else np.zeros((capacity, 2), np.float32)
        made = ReplayShard(capacity, storage, BACKENDS[backend].create_sum_tree(cpu.addresses[backend], capacity, 1, 0))
        made.insert(numbered(numbers))
        return made

    return make


def numbered(numbers):
    return np.column_stack([numbers, numbers]).astype(np.float32)


def test_a_late_priority_never_lands_on_an_overwritten_slot(shard):
    replay = shard(4, range(6))
    sample = replay.sample(0, 0, 200, 1)
    assert np.array_equal(sample.row_numbers, sample.rows[:, 0])
    assert set(sample.row_numbers) == {2, 3, 4, 5}
    replay.insert(numbered([6, 7]))
    replay.prioritize(sample.row_numbers, np.float32(sample.row_numbers) / 10)
    assert replay.read(4, 4)["rows"][:, 0].tolist() == [4, 5, 6, 7]
    assert replay.priorities()[sum_tree.PRIORITIES] == pytest.approx([0.4, 0.5, 1, 1], rel=1e-5)


def test_shards_sample_and_weigh_as_one_tree_would(shard):
    priorities, groups, count = np.float32([1, 2, 4, 0.5, 8, 3, 1.5]), [range(2), range(2, 7), range(0)], 60_000
    shards = [shard(8, group) for group in groups]
    for each, group in zip(shards, groups, strict=True):
        each.prioritize(np.arange(len(group)), priorities[group])
    summaries = [each.summary() for each in shards]
    counts, factors = np.bincount(choose_shards(summaries, 1, 0, count), minlength=3), weight_factors(summaries, 0.7)
    assert counts[2] == 0
    rows = np.concatenate([shards[at].sample(1, at, counts[at], 0.7).rows * [1, factors[at]] for at in range(2)])
    numbers, expected = rows[:, 0].astype(int), count * priorities / priorities.sum()
    assert ((np.bincount(numbers) - expected) ** 2 / expected).sum() < 22.5  # chi-squared's 99.9% for 6 degrees
    assert rows[:, 1] == pytest.approx((0.5 / priorities[numbers]) ** 0.7, rel=1e-4)


def test_a_new_row_gets_the_highest_priority_of_all_shards(shard):
    replay = shard(4, [0])
    replay._tree.raise_highest(9)
    replay._tree.raise_highest(2)
    replay.insert(numbered([1]))
    assert replay.summary() == (10, 1, 9)


@given(st.integers(1, 6), st.integers(1, 3), st.integers(1, 12), st.integers(0, 100))
def test_folded_rows_are_what_a_replay_would_sample(n_steps, envs, steps, seed):
    changes = {"n_steps": n_steps, "envs": envs, "capacity": 20 * envs, "normalisation": Normalisation()}
    config = replace(cases.random_case("dqn", 0).config, **changes, priorities=None)
    rows = cases.transitions(config, steps, seed).reshape(-1, config.transition_size)
    (replay := ReplayBuffer(config, Normaliser(config))).insert(rows)
    batch = replay.sample(0, 0)
    for ours, theirs in zip(
        columns(fold_n_steps(rows, config)[replay._last_slots], config.observation_size)[:5], batch, strict=False
    ):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-6)


def test_several_actors_statistics_add_up_to_those_of_all_their_steps():
    config = replace(cases.random_case("dqn", 0).config, normalisation=Normalisation(10, None))
    blocks = 1000 + np.random.default_rng(0).standard_normal((6, 50, config.features), np.float32)
    whole, merged, actors = Normaliser(config), Normaliser(config), [Normaliser(config), Normaliser(config)]
    for number, block in enumerate(blocks):
        whole.track_observations(block)
        before = (actor := actors[number % 2]).observation_moments.copy()
        actor.track_observations(block)
        merge_moments(merged.observation_moments, before, actor.observation_moments)
        if number == 2:
            actor.load_state(merged.state())
    np.testing.assert_allclose(merged.observation_moments, whole.observation_moments, rtol=1e-6)
