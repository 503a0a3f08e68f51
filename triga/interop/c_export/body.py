"""Collects the constants, arrays and loops of `triga_act`.

A value stays an expression until something needs it in an array, so a layer and its activation become one loop.
"""

import math
import re
import textwrap
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from triga.core.errors import BadInput
from triga.kernels.compiler.graph import Shape, contiguous_strides
from triga.kernels.compiler.indices import Index

# Whole numbers are floats too. An `int` is a condition, or an element of a table of positions.
CType = Literal["float", "double", "int"]
MAX_VALUES = 10**7  # in all constants, and in all arrays
LINE_LENGTH = 120
_LOOP_VARIABLES = "ijklmnpqrstu"
_DTYPES = {"float": np.float32, "double": np.float64, "int": np.int32}


class Value(NamedTuple):
    """An array of one sample, in row-major order."""

    shape: Shape
    type: CType
    at: Callable[[Index], str]  # gives the C of the element at a position
    is_computed: bool = False  # whether reading an element takes arithmetic
    address: Callable[[Index], str] | None = None  # gives a pointer to an element, if the elements are adjacent
    constant: NDArray[Any] | None = None
    constant_name: str = ""
    name: str = ""  # suggests a name for an array that holds it

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def array_value(name: str, shape: Shape, ctype: CType, first: int = 0) -> Value:
    def at(position: Index) -> str:
        return f"{name}[{position + Index(constant=first)}]"

    return Value(shape, ctype, at, address=lambda position: f"&{at(position)}" if first or position.largest else name)


class Body:
    def __init__(self, reserved_names: Sequence[str]) -> None:
        self.lines: list[str] = []
        self.scratch_bytes = 0
        self._constants: dict[str, tuple[CType, NDArray[Any]]] = {}
        self._names = Counter(reserved_names)
        self._depth = 1

    def constant(self, array: NDArray[Any], name: str = "", ctype: CType = "float") -> Value:
        """An array whose elements are all equal is written as that one number, unless its address is needed."""
        identifier = self._new_name(f"triga_{name or 'constant'}")
        self._constants[identifier] = ctype, array
        value = array_value(identifier, array.shape, ctype)._replace(constant=array, constant_name=name)
        if (array == array.flat[0]).all():
            (number,) = literals(array.flat[:1], ctype)
            return value._replace(at=lambda _: number)
        return value

    def declare(self, name: str, shape: Shape, ctype: CType = "float") -> Value:
        name, size = self._new_name(name), math.prod(shape)
        self.scratch_bytes += size * np.dtype(_DTYPES[ctype]).itemsize
        if self.scratch_bytes > 4 * MAX_VALUES:
            raise BadInput.at("", f"The C of this policy would need over {4 * MAX_VALUES:,} bytes of working memory.")
        self.write(f"TRIGA_SCRATCH {ctype} {name}[{size}];")
        return array_value(name, shape, ctype)

    def store(self, value: Value, name: str = "") -> Value:
        stored = self.declare(name or value.name or "values", value.shape, value.type)
        self.assign(stored, value)
        return stored

    def assign(self, array: Value, value: Value, first: int = 0) -> None:
        with self.loops(value.shape) as position:
            self.write(f"{array.at(position + Index(constant=first))} = {value.at(position)};")

    @contextmanager
    def loops(self, shape: Shape, variables: Sequence[str] = _LOOP_VARIABLES, block: bool = False) -> Iterator[Index]:
        """Yields the position within `shape`. Without `block`, the caller must write exactly one statement."""
        axes = [(size, stride) for size, stride in zip(shape, contiguous_strides(shape), strict=True) if size > 1]
        position, depth = Index(), self._depth
        for variable, (size, stride) in zip(variables[: len(axes)], axes, strict=True):
            self.write(f"for (int {variable} = 0; {variable} < {size}; {variable}++){' {' if block else ''}")
            position += Index.variable(variable, size) * stride
            self._depth += 1
        yield position
        while self._depth > depth:
            self._depth -= 1
            if block:
                self.write("}")

    def write(self, statement: str) -> None:
        self.lines += wrap(statement, "    " * self._depth, "    " * (self._depth + 1))

    def constant_definitions(self) -> list[str]:
        """Defines the constants that the statements use."""
        words = set(re.findall(r"\w+", "\n".join(self.lines)))
        used = {name: constant for name, constant in self._constants.items() if name in words}
        if (count := sum(array.size for _, array in used.values())) > MAX_VALUES:
            raise BadInput.at("", f"The policy has {count:,} weights, and a C header takes up to {MAX_VALUES:,}.")
        return [_define(name, ctype, array) for name, (ctype, array) in used.items()]

    def _new_name(self, text: str) -> str:
        """A name may come from a user's module, so only its ASCII letters and digits are kept."""
        name = stem = "_".join(re.findall("[A-Za-z0-9]+", text[:55]))
        while self._names[name]:
            self._names[stem] += 1
            name = f"{stem}_{self._names[stem]}"
        self._names[name] += 1
        return name


def wrap(text: str, first_indent: str, indent: str) -> list[str]:
    options: dict[str, Any] = {"break_long_words": False, "break_on_hyphens": False}
    return textwrap.wrap(text, LINE_LENGTH, initial_indent=first_indent, subsequent_indent=indent, **options)


def literals(array: NDArray[Any], ctype: CType) -> list[str]:
    """Each number has the fewest digits that give it back exactly."""
    with np.errstate(over="ignore"):
        numbers = array.astype(_DTYPES[ctype]).ravel()
    special, suffix = {"inf": "INFINITY", "-inf": "-INFINITY", "nan": "NAN"}, "f" if ctype == "float" else ""
    return [special.get(text) or text + suffix for text in map(str, numbers)]


def _define(name: str, ctype: CType, array: NDArray[Any]) -> str:
    numbers, per_line = literals(array, ctype), {"float": 7, "double": 4, "int": 14}[ctype]
    size = " * ".join(str(size) for size in array.shape if size > 1) or "1"
    rows = (f"    {', '.join(numbers[first : first + per_line])},\n" for first in range(0, len(numbers), per_line))
    return f"static const {ctype} {name}[{size}] = {{\n{''.join(rows)}}};"
