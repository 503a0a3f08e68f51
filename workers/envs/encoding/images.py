"""Recognises the images that a convolutional network can take, and packs their bytes as planes."""

import functools
import math
import operator
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from triga.core.errors import shorten
from triga.core.spaces import ImagePart, planes_first
from triga.kernels.interfaces import Floats
from triga.workers.envs.encoding import observations, precision
from triga.workers.envs.encoding.observations import Encoder, Omitted, subspaces
from triga.workers.envs.errors import InvalidEnvValue

Space = spaces.Space[Any]


class Image(NamedTuple):
    path: tuple[Any, ...]  # the keys and indices that lead to it
    space: Space
    shape: tuple[int, int, int]  # planes, height and width
    start: int  # its first column, if the whole observation were flattened

    @property
    def subscripts(self) -> str:
        return "".join(f"[{key!r}]" for key in self.path)


def shape_of(space: Space) -> tuple[int, int, int] | None:
    """The planes, height and width of a Box of bytes: a grey image, one with channels, or a stack of those."""
    if not (isinstance(space, spaces.Box) and space.dtype == np.uint8 and 2 <= len(space.shape) <= 4):
        return None
    if not (space.low.size and (space.low == 0).all() and (space.high == 255).all()):
        return None
    *planes, height, width = (space.shape[axis] for axis in planes_first(space.shape))
    return math.prod(planes), height, width


def describe(space: Space) -> dict[str, Any]:
    """The fields of Spaces that describe the images of an observation space."""
    is_composite = subspaces(space) and observations.describe(space)["features"]
    parts = [ImagePart(start=image.start, shape=image.shape) for image in find(space)] if is_composite else []
    return {"image_shape": shape_of(space), "image_parts": tuple(parts)}


def find(space: Space, path: tuple[Any, ...] = (), start: int = 0) -> Iterator[Image]:
    """Yields the images of a space that can be flattened, in its order."""
    if shape := shape_of(space):
        yield Image(path, space, shape, start)
    for key, part in subspaces(space):
        yield from find(part, (*path, key), start)
        start += spaces.flatdim(part)


def vector_parts(space: Space, image_starts: Collection[int]) -> Space:
    """Returns the space in which the images that begin at these columns have no features."""
    paths = {image.path for image in find(space) if image.start in image_starts} if image_starts else set()

    def without_images(part: Space, path: tuple[Any, ...]) -> Space:
        if path in paths:
            return Omitted()
        parts = [(key, without_images(inner, (*path, key))) for key, inner in subspaces(part)]
        if isinstance(part, spaces.Dict):
            return spaces.Dict(parts)
        return spaces.Tuple([inner for _, inner in parts]) if parts else part

    return without_images(space, ()) if paths else space


def make_encoder(space: Space, image_starts: Collection[int], offsets: Mapping[int, float]) -> Encoder:
    """The encoder flattens the vector parts, and packs the images' bytes after them, four to each float32 word.

    The images are those that begin at these columns, and `offsets` are those of the vector parts.
    """
    vector_space = vector_parts(space, image_starts)
    encode_vector = precision.make_encoder(vector_space, offsets)
    if not image_starts:
        return encode_vector
    vector_size = spaces.flatdim(vector_space)
    writers, first_byte = [], 4 * vector_size
    for image in find(space):
        if image.start in image_starts:
            writers.append(_make_writer(image, first_byte))
            first_byte += math.prod(image.shape)
    word_count = math.ceil(first_byte / 4)

    def encode(value: Any) -> Floats:
        words = np.zeros(word_count, np.float32)
        words[:vector_size] = encode_vector(value)  # This also checks that the value has every part.
        for write in writers:
            write(value, words.view(np.uint8))
        return words

    return encode


def _make_writer(part: Image, first_byte: int) -> Callable[[Any, NDArray[np.uint8]], None]:
    """The writer checks this image of an observation, and copies its planes to their place."""
    shape, subscripts = part.space.shape or (), part.subscripts
    axes, place = planes_first(shape), slice(first_byte, first_byte + math.prod(shape))
    transposed_shape = [shape[axis] for axis in axes]
    squeezed_shape = tuple(length for length in shape if length != 1)
    subject = f"an observation{subscripts}" if subscripts else "an image"

    def write(observation: Any, destination: NDArray[np.uint8]) -> None:
        value = functools.reduce(operator.getitem, part.path, observation)
        try:
            image = np.asarray(value)
            is_bytes = image.dtype == np.uint8 or ((image >= 0) & (image <= 255) & (image % 1 == 0)).all()
        except (TypeError, ValueError, RuntimeError):
            is_bytes = False
        if not is_bytes:
            raise InvalidEnvValue(f"returned {subject} that is not whole numbers from 0 to 255: {shorten(value)}.")
        if image.squeeze().shape != squeezed_shape:
            raise InvalidEnvValue(
                f"returned an observation{subscripts} of shape {image.shape}, but its space declares {shape}."
            )
        destination[place].reshape(transposed_shape)[...] = image.reshape(shape).transpose(axes)

    return write
