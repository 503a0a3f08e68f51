"""Converts an agent's vector of numbers to an action in the environment's own space, and reads action masks."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from gymnasium import spaces

from triga.core.errors import Diverged, shorten
from triga.kernels.interfaces import Floats
from triga.workers.envs.errors import InvalidEnvValue

Decoder = Callable[[Floats], Any]
_UNBOUNDED = 1e30  # People write float32's largest value for a side that has no bound.


def describe(space: spaces.Space[Any]) -> dict[str, Any]:
    """The fields of Spaces that describe an action space."""
    if isinstance(space, spaces.Discrete):
        return {"action_kind": "Discrete", "choices": (int(space.n),)}
    if not isinstance(space, spaces.MultiDiscrete | spaces.MultiBinary | spaces.Box) or 0 in space.shape:
        return {"action_kind": None}
    if isinstance(space, spaces.MultiDiscrete):
        return {"action_kind": "MultiDiscrete", "choices": space.nvec.ravel().tolist()}
    if isinstance(space, spaces.MultiBinary):
        return {"action_kind": "MultiBinary", "choices": (2,) * spaces.flatdim(space)}
    widest_bound = np.abs(np.array([space.low, space.high], np.float64)).max()
    bounded = space.is_bounded() and bool(widest_bound < _UNBOUNDED)
    return {"action_kind": "Box", "dimensions": space.low.size, "bounded": bounded}


def make_decoder(space: spaces.Space[Any], squashed: bool) -> Decoder:
    """The decoder returns a value of the type that space.sample() does, which is what environments expect.

    With `squashed`, the agent's numbers for a Box are in [-1, 1] and are scaled to its bounds.
    """
    dtype, shape = np.dtype(space.dtype), space.shape or ()
    if isinstance(space, spaces.Discrete):
        start, scalar_type = int(space.start), dtype.type
        to_action = cache(lambda index: scalar_type(int(index) + start))  # Making a NumPy scalar is slow.
        return lambda vector: to_action(vector.item())
    if isinstance(space, spaces.Box):
        return _make_box_decoder(space, squashed)
    starts = getattr(space, "start", 0)
    return lambda vector: (vector.reshape(shape).astype(np.int64) + starts).astype(dtype)


def _make_box_decoder(space: spaces.Box, squashed: bool) -> Decoder:
    low, high = space.low.astype(np.float64), space.high.astype(np.float64)
    offset, scale = ((low + high) / 2, (high - low) / 2) if squashed else (0.0, 1.0)
    shape, dtype = space.shape, space.dtype
    is_integer = np.dtype(dtype).kind != "f"

    def decode(vector: Floats) -> Any:
        require_no_nan(vector)
        action = np.minimum(np.maximum(offset + scale * vector.reshape(shape), low), high)
        return np.asarray(np.rint(action) if is_integer else action, dtype)

    if is_integer or shape != (1,):
        return decode
    scalar_offset, scalar_scale = np.asarray(offset).item(), np.asarray(scale).item()
    scalar_low, scalar_high = low.item(), high.item()

    def decode_scalar(vector: Floats) -> Any:
        """This uses Python's floats: for one number, NumPy's calls cost more than a simple environment's step."""
        value = scalar_offset + scalar_scale * vector.item()
        return np.array([value], dtype) if scalar_low <= value <= scalar_high else decode(vector)

    return decode_scalar


def require_no_nan(actions: Floats) -> None:
    """A simulator or a robot must never be sent NaN."""
    if math.isnan(sum(actions.ravel().tolist())):
        raise Diverged("an action became NaN")


def read_mask(value: Any, choices: tuple[int, ...], may_be_empty: bool) -> Floats:
    """Flatten a mask that has a flag for each option of each choice, in one array or in one array for each choice.

    With `may_be_empty`, a choice that allows no option is changed to allow all of them.
    """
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
