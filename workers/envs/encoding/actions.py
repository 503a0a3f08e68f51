"""Converts between an agent's vector of numbers and an action in the environment's own space.

The vector has the index of each discrete choice's option, and then the values of each Box, both in the space's order.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import numpy as np
from gymnasium import spaces

from triga.core.errors import BadInput, Diverged
from triga.kernels.interfaces import Floats
from triga.workers.envs.encoding.observations import subspaces

Decoder = Callable[[Floats], Any]
_UNBOUNDED = 1e30  # People write float32's largest value for a side that has no bound.
_MAX_DEPTH, _MAX_PARTS = 8, 256


def describe(space: spaces.Space[Any]) -> dict[str, Any]:
    """The fields of Spaces that describe an action space. Raises BadInput for a Dict or Tuple that is too large."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return _describe_composite(space)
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


def _describe_composite(space: spaces.Space[Any]) -> dict[str, Any]:
    parts = [describe(part) for _, part in itertools.islice(_leaves(space), _MAX_PARTS + 1)]
    if len(parts) > _MAX_PARTS:
        message = f"An action may have up to {_MAX_PARTS} parts. Join some of them in one Box or MultiDiscrete."
        raise BadInput.at("env", message)
    if not (parts and all(part["action_kind"] for part in parts)):
        return {"action_kind": None}
    return {
        "action_kind": "Dict" if isinstance(space, spaces.Dict) else "Tuple",
        "choices": [options for part in parts for options in part.get("choices", ())],
        "dimensions": sum(part.get("dimensions", 0) for part in parts),
        "bounded": all(part.get("bounded", True) for part in parts),
    }


def _leaves(
    space: spaces.Space[Any], path: tuple[Any, ...] = ()
) -> Iterator[tuple[tuple[Any, ...], spaces.Space[Any]]]:
    """Yields each part that is no Dict or Tuple, with the keys that lead to it."""
    if len(path) > _MAX_DEPTH:
        raise BadInput.at("env", f"The Dicts and Tuples of an action may be nested up to {_MAX_DEPTH} deep.")
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        yield path, space
    for key, part in subspaces(space):
        yield from _leaves(part, (*path, key))


def is_same_space(first: spaces.Space[Any], second: spaces.Space[Any]) -> bool:
    """Gymnasium calls two Dicts equal whatever the order of their keys, but that order decides the agent's vector."""
    return first == second and [path for path, _ in _leaves(first)] == [path for path, _ in _leaves(second)]


def chosen_options(space: spaces.Space[Any], action: Any) -> list[int]:
    """The index of the option that an action takes in each discrete choice."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return [option for key, part in subspaces(space) for option in chosen_options(part, action[key])]
    if isinstance(space, spaces.Box):
        return []
    return list(np.ravel(np.asarray(action) - getattr(space, "start", 0)).astype(int))


def sample_allowed(space: spaces.Space[Any], mask: Floats) -> Any:
    """Draws from the space's own generators an action that the flat mask allows."""
    masks = np.split(mask, np.cumsum(describe(space)["choices"][:-1], dtype=int))
    options = [space.np_random.choice(np.flatnonzero(allowed)) for allowed in masks]
    values = [part.sample().ravel() for _, part in _leaves(space) if isinstance(part, spaces.Box)]
    return make_decoder(space, squashed=False)(np.concatenate([options, *values], dtype=np.float32))


def make_decoder(space: spaces.Space[Any], squashed: bool) -> Decoder:
    """The decoder returns a value of the type that space.sample() does, which is what environments expect.

    With `squashed`, the agent's numbers for a Box are in [-1, 1] and are scaled to its bounds.
    """
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return _make_composite_decoder(space, squashed)
    dtype, shape = np.dtype(space.dtype), space.shape or ()
    if isinstance(space, spaces.Discrete):
        start, scalar_type = int(space.start), dtype.type
        to_action = cache(lambda index: scalar_type(int(index) + start))  # Making a NumPy scalar is slow.
        return lambda vector: to_action(vector.item())
    if isinstance(space, spaces.Box):
        return _make_box_decoder(space, squashed)
    starts = getattr(space, "start", 0)
    return lambda vector: (vector.reshape(shape).astype(np.int64) + starts).astype(dtype)


def _make_composite_decoder(space: spaces.Space[Any], squashed: bool) -> Decoder:
    columns, first = {}, 0
    for path, part in sorted(_leaves(space), key=lambda leaf: isinstance(leaf[1], spaces.Box)):
        size = math.prod(part.shape or ())
        columns[path] = slice(first, first + size)
        first += size

    def make(part: spaces.Space[Any], path: tuple[Any, ...]) -> Decoder:
        decoders = {key: make(inner, (*path, key)) for key, inner in subspaces(part)}
        if isinstance(part, spaces.Dict):
            return lambda vector: {key: decode(vector) for key, decode in decoders.items()}
        if isinstance(part, spaces.Tuple):
            return lambda vector: tuple([decode(vector) for decode in decoders.values()])
        decode_part, own = make_decoder(part, squashed), columns[path]
        return lambda vector: decode_part(vector[own])

    return make(space, ())


def stack(space: spaces.Space[Any], actions: list[Any]) -> Any:
    """Joins actions as a vector environment takes them: each array has one more axis, in front."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = {key: stack(part, [action[key] for action in actions]) for key, part in subspaces(space)}
        return parts if isinstance(space, spaces.Dict) else tuple(parts.values())
    return np.array(actions, space.dtype).reshape(len(actions), *(space.shape or ()))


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
