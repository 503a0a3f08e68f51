"""Smooths a curve along the x axis, so that how often a run logs does not change its smoothed curve."""

import math
from collections.abc import Iterable

import numpy as np

from triga.core.metric_points import Float64Array

_INTERVALS = 200  # A curve's span counts as this many intervals, since a run logs this many points by default.


def compute_half_life(weight: float, spans: Iterable[float]) -> float:
    """Returns the distance that halves a value's weight, if the average keeps `weight` over each interval of a span.

    A chart's curves share one half-life, so that they can be compared at each x. It comes from the shortest of their
    spans, because a longer curve's half-life would flatten a short curve.
    """
    shortest = min((span for span in spans if span > 0), default=0.0)
    return shortest / _INTERVALS * math.log(0.5) / math.log(weight)


def smooth(x: Float64Array, y: Float64Array, half_life: float) -> Float64Array:
    """Returns the exponentially weighted mean of the curve up to each x, with straight lines between its points.

    The mean is taken from the first point on, so it is not drawn towards zero. It skips values that are not finite.
    """
    finite = np.isfinite(y)
    values = y[finite]
    with np.errstate(all="ignore"):
        lengths = np.diff(x[finite]) * math.log(2) / half_life
        # The integral of the weight over each segment, and the part of it that goes to the segment's later end.
        masses = -np.expm1(-lengths)
        later = np.where(lengths > 0, 1 - masses / lengths, 0)
        totals = _decaying_sums(later * values[1:] + (masses - later) * values[:-1], np.exp(-lengths))
        mass_so_far = -np.expm1(-lengths.cumsum())
        means = np.where(mass_so_far > 0, totals / mass_so_far, values[1:])
    result = y.copy()
    result[np.flatnonzero(finite)[1:]] = means
    return result


def _decaying_sums(terms: Float64Array, decays: Float64Array) -> Float64Array:
    """Solves sums[i] = decays[i] * sums[i - 1] + terms[i] by a prefix scan, which needs no loop over the points."""
    sums, decays = terms.copy(), decays.copy()
    shift = 1
    while shift < len(sums):
        sums[shift:] += decays[shift:] * sums[:-shift]
        decays[shift:] = decays[shift:] * decays[:-shift]
        shift *= 2
    return sums
