"""Counter-based random numbers. The OpenCL kernels compute the same bits.

A random number is a hash of (seed, stream, counter, index). So there is no generator state to save, and every back end
samples the same batches.
"""

import math
from collections.abc import Callable
from contextvars import ContextVar
from enum import IntEnum
from typing import Any, TypeAlias, cast

import numpy as np
from numpy.typing import NDArray

_MASK = 2**64 - 1
_GOLDEN = 0x9E3779B97F4A7C15
Bits: TypeAlias = Any  # an int, or an array of uint64


class Stream(IntEnum):
    """Independent sequences of random numbers. Stored runs depend on these values."""

    WEIGHTS = 1
    EXPLORATION = 2
    REPLAY = 3
    ENVIRONMENT = 4
    EVALUATION = 5
    POLICY = 6  # sampling an action
    ACTION_NOISE = 7
    UPDATE = 8  # noise inside a loss
    SHUFFLE = 9
    SHARD = 10
    TORCH_UPDATE = 11  # torch's random operations in a compiled update
    TORCH_ACTING = 12  # and in compiled acting


# While the compiler traces an agent, this records a draw in place of making it.
TRACED_DRAW: ContextVar[Callable[[str, Stream, Any, tuple[int, ...]], Any] | None] = ContextVar("draw", default=None)


def _splitmix64(state: int, index: Bits) -> Bits:
    """Returns output number `index` of the SplitMix64 generator that starts from `state`."""
    x = (state + (index + 1) * _GOLDEN) & _MASK
    x = ((x ^ (x >> 30)) * 0xBF58476D1CE4E5B9) & _MASK
    x = ((x ^ (x >> 27)) * 0x94D049BB133111EB) & _MASK
    return x ^ (x >> 31)


def _hash(seed: int, stream: Stream, counter: int, index: Bits) -> Bits:
    return _splitmix64(_splitmix64(_splitmix64(seed, int(stream)), counter), index)


def bits(seed: int, stream: Stream, counter: int, index: Bits) -> Bits:
    """Returns 32 random bits for each index."""
    return _hash(seed, stream, counter, index) >> 32


def below(random_bits: Bits, limit: Any) -> Bits:
    """Maps 32 random bits to an integer in [0, limit)."""
    return (random_bits * limit) >> 32


def bits_array(seed: int, stream: Stream, counter: int, *shape: int) -> NDArray[np.uint64]:
    """Returns the bits for the indices from 0 up, in an array of this shape."""
    return np.asarray(bits(seed, stream, counter, np.arange(math.prod(shape), dtype=np.uint64))).reshape(shape)


def to_unit_interval(random_bits: NDArray[np.uint64]) -> NDArray[np.float32]:
    """Maps 32 random bits to a float in [0, 1)."""
    return (random_bits >> 8).astype(np.float32) * np.float32(2**-24)


def uniforms(seed: int, stream: Stream, counter: int, *shape: int) -> NDArray[np.float32]:
    if draw := TRACED_DRAW.get():
        return cast(NDArray[np.float32], draw("uniform", stream, counter, shape))
    return to_unit_interval(bits_array(seed, stream, counter, *shape))


def normals(seed: int, stream: Stream, counter: int, *shape: int) -> NDArray[np.float32]:
    """Applies the Box-Muller transform to two parts of one hash."""
    if draw := TRACED_DRAW.get():
        return cast(NDArray[np.float32], draw("normal", stream, counter, shape))
    hashes = _hash(seed, stream, counter, np.arange(math.prod(shape), dtype=np.uint64))
    radius = np.sqrt(-2 * np.log(((hashes >> 40) + 1) / 2**24))
    angle = np.pi * ((hashes & 0xFFFFFF) / 2**24 - 0.5)
    return np.asarray(radius * np.sin(angle), np.float32).reshape(shape)


def permutation(seed: int, counter: int, count: int) -> NDArray[np.int64]:
    """Uses the inside-out Fisher-Yates shuffle."""
    order = [0] * count
    positions = below(bits_array(seed, Stream.SHUFFLE, counter, count), np.arange(1, count + 1, dtype=np.uint64))
    for index, position in enumerate(positions.tolist()):
        order[index] = order[position]
        order[position] = index
    return np.array(order)
