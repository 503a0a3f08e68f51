"""From an agent's row of numbers to an action of the environment's own space, and the masks that limit them."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces

from triga.core.error_text import InvalidEnvValue
from triga.core.errors import Diverged, shorten
from triga.kernels.interfaces import Floats

Decoder = Callable[[Floats], Any]
_AS_GOOD_AS_INFINITE = 1e30  # people write float32's largest value for a side that is open


def describe(space: spaces.Space[Any]) -> dict[str, Any]:
    """Its fields of Spaces."""
    if isinstance(space, spaces.Discrete):
        return {"action_kind": "Discrete", "choices": (int(space.n),)}
    if not isinstance(space, spaces.MultiDiscrete | spaces.MultiBinary | spaces.Box) or 0 in space.shape:
        return {"action_kind": None}
    if isinstance(space, spaces.MultiDiscrete):
        return {"action_kind": "MultiDiscrete", "choices": space.nvec.ravel().tolist()}
    if isinstance(space, spaces.MultiBinary):
        return {"action_kind": "MultiBinary", "choices": (2,) * spaces.flatdim(space)}
    widest = np.abs(np.array([space.low, space.high], np.float64)).max()
    bounded = space.is_bounded() and bool(widest < _AS_GOOD_AS_INFINITE)
    return {"action_kind": "Box", "dimensions": space.low.size, "bounded": bounded}


def make_decoder(space: spaces.Space[Any], squashed: bool) -> Decoder:
    """It gives a fresh value of the type that space.sample() does, which is what environments are written against."""
    dtype, shape = np.dtype(space.dtype), space.shape or ()
    if isinstance(space, spaces.Discrete):
        start, scalar = int(space.start), dtype.type
        return lambda row: scalar(int(row.item()) + start)
    if isinstance(space, spaces.Box):
        return _box_decoder(space, squashed)
    starts = getattr(space, "start", 0)
    return lambda row: (row.reshape(shape).astype(np.int64) + starts).astype(dtype)


def _box_decoder(space: spaces.Box, squashed: bool) -> Decoder:
    low, high = space.low.astype(np.float64), space.high.astype(np.float64)
    middle, reach = ((low + high) / 2, (high - low) / 2) if squashed else (0.0, 1.0)
    shape, dtype, is_whole = space.shape, space.dtype, np.dtype(space.dtype).kind != "f"

    def decode(row: Floats) -> Any:
        require_no_nan(row)
        action = np.minimum(np.maximum(middle + reach * row.reshape(shape), low), high)
        return np.asarray(np.rint(action) if is_whole else action, dtype)

    if is_whole or shape != (1,):
        return decode
    centre, half, least, most = (np.asarray(each).item() for each in (middle, reach, low, high))

    def decode_one(row: Floats) -> Any:
        """The same in Python's floats: for one number, NumPy's calls cost more than a simple environment's step."""
        value = centre + half * row.item()
        return np.array([value], dtype) if least <= value <= most else decode(row)

    return decode_one


def require_no_nan(chosen: Floats) -> None:
    """A simulator or a robot is never sent NaN."""
    if math.isnan(sum(chosen.ravel().tolist())):
        raise Diverged("an action became NaN")


def read_mask(value: Any, choices: tuple[int, ...], may_be_empty: bool) -> Floats:
    """One flag for each option of each choice, in one array or one for each choice."""
    try:
        parts = value if isinstance(value, tuple | list) and len(value) == len(choices) else [value]
        mask = np.concatenate([np.asarray(part, np.float32).ravel() for part in parts])
    except (TypeError, ValueError, RuntimeError):
        mask = np.zeros(0, np.float32)
    if len(mask) != sum(choices) or ((mask != 0) & (mask != 1)).any():
        raise InvalidEnvValue(f"gave an action mask that is not {sum(choices)} flags: {shorten(value)}.")
    for options in np.split(mask, np.cumsum(choices[:-1], dtype=int)):
        if not options.any():
            if not may_be_empty:
                raise InvalidEnvValue(
                    f"gave an action mask that allows nothing, in an episode that goes on: {shorten(value)}."
                )
            options[:] = 1
    return mask
