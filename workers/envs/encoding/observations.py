"""Checks observations against their space, and flattens each into a new float32 vector."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from triga.core.errors import shorten
from triga.kernels.interfaces import Floats
from triga.workers.envs.errors import InvalidEnvValue

Encoder = Callable[[Any], Floats]
_FLATTENABLE_SPACES = (spaces.Box, spaces.MultiBinary, spaces.Discrete, spaces.MultiDiscrete)
_SHORT_VECTOR = 64  # Below this length, Python's sum is several times faster than NumPy's isfinite.


class Omitted(spaces.Box):
    """Takes the place of a part that is not flattened. It has no features, whatever its value is."""

    def __init__(self) -> None:
        super().__init__(0, 0, (0,), np.float32)


def describe(space: spaces.Space[Any]) -> dict[str, Any]:
    """The fields of Spaces that describe an observation space. `features` is None if Triga cannot flatten it."""
    leaves = _leaves(space)
    features = spaces.flatdim(space) if all(isinstance(leaf, _FLATTENABLE_SPACES) for leaf in leaves) else 0
    return {"features": features or None, "pixels": any(is_image(leaf) or _has_image_shape(leaf) for leaf in leaves)}


def make_encoder(
    space: spaces.Space[Any], name: str = "an observation", dtype: type[np.floating[Any]] = np.float32
) -> Encoder:
    """The encoder lays values out as gymnasium.spaces.flatten does, but also checks them, and scales images to [0, 1].

    Its error messages refer to the value by `name`.
    """
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = {key: make_encoder(part, f"{name}[{key!r}]", dtype) for key, part in subspaces(space)}
        encode_parts = _make_composite_encoder(parts, name)
        if parts and all(_is_vector(part) for _, part in subspaces(space)):
            return _make_vectors_encoder(space, dtype, encode_parts)
        return encode_parts
    if isinstance(space, Omitted):
        nothing = np.zeros(0, dtype)
        return lambda _: nothing
    if isinstance(space, spaces.Discrete):
        return _make_one_hot_encoder(np.array(space.start), np.array(space.n), name)
    if isinstance(space, spaces.MultiDiscrete):
        return _make_one_hot_encoder(space.start, space.nvec, name)
    encode = _make_array_encoder(space.shape or (), dtype, name)
    if is_image(space):
        return lambda value: encode(value) / np.float32(255)
    return encode


def subspaces(space: spaces.Space[Any]) -> list[tuple[Any, spaces.Space[Any]]]:
    """The parts of a Dict or Tuple, each with its key or index. Any other space has none."""
    if isinstance(space, spaces.Dict):
        return list(space.items())
    return list(enumerate(space)) if isinstance(space, spaces.Tuple) else []


def _make_array_encoder(shape: tuple[int, ...], dtype: type[np.floating[Any]], name: str) -> Encoder:
    squeezed = tuple(length for length in shape if length != 1)

    def encode(value: Any) -> Floats:
        try:
            array: Floats = np.asarray(value, dtype)
        except (TypeError, ValueError, RuntimeError, OverflowError):
            raise InvalidEnvValue(f"returned {name} that is not an array of numbers: {shorten(value)}.") from None
        if array.shape != shape and array.squeeze().shape != squeezed:
            raise InvalidEnvValue(f"returned {name} of shape {array.shape}, but its space declares {shape}.")
        array = array.flatten()  # This copies, since the environment may write into its own array again.
        is_finite = math.isfinite(sum(array.tolist())) if len(array) < _SHORT_VECTOR else np.isfinite(array).all()
        if not is_finite:
            raise InvalidEnvValue(f"returned {name} that is not finite in float32: {shorten(value)}.")
        return array

    return encode


def _make_one_hot_encoder(starts: Any, counts: Any, name: str) -> Encoder:
    encode_array = _make_array_encoder(counts.shape, np.float64, name)
    starts, counts = starts.ravel(), counts.ravel().astype(np.int64)
    offsets, size = np.cumsum(counts) - counts, int(counts.sum())

    def encode(value: Any) -> Floats:
        indices = encode_array(value) - starts
        if ((indices < 0) | (indices >= counts) | (indices % 1 != 0)).any():
            raise InvalidEnvValue(f"returned {name} that is not one of its space's values: {shorten(value)}.")
        vector = np.zeros(size, np.float32)
        vector[offsets + indices.astype(np.int64)] = 1
        return vector

    return encode


def _make_composite_encoder(parts: Mapping[Any, Encoder], name: str) -> Encoder:
    """The parts are joined in the space's order, whatever the order of a value's keys."""

    def encode(value: Any) -> Floats:
        try:
            items = [value[key] for key in parts] if len(value) == len(parts) else None
        except (LookupError, TypeError):
            items = None
        if items is None:
            raise InvalidEnvValue(
                f"returned {name} without exactly its space's parts, {list(parts)}: {shorten(value)}."
            )
        return np.concatenate([encode_part(item) for encode_part, item in zip(parts.values(), items, strict=True)])

    return encode


def _make_vectors_encoder(space: spaces.Space[Any], dtype: type[np.floating[Any]], encode_parts: Encoder) -> Encoder:
    """Joins a Dict or Tuple of vectors in one call. `encode_parts` takes any value that is not exactly as declared."""
    keys, shapes = [key for key, _ in subspaces(space)], [part.shape for _, part in subspaces(space)]

    def encode(value: Any) -> Floats:
        try:
            items = [value[key] for key in keys]
            if len(value) == len(keys) and [item.shape for item in items] == shapes:
                vector: Floats = np.concatenate(items, dtype=dtype)
                if type(vector) is np.ndarray and _is_finite(vector):
                    return vector
        except (LookupError, TypeError, AttributeError, ValueError, RuntimeError):
            pass
        return encode_parts(value)

    return encode


def _is_finite(vector: Floats) -> bool:
    return math.isfinite(sum(vector.tolist())) if len(vector) < _SHORT_VECTOR else bool(np.isfinite(vector).all())


def _is_vector(space: spaces.Space[Any]) -> bool:
    return type(space) in (spaces.Box, spaces.MultiBinary) and len(space.shape or ()) == 1


def _leaves(space: spaces.Space[Any]) -> list[spaces.Space[Any]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return [leaf for _, part in subspaces(space) for leaf in _leaves(part)]
    return [space]


def is_image(space: spaces.Space[Any]) -> bool:
    """This is Stable-Baselines3's rule, so that the same environments count as images."""
    if not (isinstance(space, spaces.Box) and len(space.shape) == 3 and space.dtype == np.uint8):
        return False
    return bool((space.low == 0).all() and (space.high == 255).all())


def _has_image_shape(space: spaces.Space[Any]) -> bool:
    """This also recognises an image that has been scaled to floats."""
    return isinstance(space, spaces.Box) and len(space.shape) == 3 and sorted(space.shape)[1] >= 20
