"""Counter-based random numbers. opencl/draws.cl gives the same bits.

A draw is a hash of (seed, stream, counter, index), so there is no generator state to save and every
back end samples the same batches.
"""

from enum import IntEnum
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

_MASK = 2**64 - 1
_GOLDEN = 0x9E3779B97F4A7C15
Bits: TypeAlias = Any  # an int, or an array of uint64


class Stream(IntEnum):
    """Independent sequences. Stored runs depend on these numbers."""

    WEIGHTS = 1
    EXPLORATION = 2
    REPLAY = 3
    ENVIRONMENT = 4
    EVALUATION = 5


def _absorb(key: int, word: Bits) -> Bits:
    """SplitMix64's output number `word`, from the state `key`."""
    x = (key + (word + 1) * _GOLDEN) & _MASK
    x = ((x ^ (x >> 30)) * 0xBF58476D1CE4E5B9) & _MASK
    x = ((x ^ (x >> 27)) * 0x94D049BB133111EB) & _MASK
    return x ^ (x >> 31)


def bits(seed: int, stream: Stream, counter: int, index: Bits) -> Bits:
    """32 random bits for each index."""
    return _absorb(_absorb(_absorb(seed, int(stream)), counter), index) >> 32


def below(random_bits: Bits, limit: int) -> Bits:
    return (random_bits * limit) >> 32


def uniforms(seed: int, stream: Stream, counter: int, count: int) -> NDArray[np.float64]:
    """`count` numbers in [0, 1)."""
    return np.asarray(bits(seed, stream, counter, np.arange(count, dtype=np.uint64)) / 2**32)


def explore(seed: int, step: int, rate: float, actions: int) -> int | None:
    """Epsilon-greedy's random action for this step, or None where it is greedy."""
    if (bits(seed, Stream.EXPLORATION, step, 0) >> 8) / 2**24 < float(np.float32(rate)):
        return int(below(bits(seed, Stream.EXPLORATION, step, 1), actions))
    return None
