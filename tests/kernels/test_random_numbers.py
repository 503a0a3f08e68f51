import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from triga.kernels import random_numbers


def test_the_hash_is_splitmix64():
    """This is its published first output from the state 0. Stored runs depend on these bits."""
    assert random_numbers._splitmix64(0, 0) == 0xE220A8397B1DCDAF


def test_normals_have_the_right_moments():
    normals = random_numbers.normals(1, random_numbers.Stream.UPDATE, 0, 200_000)
    assert [np.mean(normals**power) for power in (1, 2, 3, 4)] == pytest.approx([0, 1, 0, 3], abs=0.05)


def test_every_permutation_is_equally_likely():
    _, counts = np.unique(
        [random_numbers.permutation(1, counter, 3) for counter in range(3000)], axis=0, return_counts=True
    )
    assert counts == pytest.approx([500] * 6, abs=70)


@given(st.integers(0, 2**32 - 1), st.integers(0, 10**12))
def test_a_random_number_is_the_same_alone_and_in_an_array(seed, counter):
    array = random_numbers.bits_array(seed, random_numbers.Stream.REPLAY, counter, 4)
    assert array.tolist() == [
        random_numbers.bits(seed, random_numbers.Stream.REPLAY, counter, index) for index in range(4)
    ]
