"""Statistics over seeds: bands along a curve, and those of Agarwal et al. (2021) for final scores.

Scores come as one array for each environment. The bootstrap is stratified: it resamples the runs within each
environment, and each environment weighs the same.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr, stdtrit

from triga.core.metric_points import Float64Array

EnvScores = Sequence[Float64Array]

CONFIDENCE = 0.95
_MIN_RESAMPLES, _MAX_RESAMPLES = 1000, 5000
_MAX_CELLS = 500_000  # resamples times runs, for one estimate


class IntervalEstimate(NamedTuple):
    """A number or an array, with its 95% confidence interval. The interval of a single run is NaN."""

    value: Any
    low: Any
    high: Any


class ConfidenceBand(NamedTuple):
    centre: Float64Array
    low: Float64Array
    high: Float64Array
    counts: NDArray[np.int64]  # of the finite values at each x


def confidence_band(values: Float64Array, interquartile: bool) -> ConfidenceBand:
    """`values` is [seed, x]. The centre is the mean with Student's t interval, or the IQM with Yuen's."""
    ordered = np.sort(np.where(np.isfinite(values), values, np.nan), axis=0)
    counts = np.isfinite(ordered).sum(0)
    trimmed = counts // 4 if interquartile else np.zeros_like(counts)  # at each end
    kept = counts - 2 * trimmed
    rank, column = np.arange(len(values))[:, None], np.arange(values.shape[1])
    with np.errstate(all="ignore"):
        centre = np.where((rank >= trimmed) & (rank < counts - trimmed), ordered, 0).sum(0) / kept
        winsorised = ordered.clip(ordered[trimmed, column], ordered[counts - trimmed - 1, column])
        squares = np.nansum((winsorised - np.nansum(winsorised, 0) / counts) ** 2, 0)
        margin = stdtrit(kept - 1, (1 + CONFIDENCE) / 2) * np.sqrt(squares / (kept * (kept - 1)))
        return ConfidenceBand(centre, centre - margin, centre + margin, counts)


def interquartile_mean(scores: EnvScores) -> IntervalEstimate:
    scores = _sort_runs(scores)
    pooled = np.concatenate(scores)
    order = pooled.argsort()
    trimmed = len(pooled) // 4 / len(pooled)  # the share at each end
    weights = np.hstack(_bootstrap_weights(scores, seed=0))[:, order] / len(scores)
    # Without the rounding, an outlier would keep a weight of 1e-17, and count.
    kept = np.diff(weights.cumsum(1).clip(trimmed, 1 - trimmed), prepend=trimmed).round(12)
    return _percentile_interval(kept @ pooled[order] / kept.sum(1), scores)


def probability_of_improvement(scores: EnvScores, baseline: EnvScores) -> IntervalEstimate:
    """The probability that a run beats a run of the baseline, on an environment taken at random. A tie counts half.

    A pair is resampled in one fixed order, so swapping the two gives the mirror image of the interval.
    """
    scores, baseline = _sort_runs(scores), _sort_runs(baseline)
    scores_key, baseline_key = [runs.tolist() for runs in scores], [runs.tolist() for runs in baseline]
    if scores_key < baseline_key:
        probabilities = _resampled_improvement(scores, baseline)
    elif scores_key > baseline_key:
        probabilities = 1 - _resampled_improvement(baseline, scores)
    else:
        one_way = _resampled_improvement(scores, baseline)
        probabilities = np.concatenate([one_way, 1 - one_way[1:]])
    return IntervalEstimate(*np.round(_percentile_interval(probabilities, scores, baseline), 12))


def mann_whitney_p(scores: EnvScores, baseline: EnvScores) -> float:
    """The two-sided p-value of the probability of improvement being a half, from the normal approximation.

    It is corrected for ties and for continuity. Runs are ranked within each environment.
    """
    excess = variance = 0.0
    pair_counts = []
    for first, second in zip(scores, baseline, strict=True):
        pairs, runs = len(first) * len(second), len(first) + len(second)
        ties = np.unique(np.concatenate([first, second]), return_counts=True)[1].astype(float)
        excess += _win_matrix(first, second).mean() - 0.5
        variance += (runs + 1 - (ties**3 - ties).sum() / (runs * (runs - 1))) / (12 * pairs)
        pair_counts.append(pairs)
    if variance <= 0:
        return 1.0
    continuity = 0.5 / min(pair_counts)
    return min(1.0, 2 * float(ndtr((continuity - abs(excess)) / math.sqrt(variance))))


def performance_profile(scores: EnvScores, thresholds: Float64Array) -> IntervalEstimate:
    """The share of runs that score above each threshold."""
    scores = _sort_runs(scores)
    weights = np.hstack(_bootstrap_weights(scores, seed=3))[: 1 + _MIN_RESAMPLES] / len(scores)
    # Only the distinct columns are computed. There is at most one more of them than there are runs.
    is_above, column = np.unique(np.concatenate(scores)[:, None] > thresholds, axis=1, return_inverse=True)
    return IntervalEstimate(*(shares[column.ravel()] for shares in _percentile_interval(weights @ is_above, scores)))


def _sort_runs(scores: EnvScores) -> EnvScores:
    """The order in which runs were listed must not move an interval."""
    return [np.sort(runs) for runs in scores]


def _win_matrix(first: Float64Array, second: Float64Array) -> Float64Array:
    """Returns 1 for each pair in which the first wins, 0.5 for a tie, and 0 for a loss."""
    return 0.5 + 0.5 * np.sign(first[:, None] - second)


def _resampled_improvement(scores: EnvScores, baseline: EnvScores) -> Float64Array:
    """Returns the probability of improvement in the sample, and then in each resample."""
    runs = sum(map(len, (*scores, *baseline)))
    weights, baseline_weights = _bootstrap_weights(scores, 1, runs), _bootstrap_weights(baseline, 2, runs)
    wins = map(_win_matrix, scores, baseline)
    by_env = [(weights[env] @ matrix * baseline_weights[env]).sum(1) for env, matrix in enumerate(wins)]
    probabilities: Float64Array = np.mean(by_env, 0)
    return probabilities


def _bootstrap_weights(scores: EnvScores, seed: int, total_runs: int = 0) -> list[Float64Array]:
    """Returns, for each environment, each run's weight in each resample. The first row is the sample itself."""
    sizes = tuple(map(len, scores))
    resamples = max(_MIN_RESAMPLES, min(_MAX_RESAMPLES, _MAX_CELLS // (total_runs or sum(sizes))))
    return _sample_weights(sizes, seed, resamples)


@lru_cache(maxsize=8)  # Most methods in a comparison have the same number of runs.
def _sample_weights(sizes: tuple[int, ...], seed: int, resamples: int) -> list[Float64Array]:
    rng = np.random.default_rng(seed)
    counts = [rng.multinomial(size, np.full(size, 1 / size), resamples) for size in sizes]  # [resample, run] each
    return [np.vstack([np.ones(size), drawn]) / size for size, drawn in zip(sizes, counts, strict=True)]


def _percentile_interval(rows: Float64Array, *samples: EnvScores) -> IntervalEstimate:
    """The first row is the sample's statistic, and the others are those of its resamples."""
    if any(len(runs) < 2 for scores in samples for runs in scores):
        return IntervalEstimate(rows[0], np.nan * rows[0], np.nan * rows[0])
    return IntervalEstimate(rows[0], *np.percentile(rows[1:], [50 - 50 * CONFIDENCE, 50 + 50 * CONFIDENCE], axis=0))
