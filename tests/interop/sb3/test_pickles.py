"""Pickles are read into plain data and records, within limits, and nothing in them is run."""

import io
import pickle
import random
import struct
from collections import OrderedDict, deque

import cloudpickle
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from triga.core.errors import BadInput
from triga.interop.sb3 import limits
from triga.interop.sb3.pickle_writer import write_pickle
from triga.interop.sb3.pickles import read_large_pickle, read_pickle
from triga.interop.sb3.records import Name, Record
from triga.interop.sb3.schedules import constant_value

TEXT = st.sampled_from(["", "a b", "é\n", "x" * 300])
PLAIN = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**200), 2**200) | st.floats(allow_nan=False) | TEXT | st.binary(),
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(TEXT | st.integers(0, 9), inner),
    max_leaves=8,
)
ARRAYS = [
    np.arange(6, dtype=np.float32).reshape(2, 3),
    np.asfortranarray(np.arange(6).reshape(2, 3)),
    np.arange(24.0).reshape(2, 3, 4).transpose(1, 0, 2),
    np.arange(3, dtype=">i4"),
    np.zeros((0, 3), bool),
    np.array(2.5),
    np.float32(1.5),
    np.bool_(True),
]


@settings(max_examples=25)
@given(PLAIN, st.sampled_from([2, 3, 4, 5]))
def test_plain_data_is_read_and_written_as_python_does(value, protocol):
    assert read_pickle(pickle.dumps(value, protocol)) == value
    assert cloudpickle.loads(write_pickle(value)) == value


def test_arrays_and_containers_keep_their_values():
    for array in ARRAYS:
        pickles = [*(pickle.dumps(array, protocol) for protocol in (2, 4, 5)), write_pickle(array)]
        pickles.append(pickles[0].replace(b"numpy._core", b"numpy.core"))
        for copy in (*map(read_pickle, pickles), cloudpickle.loads(write_pickle(array))):
            assert (type(copy), copy.dtype.name) == (type(array), array.dtype.name)
            assert np.array_equal(copy, array)
    containers = [OrderedDict(b=1, a=2), deque([{"r": 1.0}], 5), {1, 2}, frozenset("a"), {(1, "a"): None}]
    assert repr(read_pickle(pickle.dumps(containers))) == repr(containers)
    assert read_pickle(pickle.dumps(np.array([[{"a": 1}], [[2]]], object))).tolist() == [[{"a": 1}], [[2]]]


def test_a_call_becomes_a_record_and_is_not_made(tmp_path):
    record = read_pickle(write_pickle(Record(Name("os", "mkdir"), (str(tmp_path / "made"),))))
    assert (str(record.type), record.args) == ("os.mkdir", (str(tmp_path / "made"),))
    assert not list(tmp_path.iterdir())


def test_code_that_is_stored_by_value_gives_its_name():
    class Derived(OrderedDict):
        def __init__(self):
            super().__init__()

    name = read_pickle(cloudpickle.dumps(Derived))
    assert (name, name.by_value, name.bases) == (Name(__name__, "Derived"), True, (Name("collections", "OrderedDict"),))
    rate = 0.5
    assert read_pickle(cloudpickle.dumps(lambda progress: rate * progress)).closure == {"rate": 0.5}


def test_a_constant_schedule_from_python_3_7_gives_its_value():
    def helper(name, *args):
        return Record(Name("cloudpickle.cloudpickle", name), args)

    skeleton = helper("_make_skel_func", helper("code", 1, b"", ("val",), ()), 1, {})
    state = {"module": "stable_baselines3.common.utils", "name": "func", "qualname": "constant_fn.<locals>.func"}
    function = helper("_fill_function", skeleton, state | {"closure_values": [0.2]})
    assert constant_value(read_pickle(write_pickle(function))) == 0.2


def doubled(times):
    value = ()
    for _ in range(times):
        value = (value, value)
    return value


def itself():
    value = []
    value.append(value)
    return value


def tensor(shape, strides):
    return write_pickle(Record(Name("torch._utils", "_rebuild_tensor_v2"), (np.zeros(4), 0, shape, strides)))


def array(shape, dtype, content):
    return write_pickle(Record(Name("numpy", "ndarray"), (shape, np.dtype(dtype), content)))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        pytest.param(pickle.dumps(doubled(40)), "expands to more than", id="shared tuples"),
        pytest.param(b"}" + pickle.dumps(doubled(5), 2)[:-1] + b"Ns.", "too complex", id="a nested key"),
        pytest.param(pickle.dumps({n * (2**61 - 1) for n in range(2100)}), "keys that are not", id="colliding keys"),
        pytest.param(pickle.dumps(["x" * 10**5] * 1000), "texts expand", id="a shared text"),
        pytest.param(pickle.dumps(itself()), "contains itself", id="a cycle"),
        pytest.param(b")" + b"\x85" * 5000 + b".", "nested more than", id="nesting"),
        pytest.param(b"N0" * 10_001 + b"N.", "more than 20,000 items", id="instructions"),
        pytest.param(pickle.dumps(2**2000), "bits", id="an integer"),
        pytest.param(b"\x8e" + struct.pack("<Q", 2**50) + b".", "only 1 remain", id="a length"),
        pytest.param(array((10**6, 10**6), "f4", b""), "expand to more than", id="a shape"),
        pytest.param(array((0, 10**12), "f4", b""), "expand to more than", id="an empty shape"),
        pytest.param(array((1,), "O", bytes(8)), "number of objects", id="bytes as objects"),
        pytest.param(tensor((10**6, 10**6), (0, 0)), "expand to more than", id="a broadcast tensor"),
        pytest.param(tensor((3,), (2,)), "does not fit", id="strides"),
    ],
)
def test_a_pickle_past_a_limit_is_refused(content, cause):
    with pytest.raises(BadInput, match=cause):
        read_pickle(content, limits.Budget(len(content), instructions=20_000))


def test_large_indices_and_lengths_allocate_nothing(tmp_path):
    assert read_pickle(b"Nr\xff\xff\xff\x7f.") is None
    (tmp_path / "buffer").write_bytes(b"\x96" + struct.pack("<Q", 2**50) + b".")
    with (tmp_path / "buffer").open("rb") as file, pytest.raises(BadInput, match="only 1 remain"):
        read_large_pickle(file)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # from escapes in damaged texts
def test_a_damaged_pickle_is_read_or_refused_with_no_other_error():
    rng, rate, refused = random.Random(0), 2, 0
    original = cloudpickle.dumps([ARRAYS, deque([1], 2), {"a": {1}}, lambda: rate, type("Local", (), {})])
    for _ in range(400):
        content = bytearray(original)
        content[rng.randrange(len(content))] = rng.randrange(256)
        try:
            read_large_pickle(io.BytesIO(content))
        except BadInput:
            refused += 1
    assert 100 < refused < 400
