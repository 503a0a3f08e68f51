"""Tells a batch from one observation by the space's shapes, and takes it apart."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from triga.core.errors import shorten
from triga.workers.envs.encoding.observations import subspaces
from triga.workers.envs.errors import InvalidEnvValue


def split_batch(space: spaces.Space[Any], value: Any) -> list[Any] | None:
    """Returns the observations of a batch, or None if the value is no batch.

    In a batch each array has one more axis than its space, in front, as a vector environment gives it. A batch of a
    Dict or Tuple may also be a list of whole observations.
    """
    shapes = _extra_axes(space, value)
    if shapes is not None and not any(shapes):
        return None
    if subspaces(space) and isinstance(value, list):
        return value if all(isinstance(item, Mapping | tuple | list) for item in value) else None
    if shapes is None or any(len(shape) != 1 for shape in shapes):
        return None
    sizes = {size for (size,) in shapes}
    if len(sizes) > 1:
        raise InvalidEnvValue(f"returned a batch whose parts differ in length: {sorted(sizes)}.")
    return _split(space, value)


def split_masks(masks: Any, space: spaces.Space[Any], choices: tuple[int, ...], count: int) -> list[Any]:
    """Takes a mask for each observation, or a tuple that has a batch of masks for each choice.

    For a `space` of actions that is a Dict or Tuple, it also takes that structure with a batch of masks for each part.
    """
    may_have_parts = subspaces(space) and isinstance(masks, Mapping | tuple)
    if may_have_parts and (by_part := _split_masks_by_part(masks, count)) is not None:
        return by_part
    is_by_choice = isinstance(masks, tuple) and [_shape_of(part) for part in masks] == [(count, n) for n in choices]
    if is_by_choice:
        return list(zip(*masks, strict=True))
    if not isinstance(masks, list | tuple | Mapping):
        masks = np.atleast_1d(masks)
    if isinstance(masks, Mapping) or len(masks) != count or any(map(_is_scalar, masks[:1])):
        raise InvalidEnvValue(f"gave {count:,} observations, and not a mask for each: {shorten(masks)}.")
    return list(masks)


def _split_masks_by_part(masks: Any, count: int) -> list[Any] | None:
    """It is None unless each part is None, or an array with a row for each observation."""
    if masks is None:
        return [None] * count
    if not isinstance(masks, Mapping | tuple):
        shape = _shape_of(masks)
        return list(masks) if shape and len(shape) > 1 and shape[0] == count else None
    rows: list[dict[Any, Any]] = [{} for _ in range(count)]
    for key, part in masks.items() if isinstance(masks, Mapping) else enumerate(masks):
        part_masks = _split_masks_by_part(part, count)
        if part_masks is None:
            return None
        for row, mask in zip(rows, part_masks, strict=True):
            row[key] = mask
    return rows if isinstance(masks, Mapping) else [tuple(row.values()) for row in rows]


def _extra_axes(space: spaces.Space[Any], value: Any) -> list[tuple[int, ...]] | None:
    """The axes that each array has in front of its space's. It is None if the value does not fit the space."""
    parts = dict(subspaces(space))
    if not parts:
        shape, declared = _shape_of(value), space.shape or ()
        if shape is None or len(shape) < len(declared):
            return None
        extra = len(shape) - len(declared)
        return [shape[:extra]] if shape[extra:] == declared else None
    if isinstance(space, spaces.Tuple) and isinstance(value, tuple | list):
        value = dict(enumerate(value))
    if not (isinstance(value, Mapping) and value.keys() == parts.keys()):
        return None
    shapes = []
    for key, part in parts.items():
        part_shapes = _extra_axes(part, value[key])
        if part_shapes is None:
            return None
        shapes += part_shapes
    return shapes


def _split(space: spaces.Space[Any], batch: Any) -> list[Any]:
    parts = {key: _split(part, batch[key]) for key, part in subspaces(space)}
    if not parts:
        return list(np.asarray(batch))
    rows = zip(*parts.values(), strict=True)
    return [dict(zip(parts, row, strict=True)) for row in rows] if isinstance(space, spaces.Dict) else list(rows)


def _is_scalar(value: Any) -> bool:
    return not isinstance(value, Mapping) and _shape_of(value) == ()


def _shape_of(value: Any) -> tuple[int, ...] | None:
    try:
        return tuple(np.shape(value))
    except (TypeError, ValueError, RuntimeError):  # It is ragged, or no array at all.
        return None
