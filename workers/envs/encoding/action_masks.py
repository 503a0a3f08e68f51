"""Checks an action mask in any of its forms, and flattens it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from triga.core.errors import shorten
from triga.kernels.interfaces import Floats
from triga.workers.envs.encoding import actions
from triga.workers.envs.encoding.observations import subspaces
from triga.workers.envs.errors import InvalidEnvValue


def read_mask(
    value: Any, choices: tuple[int, ...], may_be_empty: bool, space: spaces.Space[Any] | None = None
) -> Floats:
    """Flatten a mask that has a flag for each option of each choice, in one array or in one array for each choice.

    For a `space` that is a Dict or Tuple, it may also have the space's own structure. With `may_be_empty`, a choice
    that allows no option is changed to allow all of them.
    """
    has_parts = isinstance(space, spaces.Dict | spaces.Tuple)
    mask = _flatten_parts(value, space) if has_parts and value is not None else None
    if mask is None:
        mask = _flatten(value, choices)
    if mask is None or ((mask != 0) & (mask != 1)).any():
        forms = ", nor a mask for each discrete part of the action" if has_parts else ""
        raise InvalidEnvValue(f"gave an action mask that is not {sum(choices)} flags{forms}: {shorten(value)}.")
    for options in np.split(mask, np.cumsum(choices[:-1], dtype=int)):
        if not options.any():
            if not may_be_empty:
                raise InvalidEnvValue(
                    f"gave an action mask that allows nothing, in an episode that goes on: {shorten(value)}."
                )
            options[:] = 1
    return mask


def _flatten(value: Any, choices: tuple[int, ...]) -> Floats | None:
    """It is None if the value is not a number for each option."""
    try:
        parts = value if isinstance(value, tuple | list) and len(value) == len(choices) else [value]
        mask = np.concatenate([np.asarray(part, np.float32).ravel() for part in parts])
    except (TypeError, ValueError, RuntimeError):
        return None
    return mask if len(mask) == sum(choices) else None


def _flatten_parts(value: Any, space: Any) -> Floats | None:
    """It is None if the value lacks the space's structure. A part whose mask is None or left out allows everything."""
    parts = dict(subspaces(space))
    if not parts:
        choices = () if isinstance(space, spaces.Box) else tuple(actions.describe(space).get("choices", ()))
        if value is None:
            return np.ones(sum(choices), np.float32)
        return _flatten(value, choices) if choices else None
    if value is None:
        value = {}
    elif isinstance(space, spaces.Tuple) and isinstance(value, tuple | list) and len(value) == len(parts):
        value = dict(enumerate(value))
    if not (isinstance(value, Mapping) and value.keys() <= parts.keys()):
        return None
    masks = [_flatten_parts(value.get(key), part) for key, part in parts.items()]
    valid = [mask for mask in masks if mask is not None]
    return np.concatenate(valid) if len(valid) == len(masks) else None
