import json
from pathlib import Path
from types import MappingProxyType

import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra import numpy as numpy_strategies

from triga.core import spec_sources
from triga.core.errors import BadInput


def test_numpys_and_pythons_values_become_those_of_json():
    given = {
        np.str_("numbers"): (np.int8(1), np.float32(0.99), np.array(2.5), np.True_, np.float32([[0.1]])),
        "more": MappingProxyType({"seeds": range(2), "path": Path("a/b"), "name": np.str_("x")}),
    }
    expected = '{"numbers": [1, 0.99, 2.5, true, [[0.1]]], "more": {"seeds": [0, 1], "path": "a/b", "name": "x"}}'
    assert json.dumps(spec_sources.read(given)) == expected


@given(numpy_strategies.arrays(numpy_strategies.floating_dtypes() | numpy_strategies.integer_dtypes(), (2, 2)))
def test_an_array_comes_back_unchanged(array):
    np.testing.assert_array_equal(np.array(json.loads(json.dumps(spec_sources.to_plain(array))), array.dtype), array)


def test_what_a_spec_cannot_hold_is_refused_at_its_field():
    endless = []
    endless.append(endless)
    causes = {
        "a.b: Must be a finite": np.float32("nan"),
        "a.b: Must be a number": object(),
        "a.b: A spec cannot hold a function": len,
        "nested more than 16": endless,
        "more than 10,000 values": range(10**12),
    }
    for cause, value in causes.items():
        with pytest.raises(BadInput, match=cause):
            spec_sources.read({"a": {"b": value}})
