"""Reads and writes the files of `torch.save`, with NumPy arrays in place of tensors."""

import io
import zipfile
from collections import OrderedDict
from typing import Any

import numpy as np

from triga.core.errors import shorten
from triga.interop.sb3.limits import Budget
from triga.interop.sb3.pickle_parser import parse
from triga.interop.sb3.pickle_writer import StorageId, write_pickle
from triga.interop.sb3.pickled_arrays import ARRAY_READERS
from triga.interop.sb3.pickles import decode, refusing_malformed
from triga.interop.sb3.records import Name, Record
from triga.interop.sb3.zip_members import unpack

_MAX_STORAGES = 20_000
_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
_STORAGE_CLASSES = {
    "float32": "FloatStorage",
    "float64": "DoubleStorage",
    "float16": "HalfStorage",
    "int64": "LongStorage",
    "int32": "IntStorage",
    "int16": "ShortStorage",
    "int8": "CharStorage",
    "uint8": "ByteStorage",
    "bool": "BoolStorage",
}
_DTYPES = {storage_class: np.dtype(name) for name, storage_class in _STORAGE_CLASSES.items()}


def read_torch_file(content: bytes, budget: Budget) -> Any:
    """Returns what was saved. The arrays can be read-only."""
    with refusing_malformed("file of torch"):
        return _read_zip(content, budget) if content.startswith(b"PK") else _read_legacy(content, budget)


def read_pickled_tensor(record: Record) -> np.ndarray:
    """Returns the values of a tensor that an ordinary pickle holds."""
    with refusing_malformed("tensor"):
        storage, *layout = record.args
        (content,) = storage.args
        budget = Budget(len(content), spare_bytes=0)
        tensor = Record(record.type, (_read_legacy(content, budget), *layout))
        return np.array(ARRAY_READERS[str(record.type)](tensor, budget))


def _storage_dtype(storage_class: Name) -> np.dtype[Any]:
    if storage_class.qualname not in _DTYPES:
        raise ValueError(f"tensors of the type {shorten(storage_class.qualname)} are not read")
    return _DTYPES[storage_class.qualname]


def _read_zip(content: bytes, budget: Budget) -> Any:
    # torch compresses nothing, and puts all members in one folder of any name.
    members = {name.partition("/")[2]: data for name, data in unpack(content, _MAX_STORAGES, len(content)).items()}
    budget.count_instructions(len(members))
    if members.get("byteorder", b"little") != b"little":
        raise ValueError("it was saved on a big-endian machine")

    def storage(identifier: Any) -> np.ndarray:
        _, storage_class, key, *_ = identifier
        return np.frombuffer(members["data/" + key], _storage_dtype(storage_class))

    return decode(parse(io.BytesIO(members["data.pkl"]), budget), budget, storage)


def _read_legacy(content: bytes, budget: Budget) -> Any:
    """Before torch 1.6 a file was five pickles, and then each storage after its length."""
    stream = io.BytesIO(content)
    if parse(stream, budget) != _LEGACY_MAGIC:
        raise ValueError("it does not begin as one")
    _version, _system, graph, keys = (parse(stream, budget) for _ in range(4))
    storages: dict[str, np.ndarray] = {}

    def placeholder(identifier: Any) -> np.ndarray:
        _, storage_class, key, _, length, _ = identifier
        if not isinstance(key, str) or type(length) is not int or length < 0:
            raise ValueError("a storage has no key or no length")
        if key not in storages:
            dtype = _storage_dtype(storage_class)
            budget.count_bytes(length * dtype.itemsize)
            storages[key] = np.zeros(length, dtype)
        return storages[key]

    value = decode(graph, budget, placeholder)  # its tensors are views of the storages, which are filled next
    for key in decode(keys, budget):
        array = storages.pop(key)
        if int.from_bytes(stream.read(8), "little") != len(array) or stream.readinto(array.data) != array.nbytes:
            raise ValueError("it is cut short")
    if storages:
        raise ValueError("a storage is missing")
    return value


def write_torch_file(value: Any) -> bytes:
    """Returns a file that `torch.load` reads with `weights_only=True`. Each array becomes a tensor."""
    storages: list[bytes] = []

    def tensor(array: np.ndarray) -> Record:
        if array.dtype.name not in _STORAGE_CLASSES:
            raise TypeError(f"An array of {array.dtype} cannot be written as a tensor.")
        storage_class = Name("torch", _STORAGE_CLASSES[array.dtype.name])
        identifier = StorageId(("storage", storage_class, str(len(storages)), "cpu", array.size))
        storages.append(array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes())
        strides = tuple(int(np.prod(array.shape[axis + 1 :])) for axis in range(array.ndim))
        arguments: tuple[Any, ...] = (identifier, 0, array.shape, strides, False, OrderedDict())
        return Record(Name("torch._utils", "_rebuild_tensor_v2"), arguments)

    output = io.BytesIO()
    with zipfile.ZipFile(output, "w") as archive:
        members = {"data.pkl": write_pickle(value, tensor), "byteorder": b"little", "version": b"3\n"}
        members.update({f"data/{index}": storage for index, storage in enumerate(storages)})
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(f"archive/{name}"), content)
    return output.getvalue()
