"""Every message between roles survives the wire format, whatever its fields hold."""

import dataclasses
from types import UnionType
from typing import get_args, get_origin, get_type_hints

import numpy as np
import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as np_strategies

from triga.core.protocol import Endpoint
from triga.core.spaces import Preprocessing, Spaces
from triga.kernels.interfaces import Floats
from triga.kernels.transitions import Transitions, transition_dtype
from triga.workers.training import messages
from triga.workers.training.transport import packets
from triga.workers.training.transport.packets import RoleMessage

MESSAGE_TYPES = [
    value for value in vars(messages).values() if isinstance(value, type) and RoleMessage in value.__mro__[1:]
]

# Transposed arrays are not contiguous, and these shapes include empty and zero-dimensional arrays.
ARRAYS = np_strategies.arrays(
    st.sampled_from(["u1", "f4", "f8", "i8", "?"]), np_strategies.array_shapes(min_dims=0, min_side=0)
).map(np.transpose)
TRANSITIONS = np_strategies.arrays(transition_dtype(features=2, action_size=1, mask_size=3), st.integers(0, 3))
PREPROCESSING = st.builds(Preprocessing, offsets=st.dictionaries(st.integers(0, 9), st.floats(), max_size=3))
STRATEGIES = {
    str: st.text(st.characters(), max_size=8) | st.sampled_from(["online.actor.0.weight", "\ud800", "é\0"]),
    Endpoint: st.builds(Endpoint, host=st.just("a"), socket=st.just("s"), address=st.just(""), port=st.integers(0, 99)),
    Spaces: st.builds(
        Spaces,
        observations=st.just("Box(4,)"),
        actions=st.just("Discrete(2)"),
        choices=st.just((2, 3)),
        preprocessing=st.none() | PREPROCESSING,
    ),
}


def values_of(hint):
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is get_origin(Floats):
        return TRANSITIONS if hint == Transitions else ARRAYS
    if origin is UnionType:
        return st.one_of(*map(values_of, arguments))
    if origin is list:
        return st.lists(values_of(arguments[0]), max_size=3)
    if origin is dict:
        return st.dictionaries(*map(values_of, arguments), max_size=3)
    if hint in STRATEGIES:
        return STRATEGIES[hint]
    if dataclasses.is_dataclass(hint) or hasattr(hint, "_fields"):
        return st.builds(hint, **{name: values_of(field) for name, field in get_type_hints(hint).items()})
    return st.from_type(hint)


def comparable(value):
    """Keeps every type, dtype, shape and bit, and lets NaN equal itself."""
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tobytes()
    if isinstance(value, RoleMessage):
        return type(value), comparable(vars(value))
    if isinstance(value, dict):
        return {key: comparable(item) for key, item in value.items()}
    return repr(value)


@pytest.mark.parametrize("message_type", MESSAGE_TYPES, ids=lambda message_type: message_type.__name__)
@seed(0)
@settings(max_examples=15)
@given(data=st.data())
def test_a_message_arrives_as_it_was_sent(message_type, data):
    sent = data.draw(values_of(message_type))
    before = comparable(sent)
    assert comparable(packets.decode(bytearray(packets.encode(sent)))) == before == comparable(sent)


def test_arrays_arrive_as_views_of_the_received_bytes():
    weights = {"actor.0.weight": np.arange(6, dtype=np.float32).reshape(2, 3)}
    data = bytearray(packets.encode(messages.EvaluatePolicy(weights, seed_step=1, longest_episode=2)))
    assert weights["actor.0.weight"].tobytes() in data
    assert np.shares_memory(packets.decode(data).weights["actor.0.weight"], np.frombuffer(data, np.uint8))


def test_an_array_of_objects_cannot_arrive():
    data = packets.encode(messages.StepEnvs(np.zeros(1, np.int64))).replace(b'"<i8"', b'"|O8"')
    with pytest.raises(ValueError, match="OBJECT array"):
        packets.decode(bytearray(data))
