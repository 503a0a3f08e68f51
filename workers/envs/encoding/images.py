"""Observations that a convolutional network can take, and their bytes as planes."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces

from triga.core.error_text import InvalidEnvValue
from triga.core.errors import shorten
from triga.core.spaces import planes_first
from triga.kernels.interfaces import Floats
from triga.workers.envs.encoding.observations import Encoder


def shape_of(space: spaces.Space[Any]) -> tuple[int, int, int] | None:
    """Planes, height and width, for a Box of bytes: a grey picture, one with channels, or a stack of those."""
    if not (isinstance(space, spaces.Box) and space.dtype == np.uint8 and 2 <= len(space.shape) <= 4):
        return None
    if not ((space.low == 0).all() and (space.high == 255).all()):
        return None
    *planes, height, width = (space.shape[axis] for axis in planes_first(space.shape))
    return math.prod(planes), height, width


def make_encoder(space: spaces.Space[Any]) -> Encoder:
    """To float32 words whose bits are the planes' bytes."""
    shape = space.shape or ()
    axes, size = planes_first(shape), math.prod(shape)
    turned, squeezed = [shape[axis] for axis in axes], tuple(length for length in shape if length != 1)

    def encode(value: Any) -> Floats:
        try:
            picture = np.asarray(value)
            is_bytes = picture.dtype == np.uint8 or ((picture >= 0) & (picture <= 255) & (picture % 1 == 0)).all()
        except (TypeError, ValueError, RuntimeError):
            is_bytes = False
        if not is_bytes:
            raise InvalidEnvValue(f"returned a picture that is not whole numbers from 0 to 255: {shorten(value)}.")
        if picture.squeeze().shape != squeezed:
            raise InvalidEnvValue(f"returned an observation of shape {picture.shape}, but its space declares {shape}.")
        words = np.zeros(-(-size // 4), np.float32)
        words.view(np.uint8)[:size].reshape(turned)[...] = picture.reshape(shape).transpose(axes)
        return words

    return encode
