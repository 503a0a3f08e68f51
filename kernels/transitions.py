"""A transition is a set of named fields, each with a shape and a type. An array of them has a structured dtype.

To add a field, list it in `transition_dtype`. Buffers, checkpoints and links take their fields from the dtype.

NumPy copies a structured array field by field, which is over ten times slower than copying its memory. So whole
transitions are gathered with `take`, and copied with `copy`, `concatenate` or `as_words`.
"""

import functools
import json
from collections.abc import Iterable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

Transitions: TypeAlias = NDArray[np.void]
TransitionDtype: TypeAlias = np.dtype[np.void]

NEXT = "next_"  # Each field of an observation appears again under this prefix.
_WORD = np.dtype(np.float32)


class Field(NamedTuple):
    name: str
    dtype: DTypeLike
    shape: tuple[int, ...] = ()


@functools.cache
def transition_dtype(
    features: int,
    action_size: int,
    mask_size: int = 0,
    image_shape: tuple[int, ...] | None = None,
    state_size: int = 0,
    part_shapes: tuple[tuple[int, ...], ...] = (),
) -> TransitionDtype:
    """An image, whose shape is [planes, height, width], takes the place of the features.

    `part_shapes` are those of the images in a Dict or Tuple, which follow the features of its other parts.
    """
    if image_shape:
        observation = [Field("observations", np.uint8, image_shape)]
    else:
        observation = [Field("observations", np.float32, (features,))]
    observation += [Field(image_field(number), np.uint8, shape) for number, shape in enumerate(part_shapes)]
    if mask_size:
        observation.append(Field("masks", np.float32, (mask_size,)))
    fields = [
        *observation,
        Field("actions", np.float32, (action_size,)),
        *(field._replace(name=NEXT + field.name) for field in observation),
        Field("rewards", np.float32),
        Field("discounts", np.float32),  # zero where the episode terminated
        Field("continues", np.float32),  # zero where the episode terminated or was truncated
    ]
    if state_size:  # The agent fills these in: its recurrent state before and after it saw the observation.
        fields += [Field(name, np.float32, (state_size,)) for name in ("states", "next_states")]
    return struct_of(fields)


def image_field(number: int) -> str:
    """Names an image of a Dict or Tuple, which are numbered in the space's order."""
    return f"image{number}"


def struct_of(fields: Iterable[Field]) -> TransitionDtype:
    """Lays the fields out as a C compiler lays out a struct."""
    return np.dtype([tuple(field) for field in fields], align=True)


def fields_of(dtype: TransitionDtype) -> list[Field]:
    return [Field(name, dtype[name].base, dtype[name].shape) for name in dtype.names or ()]


def offset_of(dtype: TransitionDtype, name: str) -> int:
    """Returns the bytes that come before a field."""
    assert dtype.fields
    return dtype.fields[name][1]


@functools.cache
def flat_dtype(dtype: TransitionDtype) -> TransitionDtype:
    """Returns a dtype for the same memory, in which all the fields of an observation are one vector of floats.

    Agents take observations in that form: the features, the bytes of any images, and then any action mask.
    """
    observation_names = [
        field.name for field in fields_of(dtype) if offset_of(dtype, field.name) < offset_of(dtype, "actions")
    ]
    observation_size = offset_of(dtype, "actions") // _WORD.itemsize
    fields = []
    for field in fields_of(dtype):
        name = field.name.removeprefix(NEXT)
        if name == "observations":
            fields.append(Field(field.name, _WORD, (observation_size,)))
        elif name not in observation_names:
            fields.append(field)
    return struct_of(fields)


def flat_view(transitions: Transitions) -> Transitions:
    return transitions.view(flat_dtype(transitions.dtype))


def word_count(dtype: TransitionDtype) -> int:
    return dtype.itemsize // _WORD.itemsize


def as_words(transitions: Transitions) -> NDArray[np.float32]:
    """Returns a view with one more axis, which has each transition's memory as 32-bit words."""
    return transitions[..., None].view(_WORD)


def from_words(words: NDArray[np.float32], dtype: TransitionDtype) -> Transitions:
    return np.ascontiguousarray(words).view(dtype)[..., 0]


def copy(transitions: Transitions) -> Transitions:
    return from_words(as_words(transitions).copy(), transitions.dtype)


def concatenate(parts: list[Transitions], axis: int = 0) -> Transitions:
    return from_words(np.concatenate([as_words(part) for part in parts], axis), parts[0].dtype)


@functools.cache
def encode_dtype(dtype: TransitionDtype) -> str:
    """Returns the fields as JSON, for another process."""
    return json.dumps([(name, np.dtype(kind).str, shape) for name, kind, shape in fields_of(dtype)])


@functools.lru_cache
def decode_dtype(text: str) -> TransitionDtype:
    fields: list[Any] = json.loads(text)
    return struct_of(Field(name, kind, tuple(shape)) for name, kind, shape in fields)
