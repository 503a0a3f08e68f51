"""The shape of what lies between an observation with images and the dense networks, for every back end.

Such an observation is its vector parts as floats, and then the bytes of each image. An encoder's outputs are the same
vector parts, and then the features of each image.
"""

import functools
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

from triga.kernels.interfaces import StateDict
from triga.kernels.networks import CnnShape
from triga.kernels.transitions import image_field


@dataclass(frozen=True)
class CombinedShape:
    """A convolutional network for each image of a Dict or Tuple, as in Stable-Baselines3's CombinedExtractor."""

    vector_size: int
    cnns: tuple[CnnShape, ...]
    starts: tuple[int, ...]  # each image's first column, if the whole observation were flattened
    orthogonal: bool = False

    @property
    def width(self) -> int:
        return self.vector_size + sum(cnn.width for cnn in self.cnns)

    @property
    def parameters(self) -> int:
        return sum(cnn.parameters for cnn in self.cnns)

    @property
    def multiply_adds(self) -> int:
        return sum(cnn.multiply_adds for cnn in self.cnns)

    @property
    def training_multiply_adds(self) -> int:
        return sum(cnn.training_multiply_adds for cnn in self.cnns)

    @property
    def units(self) -> int:
        return sum(cnn.units for cnn in self.cnns)

    def initial_weights(self, seed: int, number: int) -> StateDict:
        weights: StateDict = {}
        first_layer = 0
        for branch in branches(self):
            own = replace(branch.cnn, orthogonal=self.orthogonal).initial_weights(seed, number, first_layer)
            weights |= branch.with_prefix(own)
            first_layer += len(branch.cnn.layers)
        return weights


EncoderShape: TypeAlias = CnnShape | CombinedShape


class ImageBranch(NamedTuple):
    """One image of an observation, with its network."""

    cnn: CnnShape
    prefix: str  # of its arrays' names among the encoder's, such as "image0."
    start: int  # its first column, if the whole observation were flattened
    pixels: slice  # its bytes in an observation
    features: slice  # its columns in the encoder's outputs

    def with_prefix(self, arrays: StateDict) -> StateDict:
        return {self.prefix + name: array for name, array in arrays.items()}

    def under_prefix(self, arrays: StateDict) -> StateDict:
        return {name.removeprefix(self.prefix): array for name, array in arrays.items() if name.startswith(self.prefix)}


@functools.lru_cache
def branches(encoder: EncoderShape | None) -> tuple[ImageBranch, ...]:
    if not encoder:
        return ()
    if isinstance(encoder, CnnShape):
        return (ImageBranch(encoder, "", 0, slice(0, encoder.image.size), slice(0, encoder.width)),)
    found = []
    byte, column = 4 * encoder.vector_size, encoder.vector_size
    for number, (cnn, start) in enumerate(zip(encoder.cnns, encoder.starts, strict=True)):
        pixels, features = slice(byte, byte + cnn.image.size), slice(column, column + cnn.width)
        found.append(ImageBranch(cnn, f"{image_field(number)}.", start, pixels, features))
        byte, column = pixels.stop, features.stop
    return tuple(found)


def observation_words(encoder: EncoderShape) -> int:
    """Returns the 32-bit words that hold an observation, without its mask."""
    return (int(branches(encoder)[-1].pixels.stop) + 3) // 4


def image_starts(encoder: EncoderShape | None) -> tuple[int, ...]:
    """Identifies the images that stay bytes, each by its first column if the whole observation were flattened."""
    return tuple(branch.start for branch in branches(encoder))


def output_ranges(encoder: EncoderShape | None, start: int, size: int) -> list[tuple[int, int]]:
    """Returns the ranges of the encoder's outputs that come from these columns of a flattened observation.

    The first has the vector parts among them, and each further one has the features of an image.
    """
    inside = [branch for branch in branches(encoder) if start <= branch.start < start + size]
    first = start - sum(branch.cnn.image.size for branch in branches(encoder) if branch.start < start)
    end = first + size - sum(branch.cnn.image.size for branch in inside)
    return [(first, end), *((branch.features.start, branch.features.stop) for branch in inside)]
