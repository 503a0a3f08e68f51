"""Statistics over seeds: bands along a curve, and those of Agarwal et al. (2021) for final scores.

Scores come as one array for each environment. The bootstrap draws runs within each, and each weighs the same.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr, stdtrit

Numbers = NDArray[np.float64]
Scores = Sequence[Numbers]

CONFIDENCE = 0.95
_RESAMPLES = 5000
_MOST_CELLS = 500_000  # resamples times runs, for one estimate; there are never under 1,000 resamples


class Estimate(NamedTuple):
    """With its 95% interval, which is NaN where one run leaves nothing to go by."""

    value: Any
    low: Any
    high: Any


def band(values: Numbers, trims: bool) -> tuple[Estimate, NDArray[np.int64]]:
    """Of each column's finite values, and their count: the mean with Student's t, or the IQM with Yuen's interval."""
    ordered = np.sort(np.where(np.isfinite(values), values, np.nan), axis=0)
    count = np.isfinite(ordered).sum(0)
    cut, rank, column = count // 4 * trims, np.arange(len(values))[:, None], np.arange(values.shape[1])
    kept = count - 2 * cut
    with np.errstate(all="ignore"):
        centre = np.where((rank >= cut) & (rank < count - cut), ordered, 0).sum(0) / kept
        winsorised = ordered.clip(ordered[cut, column], ordered[count - cut - 1, column])
        squares = np.nansum((winsorised - np.nansum(winsorised, 0) / count) ** 2, 0)
        margin = stdtrit(kept - 1, (1 + CONFIDENCE) / 2) * np.sqrt(squares / (kept * (kept - 1)))
        return Estimate(centre, centre - margin, centre + margin), count


def interquartile_mean(scores: Scores) -> Estimate:
    scores = _sorted(scores)
    pooled = np.concatenate(scores)
    order, cut = pooled.argsort(), len(pooled) // 4 / len(pooled)
    weights = np.hstack(_weights(scores, seed=0))[:, order] / len(scores)
    kept = np.diff(weights.cumsum(1).clip(cut, 1 - cut), prepend=cut).round(12)  # or an outlier's 1e-17 would count
    return _estimate(kept @ pooled[order] / kept.sum(1), scores)


def probability_of_improvement(scores: Scores, baseline: Scores) -> Estimate:
    """That a run of the first beats a run of the second, on an environment taken at random. A tie counts half.

    A pair is resampled in one fixed order, so swapping the two gives the mirror image of the interval.
    """
    scores, baseline = _sorted(scores), _sorted(baseline)
    ours, theirs = ([each.tolist() for each in sample] for sample in (scores, baseline))
    if ours < theirs:
        chances = _chances(scores, baseline)
    elif ours > theirs:
        chances = 1 - _chances(baseline, scores)
    else:
        one_way = _chances(scores, baseline)
        chances = np.concatenate([one_way, 1 - one_way[1:]])
    return Estimate(*np.round(_estimate(chances, scores, baseline), 12))


def mann_whitney_p(scores: Scores, baseline: Scores) -> float:
    """The two-sided p-value of that probability being a half, from the normal approximation.

    It is corrected for ties and for continuity. Runs are ranked within each environment.
    """
    excess = variance = 0.0
    for ours, theirs in zip(scores, baseline, strict=True):
        pairs, runs = len(ours) * len(theirs), len(ours) + len(theirs)
        ties = np.unique(np.concatenate([ours, theirs]), return_counts=True)[1].astype(float)
        excess += _wins(ours, theirs).mean() - 0.5
        variance += (runs + 1 - (ties**3 - ties).sum() / (runs * (runs - 1))) / (12 * pairs)
    if variance <= 0:
        return 1.0
    half_a_pair = 0.5 / min(len(ours) * len(theirs) for ours, theirs in zip(scores, baseline, strict=True))
    return min(1.0, 2 * float(ndtr((half_a_pair - abs(excess)) / math.sqrt(variance))))


def performance_profile(scores: Scores, thresholds: Numbers) -> Estimate:
    """The share of runs that score above each threshold."""
    scores = _sorted(scores)
    weights = np.hstack(_weights(scores, seed=3))[:1001] / len(scores)
    # Only the distinct answers are worked out: there is one more of them than there are runs, at most.
    above, places = np.unique(np.concatenate(scores)[:, None] > thresholds, axis=1, return_inverse=True)
    return Estimate(*(each[places.ravel()] for each in _estimate(weights @ above, scores)))


def _sorted(scores: Scores) -> Scores:
    """The order in which runs were listed must not move an interval."""
    return [np.sort(each) for each in scores]


def _wins(ours: Numbers, theirs: Numbers) -> Numbers:
    return 0.5 + 0.5 * np.sign(ours[:, None] - theirs)


def _chances(scores: Scores, baseline: Scores) -> Numbers:
    """The probability of improvement in the sample, and then in each resample."""
    runs = sum(map(len, (*scores, *baseline)))
    environments = zip(scores, baseline, _weights(scores, 1, runs), _weights(baseline, 2, runs), strict=True)
    by_environment = [(own @ _wins(ours, theirs) * other).sum(1) for ours, theirs, own, other in environments]
    chances: Numbers = np.mean(by_environment, 0)
    return chances


def _weights(scores: Scores, seed: int, runs: int = 0) -> list[Numbers]:
    """For each environment, each run's share of each resample. The first row is the sample itself."""
    sizes = tuple(map(len, scores))
    return _drawn(sizes, seed, max(1000, min(_RESAMPLES, _MOST_CELLS // (runs or sum(sizes)))))


@lru_cache(maxsize=8)  # most contenders have as many runs as each other
def _drawn(sizes: tuple[int, ...], seed: int, resamples: int) -> list[Numbers]:
    random = np.random.default_rng(seed)
    return [np.vstack([np.ones(it), random.multinomial(it, np.full(it, 1 / it), resamples)]) / it for it in sizes]


def _estimate(rows: Numbers, *samples: Scores) -> Estimate:
    if any(len(each) < 2 for scores in samples for each in scores):
        return Estimate(rows[0], np.nan * rows[0], np.nan * rows[0])
    return Estimate(rows[0], *np.percentile(rows[1:], [50 - 50 * CONFIDENCE, 50 + 50 * CONFIDENCE], axis=0))
