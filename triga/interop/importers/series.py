"""Puts a metric's logged points in order, so that its steps rise."""

import numpy as np

from triga.core.metric_points import Float64Array, PointArray


def without_replaced(points: PointArray) -> PointArray:
    """Sorts points from the order of logging into that of steps, without those that a resumed run did again.

    A single step out of order is no sign of a resumed run, if the metric then goes on from where it was. Neither
    is a last point at step 0, which is where `logger.dump()` writes when it is given no step.
    """
    steps = points["step"]
    if (np.diff(steps) >= 0).all():
        return points
    starts = np.flatnonzero(np.diff(steps, prepend=-1))  # of each group of equal steps
    distinct = steps[starts].tolist()
    is_kept = np.ones(len(distinct), bool)
    rising: list[int] = []  # the groups that make up the curve so far
    for index, step in enumerate(distinct):
        if rising and step <= distinct[rising[-1]]:
            is_last = index + 1 == len(distinct)
            is_stray = step == 0 if is_last else distinct[index + 1] > distinct[rising[-1]]
            if is_stray:
                continue
            while rising and distinct[rising[-1]] >= step:
                is_kept[rising.pop()] = False
        rising.append(index)
    return in_step_order(points[is_kept.repeat(np.diff(starts, append=len(points)))])


def in_step_order(points: PointArray) -> PointArray:
    return points[np.argsort(points["step"], kind="stable")]


def mean_at_each_step(points: PointArray) -> PointArray:
    """Merges sorted points that share a step into one, with their mean value and the time of the last."""
    starts = np.flatnonzero(np.diff(points["step"], prepend=-1))
    if len(starts) == len(points):
        return points
    sizes = np.diff(starts, append=len(points))
    merged = points[starts + sizes - 1]
    with np.errstate(all="ignore"):
        merged["value"] = np.add.reduceat(points["value"], starts) / sizes
    return merged


def running_mean(values: Float64Array, window: int = 100) -> Float64Array:
    """Returns the mean of the last `window` values at each one. Stable-Baselines3 averages 100 episodes."""
    sums = np.convolve(values, np.ones(window))[: len(values)]
    return np.asarray(sums / np.arange(1, len(values) + 1).clip(max=window), np.float64)
