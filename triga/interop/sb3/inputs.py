"""Changes a policy's first layers, so that it gives the same outputs for observations in another layout or scale."""

import re
from typing import Any

import numpy as np

from triga.interop.sb3 import batch_renorm, recurrent
from triga.interop.sb3.spaces import Leaf, SpaceDocument
from triga.kernels import normaliser
from triga.kernels.interfaces import StateDict
from triga.kernels.networks import BatchRenormShape

OBSERVATION_MOMENTS, RETURN_MOMENTS = f"{normaliser.PREFIX}.observations", f"{normaliser.PREFIX}.returns"
EPSILON = 1e-8  # what Triga's normaliser adds to a variance
_FIRST_DENSE_WEIGHT = re.compile(r"((online|target)\.)?(actor|critic\d*)\.0\.weight")
_FIRST_CONVOLUTION = re.compile(r"online\.(critic_)?features\.(image\d+\.)?0\.weight")


def first_weights(arrays: StateDict) -> list[str]:
    """Returns the names of the weights whose columns are the features."""
    in_front = [name for name in arrays if name.endswith(recurrent.FIRST_WEIGHTS)]
    return in_front or list(filter(_FIRST_DENSE_WEIGHT.fullmatch, arrays))


def _by_feature(arrays: StateDict) -> list[str]:
    """Returns the names of the networks' arrays whose last axis begins with the features."""
    weights = first_weights(arrays)
    return [*weights, *(name for weight in weights for name in batch_renorm.input_arrays(arrays, weight))]


def reorder(arrays: StateDict, columns: slice, order: Any) -> None:
    """Makes input `i` of these columns mean what input `order[i]` meant."""
    for name in [*_by_feature(arrays), *arrays.keys() & {OBSERVATION_MOMENTS}]:
        arrays[name] = arrays[name].copy()
        arrays[name][..., columns] = arrays[name][..., columns][..., order]


def reorder_features(arrays: StateDict, order: Any) -> None:
    """Makes the encoder's output `i` mean what output `order[i]` meant. The normaliser comes before the encoder."""
    for name in _by_feature(arrays):
        arrays[name] = np.hstack((arrays[name][..., order], arrays[name][..., len(order) :]))


def scale_pixels(arrays: StateDict, scale: float) -> None:
    """Makes the convolutional networks compute from `x` what they computed from `scale * x`."""
    for name in filter(_FIRST_CONVOLUTION.fullmatch, list(arrays)):
        arrays[name] = arrays[name] * np.float32(scale)


def fold(arrays: StateDict, renorm: BatchRenormShape | None, columns: slice, scale: Any, shift: Any = 0.0) -> None:
    """Makes the networks compute from `x` what they computed from `scale * x + shift`."""
    for name in first_weights(arrays):
        if renorm and batch_renorm.input_arrays(arrays, name):
            batch_renorm.fold(arrays, name, columns, scale, shift, renorm)
            continue
        weight, bias = arrays[name].astype(np.float64), name.replace("weight", "bias")
        arrays[bias] = (arrays[bias] + (weight[:, columns] * shift).sum(1)).astype(np.float32)
        weight[:, columns] *= scale
        arrays[name] = weight.astype(np.float32)


def scaled_moments(moments: Any, scale: float) -> Any:
    """Returns the count, mean and variance that normalise `scale * x` as `moments` normalise `x`."""
    count, mean, variance = moments
    return np.array([count, mean * scale, (variance + EPSILON) * scale**2 - EPSILON])


def channels_first_order(image: SpaceDocument) -> Any:
    """For each value of the transposed image, returns its place in the image whose channels are last."""
    return np.arange(np.prod(image["shape"])).reshape(image["shape"]).transpose(2, 0, 1).ravel()


def one_hot_order(leaf: Leaf) -> Any:
    """For each of Triga's one-hot inputs, returns Stable-Baselines3's.

    Triga counts from a space's start. Stable-Baselines3 counts from 0, and fails on a value that is not from 0 to
    n - 1. Such a value takes the input of its remainder modulo n, which no other value uses.
    """
    counts, starts = np.ravel(leaf.space["n"]), np.ravel(leaf.space["start"])
    spans = zip(np.cumsum(counts) - counts, counts, starts, strict=True)
    return np.concatenate([first + (start + np.arange(count)) % count for first, count, start in spans])
