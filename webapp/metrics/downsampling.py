"""Reduces a metric's points to fewer, by buckets of consecutive points."""

import math

import numpy as np
from numpy.typing import NDArray

from triga.core.metric_points import Float64Array, PointArray


def downsample(points: PointArray, max_points: int) -> PointArray:
    """Keeps the points that shape the curve: its ends, and each bucket's lowest, highest and first non-finite."""
    if len(points) <= max_points:
        return points
    bucket_size = math.ceil(len(points) / ((max_points - 2) // 3))
    buckets = np.pad(points["value"], (0, -len(points) % bucket_size), mode="edge").reshape(-1, bucket_size)
    finite = np.isfinite(buckets)
    lowest = np.where(finite, buckets, np.inf).argmin(1)
    highest = np.where(finite, buckets, -np.inf).argmax(1)
    non_finite = np.where(finite.all(1), lowest, finite.argmin(1))
    indices = (np.array([lowest, highest, non_finite]) + bucket_size * np.arange(len(buckets))).ravel()
    last = len(points) - 1
    return points.take(np.unique(np.append(indices, [0, last]).clip(max=last)))


def bucket_means(values: Float64Array, weights: Float64Array | float, starts: NDArray[np.int64]) -> Float64Array:
    """Returns the weighted mean of each bucket's finite values, or NaN where it has none."""
    finite = np.isfinite(values)
    weights = np.where(finite, weights, 0)
    with np.errstate(all="ignore"):
        return np.add.reduceat(np.where(finite, values, 0) * weights, starts) / np.add.reduceat(weights, starts)


def mean_points(points: PointArray, buckets: int) -> PointArray:
    """Returns the middle point of each bucket, with the bucket's mean as its value."""
    edges = np.linspace(0, len(points), buckets + 1).astype(int)
    means: PointArray = points[(edges[:-1] + edges[1:]) // 2]
    means["value"] = bucket_means(points["value"], 1, edges[:-1])
    return means
