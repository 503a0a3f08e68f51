"""Flattening observations, and checking them against their space."""

import numpy as np
import pytest
from gymnasium import spaces

from triga.workers.envs.encoding import observations
from triga.workers.envs.errors import InvalidEnvValue

NESTED = spaces.Dict(
    grid=spaces.Box(-1, 1, (2, 3)),
    parts=spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiBinary(2)]),
    dials=spaces.MultiDiscrete([2, 3], start=[5, -1]),
)


def test_nested_observations_are_laid_out_as_gymnasium_does_in_any_key_order():
    encode = observations.make_encoder(NESTED)
    NESTED.seed(0)
    for _ in range(20):
        value = NESTED.sample()
        np.testing.assert_equal(encode(dict(reversed(value.items()))), spaces.flatten(NESTED, value).astype(np.float32))


@pytest.mark.parametrize(
    ("space", "value"),
    [
        (spaces.Discrete(3), -1),  # would index the last place
        (spaces.Discrete(3), 3),
        (spaces.Discrete(3), 1.5),
        (spaces.MultiDiscrete([2, 2]), [2, 0]),  # would spill into its neighbour
        (spaces.Box(0, 1, (2, 3)), np.zeros((3, 2))),
        (spaces.Dict(a=spaces.Discrete(2)), {"b": 0}),
        (spaces.Dict(a=spaces.Discrete(2)), {"a": 0, "b": 0}),
        (spaces.Tuple([spaces.Discrete(2)] * 2), (0,)),
    ],
)
def test_a_value_outside_its_space_is_never_encoded(space, value):
    with pytest.raises(InvalidEnvValue):
        observations.make_encoder(space)(value)


def test_an_image_of_floats_is_recognised():
    assert observations.describe(spaces.Box(0, 1, (40, 40, 3)))["pixels"]
    assert not observations.describe(spaces.Box(0, 1, (40, 4, 3)))["pixels"]
