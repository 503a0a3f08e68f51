"""Observations as fresh float32 vectors, checked against their space."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from triga.core.error_text import InvalidEnvValue
from triga.core.errors import shorten
from triga.kernels.interfaces import Floats

Encoder = Callable[[Any], Floats]


def describe(space: spaces.Space[Any]) -> dict[str, Any]:
    """Its fields of Spaces."""
    vector = all(isinstance(leaf, _VECTOR_SPACES) for leaf in _leaves(space))
    return {
        "features": (spaces.flatdim(space) or None) if vector else None,
        "pixels": any(_is_image(leaf) or _looks_like_one(leaf) for leaf in _leaves(space)),
    }


def make_encoder(
    space: spaces.Space[Any], what: str = "an observation", dtype: type[np.floating[Any]] = np.float32
) -> Encoder:
    """Lays values out as gymnasium.spaces.flatten does, which itself checks nothing. Images go to [0, 1]."""
    if isinstance(space, spaces.Dict):
        return _joined({key: make_encoder(part, f"{what}[{key!r}]", dtype) for key, part in space.items()}, what)
    if isinstance(space, spaces.Tuple):
        return _joined({index: make_encoder(part, f"{what}[{index}]", dtype) for index, part in enumerate(space)}, what)
    if isinstance(space, spaces.Discrete):
        return _one_hot(np.array(space.start), np.array(space.n), what)
    if isinstance(space, spaces.MultiDiscrete):
        return _one_hot(space.start, space.nvec, what)
    encode = _numbers(space.shape or (), dtype, what)
    return (lambda value: encode(value) / np.float32(255)) if _is_image(space) else encode


_VECTOR_SPACES = (spaces.Box, spaces.MultiBinary, spaces.Discrete, spaces.MultiDiscrete)


def _numbers(shape: tuple[int, ...], dtype: type[np.floating[Any]], what: str) -> Encoder:
    squeezed = tuple(length for length in shape if length != 1)

    def encode(value: Any) -> Floats:
        try:
            array: Floats = np.asarray(value, dtype)
        except (TypeError, ValueError, RuntimeError, OverflowError):
            raise InvalidEnvValue(f"returned {what} that is not an array of numbers: {shorten(value)}.") from None
        if array.shape != shape and array.squeeze().shape != squeezed:
            raise InvalidEnvValue(f"returned {what} of shape {array.shape}, but its space declares {shape}.")
        array = array.flatten()  # a copy: the environment may write into its own again
        # On short vectors, Python's sum is several times faster than NumPy.
        if not (math.isfinite(sum(array.tolist())) if len(array) < 64 else np.isfinite(array).all()):
            raise InvalidEnvValue(f"returned {what} that is not finite in float32: {shorten(value)}.")
        return array

    return encode


def _one_hot(starts: Any, counts: Any, what: str) -> Encoder:
    read = _numbers(counts.shape, np.float64, what)
    starts, counts = starts.ravel(), counts.ravel().astype(np.int64)
    offsets, size = np.cumsum(counts) - counts, int(counts.sum())

    def encode(value: Any) -> Floats:
        indices = read(value) - starts
        if ((indices < 0) | (indices >= counts) | (indices % 1 != 0)).any():
            raise InvalidEnvValue(f"returned {what} that is not one of its space's values: {shorten(value)}.")
        vector = np.zeros(size, np.float32)
        vector[offsets + indices.astype(np.int64)] = 1
        return vector

    return encode


def _joined(parts: Mapping[Any, Encoder], what: str) -> Encoder:
    """In the space's order, whatever the order of a value's keys."""

    def encode(value: Any) -> Floats:
        try:
            items = [value[key] for key in parts] if len(value) == len(parts) else None
        except (LookupError, TypeError):
            items = None
        if items is None:
            raise InvalidEnvValue(
                f"returned {what} without exactly its space's parts, {list(parts)}: {shorten(value)}."
            )
        return np.concatenate([part(item) for part, item in zip(parts.values(), items, strict=True)])

    return encode


def _leaves(space: spaces.Space[Any]) -> list[spaces.Space[Any]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = space.values() if isinstance(space, spaces.Dict) else space
        return [leaf for part in parts for leaf in _leaves(part)]
    return [space]


def _is_image(space: spaces.Space[Any]) -> bool:
    """By Stable-Baselines3's rule, so that the same environments count as pixels."""
    is_bytes = isinstance(space, spaces.Box) and len(space.shape) == 3 and space.dtype == np.uint8
    return is_bytes and bool((space.low == 0).all() and (space.high == 255).all())  # type: ignore[attr-defined]


def _looks_like_one(space: spaces.Space[Any]) -> bool:
    """Such as a picture that has been scaled to floats."""
    return isinstance(space, spaces.Box) and len(space.shape) == 3 and sorted(space.shape)[1] >= 20
