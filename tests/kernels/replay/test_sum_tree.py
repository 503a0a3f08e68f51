"""The sum tree in NumPy, and in the kernel at 1 and 32 lanes."""

from dataclasses import replace

import numpy as np
import pytest

from triga.kernels.opencl import sum_tree as opencl
from triga.kernels.opencl.runtime import AVX2, AVX512, Runtime, list_devices
from triga.kernels.replay import sum_tree

MAX_SAMPLES = 100_000


def kernel_tree(cpu, capacity, alpha=1, tiling=AVX512):
    return opencl.SumTree(Runtime(list_devices()[cpu.addresses["opencl"]], tiling), capacity, alpha, 0, MAX_SAMPLES)


@pytest.fixture(params=[None, AVX512, replace(AVX2, lanes=32)], ids=["numpy", "kernel", "32-lanes"])
def make_tree(request, cpu):
    def make(capacity, alpha=1):
        if request.param:
            return kernel_tree(cpu, capacity, alpha, request.param)
        return sum_tree.NumpySumTree(capacity, alpha, 0)

    return make


def test_weights_are_relative_to_the_lowest_priority_and_new_items_get_the_highest(make_tree):
    tree = make_tree(40)
    tree.insert(0, 3)
    tree.update(np.arange(3), np.float32([1, -2, 4]))
    tree.insert(3, 1)
    slots, weights = tree.sample(1, 0, MAX_SAMPLES, beta=1)
    assert dict(zip(slots.tolist(), weights.tolist(), strict=True)) == pytest.approx({0: 1, 1: 0.5, 2: 0.25, 3: 0.25})
    assert np.bincount(slots) / MAX_SAMPLES == pytest.approx(np.array([1, 2, 4, 4]) / 11, abs=0.005)
    # That holds even in a batch that lacks the lowest priority.
    assert {round(tree.sample(1, update, 1, beta=1)[1].item(), 4) for update in range(50)} == {1, 0.5, 0.25}


@pytest.mark.parametrize("capacity", [1, 15, 16, 17, 256, 257, 4097])
def test_exactly_full_and_then_wrapped_every_slot_is_sampled_and_no_empty_one(make_tree, capacity):
    tree, half = make_tree(capacity), (capacity + 1) // 2
    for count, expected in ((half, half), (capacity, capacity), (half, capacity)):
        tree.insert(0, count)
        assert set(tree.sample(1, count, MAX_SAMPLES, 1)[0].tolist()) == set(range(expected))


def test_after_ten_million_updates_the_root_is_the_sum_of_the_leaves(make_tree):
    tree, random = make_tree(5000), np.random.default_rng(0)
    for round_number in range(100):
        # Large values and then small ones: added differences would leave the large ones' rounding behind.
        tree.update(
            random.integers(5000, size=MAX_SAMPLES),
            random.random(MAX_SAMPLES, np.float32) * (1e6 if round_number < 98 else 1e-3),
        )
    root = tree.level(0)[0] if isinstance(tree, opencl.SumTree) else tree.sums[0][0]
    assert root == pytest.approx(tree.state(5000)[sum_tree.PRIORITIES].sum(dtype=np.float64), rel=1e-6)


def test_a_zero_nan_or_infinite_error_leaves_the_tree_usable(make_tree):
    tree = make_tree(20)
    tree.update(np.arange(4), np.float32([0, np.nan, np.inf, 1]))
    slots, weights = tree.sample(1, 0, 1000, 1)
    assert slots.max() < 4
    assert np.isfinite(weights).all()
    assert tree.state(4)[sum_tree.PRIORITIES].all()


@pytest.mark.parametrize("capacity", [7, 1000, 70_000])
def test_the_kernel_samples_as_numpy_does_and_resumes_from_its_state(cpu, capacity):
    kernel, reference = kernel_tree(cpu, capacity, 0.6), sum_tree.NumpySumTree(capacity, 0.6, 0)
    random = np.random.default_rng(1)
    for tree in (kernel, reference):
        tree.insert(0, capacity - 2)
    for count in (5, 300):
        slots, errors = random.integers(capacity - 2, size=count), 50 * random.random(count, np.float32)
        for tree in (kernel, reference):
            tree.update(slots, errors)
    resumed = kernel_tree(cpu, capacity, 0.6)
    resumed.load(*reference.state(capacity).values())
    expected_slots, expected_weights = reference.sample(3, 9, 500, 0.4)
    for tree in (kernel, resumed):
        slots, weights = tree.sample(3, 9, 500, 0.4)
        assert slots.tolist() == expected_slots.tolist()
        np.testing.assert_allclose(weights, expected_weights, rtol=1e-5)


def test_the_kernel_refuses_what_lies_outside_it(cpu):
    tree = kernel_tree(cpu, 10)
    for call in (lambda: tree.sample(1, 0, 1, 1), lambda: tree.insert(9, 2), lambda: tree.update(np.array([-1]), [1])):
        with pytest.raises(IndexError):
            call()
