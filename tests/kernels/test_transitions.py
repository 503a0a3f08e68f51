"""The fields of a transition, and the flat view that agents take of them."""

import numpy as np

from triga.kernels import transitions
from triga.kernels.transitions import Field, flat_view, transition_dtype


def test_vector_fields_follow_each_other_without_padding():
    dtype = transition_dtype(features=2, action_size=1, mask_size=3)
    step = transitions.from_words(np.arange(14, dtype=np.float32), dtype)
    assert {name: step[name].tolist() for name in dtype.names} == {
        "observations": [0, 1],
        "masks": [2, 3, 4],
        "actions": [5],
        "next_observations": [6, 7],
        "next_masks": [8, 9, 10],
        "rewards": 11,
        "discounts": 12,
        "continues": 13,
    }


def test_a_flat_observation_is_the_bytes_of_its_image_and_then_its_mask():
    steps = np.zeros(2, transition_dtype(features=2, action_size=1, mask_size=2, image_shape=(1, 2, 3)))
    flat = flat_view(steps)
    steps["next_observations"][1], steps["next_masks"][1] = [[[1, 2, 3], [4, 5, 6]]], [0, 1]
    assert flat["next_observations"][1, :2].tobytes() == bytes([1, 2, 3, 4, 5, 6, 0, 0])
    assert flat["next_observations"][1, 2:].tolist() == [0, 1]
    assert not flat["observations"].any()


def test_the_flat_view_keeps_a_field_that_is_no_part_of_an_observation():
    fields = transitions.fields_of(transition_dtype(features=2, action_size=1, mask_size=2))
    steps = np.zeros(1, transitions.struct_of([*fields, Field("states", np.float32, (2, 3))]))
    steps["states"] = 7
    np.testing.assert_array_equal(flat_view(steps)["states"], steps["states"], strict=True)
    assert flat_view(steps)["observations"].shape == (1, 4)
