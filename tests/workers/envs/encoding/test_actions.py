"""Decoding an agent's numbers into actions of a Box."""

import numpy as np
import pytest
from gymnasium import spaces

from triga.workers.envs.encoding import actions


@pytest.mark.parametrize("squashed", [True, False])
@pytest.mark.parametrize(
    "space",
    [
        spaces.Box(-1, 3, (2, 1, 2), np.float64),
        spaces.Box(0.1, 0.7, (), np.float32),
        spaces.Box(0, 255, (3,), np.uint8),
        spaces.Box(-2, 5, (2,), np.int32),
        spaces.Box(-1, 1, (2,), np.float16),
        spaces.Box(np.float32([1, 0]), np.float32([1, 2])),
    ],
    ids=str,
)
def test_an_action_lies_in_a_box_of_any_shape_and_type_and_reaches_its_ends(space, squashed):
    decode, limit = actions.make_decoder(space, squashed), 1 if squashed else 1000
    for value, end in ((-limit, space.low), (limit, space.high), (0.3, None)):
        action = decode(np.full(space.low.size, value, np.float32))
        assert space.contains(action)
        assert action.dtype == space.dtype
        assert end is None or (action == end).all()


@pytest.mark.parametrize("squashed", [True, False])
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_a_box_of_one_number_is_decoded_like_any_other(squashed, dtype):
    one, other = (actions.make_decoder(spaces.Box(-0.5, 1.75, shape, dtype), squashed) for shape in ((1,), (1, 1)))
    for vector in np.random.default_rng(0).standard_normal((200, 1), np.float32):
        np.testing.assert_array_equal(one(vector), other(vector)[0], strict=True)
