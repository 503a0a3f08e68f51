"""A transition is a set of named fields, each with a shape and a type. An array of them has a structured dtype."""

import functools
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Transitions: TypeAlias = NDArray[np.void]
TransitionDtype: TypeAlias = np.dtype[np.void]
Field: TypeAlias = tuple[str, type[np.generic], tuple[int, ...]]  # a name, a type and a shape

NEXT = "next_"  # Each field of an observation appears again under this prefix.


@functools.cache
def transition_dtype(
    features: int, action_size: int, mask_size: int = 0, image_shape: tuple[int, ...] | None = None
) -> TransitionDtype:
    """Lays the fields out as a C compiler lays out a struct. An image takes the place of the features."""
    observation: list[Field] = [
        ("observations", np.uint8, image_shape) if image_shape else ("observations", np.float32, (features,))
    ]
    if mask_size:
        observation.append(("masks", np.float32, (mask_size,)))
    fields: list[Any] = [
        *observation,
        ("actions", np.float32, (action_size,)),
        *[(NEXT + name, kind, shape) for name, kind, shape in observation],
        ("rewards", np.float32, ()),
        ("discounts", np.float32, ()),  # zero where the episode terminated
        ("continues", np.float32, ()),  # zero where the episode terminated or was truncated
    ]
    return np.dtype(fields, align=True)
