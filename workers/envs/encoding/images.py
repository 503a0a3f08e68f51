"""Recognises the observations that a convolutional network can take, and packs their bytes as planes."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces

from triga.core.errors import shorten
from triga.core.spaces import planes_first
from triga.kernels.interfaces import Floats
from triga.workers.envs.encoding.observations import Encoder
from triga.workers.envs.errors import InvalidEnvValue


def shape_of(space: spaces.Space[Any]) -> tuple[int, int, int] | None:
    """The planes, height and width of a Box of bytes: a grey image, one with channels, or a stack of those."""
    if not (isinstance(space, spaces.Box) and space.dtype == np.uint8 and 2 <= len(space.shape) <= 4):
        return None
    if not ((space.low == 0).all() and (space.high == 255).all()):
        return None
    *planes, height, width = (space.shape[axis] for axis in planes_first(space.shape))
    return math.prod(planes), height, width


def make_encoder(space: spaces.Space[Any]) -> Encoder:
    """The encoder packs the planes' bytes into the bits of float32 words, four to each."""
    shape = space.shape or ()
    axes, size = planes_first(shape), math.prod(shape)
    transposed_shape = [shape[axis] for axis in axes]
    squeezed_shape = tuple(length for length in shape if length != 1)
    word_count = math.ceil(size / 4)

    def encode(value: Any) -> Floats:
        try:
            image = np.asarray(value)
            is_bytes = image.dtype == np.uint8 or ((image >= 0) & (image <= 255) & (image % 1 == 0)).all()
        except (TypeError, ValueError, RuntimeError):
            is_bytes = False
        if not is_bytes:
            raise InvalidEnvValue(f"returned an image that is not whole numbers from 0 to 255: {shorten(value)}.")
        if image.squeeze().shape != squeezed_shape:
            raise InvalidEnvValue(f"returned an observation of shape {image.shape}, but its space declares {shape}.")
        words = np.zeros(word_count, np.float32)
        words.view(np.uint8)[:size].reshape(transposed_shape)[...] = image.reshape(shape).transpose(axes)
        return words

    return encode
