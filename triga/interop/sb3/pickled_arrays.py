"""Makes NumPy's values from what NumPy 1, NumPy 2 and torch pickle.

NumPy's own functions for unpickling trust their input, so none of them gets a file's data.
"""

import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from triga.core.errors import shorten
from triga.interop.sb3.limits import MAX_DIMENSIONS, Budget
from triga.interop.sb3.records import Record

_DTYPE_CODE = re.compile(r"[<>|=]?([biufc]\d{1,2}|[US]\d{1,4}|O[48]?)")
_SCALAR_TYPES = ("bool_", "float16", "float32", "float64", *(f"{u}int{n}" for u in ("", "u") for n in (8, 16, 32, 64)))


def _dtype_from_code(code: Any) -> np.dtype[Any]:
    if not isinstance(code, str) or not _DTYPE_CODE.fullmatch(code):
        raise ValueError(f"arrays of the type {shorten(code)} are not read")
    return np.dtype("O" if "O" in code else code)


def _dtype(record: Record, budget: Budget) -> np.dtype[Any]:
    dtype = _dtype_from_code(record.args[0])
    return dtype.newbyteorder(">") if record.state and record.state[1] == ">" else dtype


def _count_elements(shape: Any, itemsize: int, budget: Budget) -> int:
    if not isinstance(shape, tuple) or len(shape) > MAX_DIMENSIONS or not all(type(n) is int and n >= 0 for n in shape):
        raise ValueError(f"{shorten(shape)} is not the shape of an array")
    # An empty array is counted by its other axes, which a reader may loop over.
    budget.count_bytes(math.prod(max(length, 1) for length in shape) * max(itemsize, 1))
    return math.prod(shape)


def _array(content: Any, dtype: Any, shape: Any, fortran_order: bool, budget: Budget) -> np.ndarray:
    if not isinstance(dtype, np.dtype):
        raise ValueError("an array has no type")
    count = _count_elements(shape, dtype.itemsize, budget)
    if dtype.hasobject:
        if not isinstance(content, list) or len(content) != count:
            raise ValueError(f"an array of the shape {shape} has another number of objects")
        return np.fromiter(content, object, count).reshape(shape)
    if not isinstance(content, bytes | bytearray) or len(content) != count * dtype.itemsize:
        raise ValueError(f"an array of the shape {shape} has another number of bytes")
    array = np.frombuffer(content, dtype).reshape(shape, order="F" if fortran_order else "C")
    return np.require(array, dtype.newbyteorder("="), ["W"])


def _reconstruct(record: Record, budget: Budget) -> np.ndarray:
    shape, dtype, fortran_order, content = record.state[-4:]
    return _array(content, dtype, shape, fortran_order is True, budget)


def _from_buffer(record: Record, budget: Budget) -> np.ndarray:
    content, dtype, shape, order, *rest = record.args
    array = _array(content, dtype, shape, order == "F", budget)
    return array.transpose(rest[0]) if order == "K" and rest else array


def _ndarray(record: Record, budget: Budget) -> np.ndarray:
    shape, dtype, content = record.args
    return _array(content, dtype, shape, False, budget)


def _scalar(record: Record, budget: Budget) -> Any:
    dtype, content = record.args
    return _array(content, dtype, (), False, budget)[()]


def _typed_number(record: Record, budget: Budget) -> Any:
    (number,) = record.args
    if not isinstance(number, int | float):
        raise ValueError(f"{shorten(number)} is not a number")
    return getattr(np, record.type.qualname)(number)


def _tensor(record: Record, budget: Budget) -> np.ndarray | Record:
    storage, offset, shape, strides = record.args[:4]
    if isinstance(storage, Record):  # Outside torch's own files, the storage is such a file. See `read_pickled_tensor`.
        return record
    if not isinstance(storage, np.ndarray) or storage.ndim != 1 or storage.dtype.hasobject:
        raise ValueError("a tensor has no storage")
    count = _count_elements(shape, storage.itemsize, budget)
    if len(strides) != len(shape) or not all(type(n) is int and 0 <= n < 1 << 48 for n in (offset, *strides)):
        raise ValueError("a tensor's offset or strides are not valid")
    if not count:
        return np.empty(shape, storage.dtype)
    if offset + sum((length - 1) * stride for length, stride in zip(shape, strides, strict=True)) >= len(storage):
        raise ValueError(f"a tensor of the shape {shape} does not fit in its storage")
    byte_strides = [stride * storage.itemsize for stride in strides]
    return np.ndarray(shape, storage.dtype, storage, offset * storage.itemsize, byte_strides)


def _parameter(record: Record, budget: Budget) -> Any:
    return record.args[0]


ARRAY_READERS: dict[str, Callable[[Record, Budget], Any]] = {
    "numpy.dtype": _dtype,
    "numpy.ndarray": _ndarray,
    **{f"numpy.{core}.multiarray._reconstruct": _reconstruct for core in ("core", "_core")},
    **{f"numpy.{core}.multiarray.scalar": _scalar for core in ("core", "_core")},
    **{f"numpy.{core}.numeric._frombuffer": _from_buffer for core in ("core", "_core")},
    **{f"numpy.{name}": _typed_number for name in ("bool", *_SCALAR_TYPES)},
    "torch._utils._rebuild_tensor_v2": _tensor,
    "torch._utils._rebuild_parameter": _parameter,
}
