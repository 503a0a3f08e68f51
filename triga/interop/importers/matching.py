"""Tests whether log files come from one run, by what they hold."""

from collections.abc import Sequence

import numpy as np

from triga.core.metric_points import EVALUATION_RETURN, TRAINING_RETURN, Float64Array
from triga.interop.importers.files import EPISODE_RETURN, LogFile, LogKind
from triga.interop.importers.series import running_mean
from triga.interop.importers.sources import LogSource, positive_steps

MIN_AGREEMENT = 0.5
_LOCKSTEP_EPISODES = 10
_SAMPLES = 20  # This many of a metric's first values are compared. They tell seeds apart better than its last.
_EPISODES_UNDER_WAY = 64  # how many episodes a sum of lengths may lag behind the true step of a VecMonitor


def are_close(first: Float64Array, second: Float64Array) -> np.typing.NDArray[np.bool_]:
    """Allows for an event file's float32 and for a monitor's six decimals."""
    with np.errstate(all="ignore"):
        return np.isclose(first, second, rtol=1e-6, atol=1e-6, equal_nan=True)


def overlap_in_time(first: Sequence[LogFile], second: Sequence[LogFile], slack: float = 0) -> bool:
    """Files without a clock may overlap with any."""
    begins = [min(file.began or 0 for file in files) for files in (first, second)]
    if not all(begins):
        return True
    return max(begins) <= slack + min(max(file.ended for file in files) for files in (first, second))


def are_in_lockstep(first: LogFile, second: LogFile) -> bool:
    """Whether two monitors can be those of one VecEnv, whose environments all take a step before any takes the next.

    Seeds that trained side by side overlap in time too, but one of them is ahead. Only the first episodes are looked
    at, because a later reset drops the steps of an unfinished episode.
    """
    if len({first.env, second.env} - {""}) > 1 or not overlap_in_time([first], [second]):
        return False
    episodes = [file.points[EPISODE_RETURN][:_LOCKSTEP_EPISODES] for file in (first, second)]
    if min(map(len, episodes)) < _LOCKSTEP_EPISODES or first.began is None or second.began is None:
        return True
    both = np.concatenate(episodes)
    by_time = both[np.lexsort((both["step"], both["milliseconds"]))]
    return bool((np.diff(by_time["step"]) >= 0).all())


def distance_to_continuation(earlier: Sequence[LogFile], later: LogFile) -> int | None:
    """Returns how many steps `later` begins from the end of `earlier`, or None if it does not continue them.

    A resumed run logs each of the same metrics from a later step. Another seed logs them from the start again.
    """
    distances = []
    for name in later.points:
        writers = [file for file in earlier if name in file.points and len(positive_steps(file, name))]
        steps = positive_steps(later, name)
        if not writers or not len(steps):
            continue
        if later.began is not None and later.began < writers[-1].ended:
            return None
        first_steps = positive_steps(writers[0], name)
        first, last = int(first_steps[0]), int(positive_steps(writers[-1], name)[-1])
        # Metrics that are logged at the ends of episodes begin at slightly different steps in each seed.
        scatter = max(1.5 * np.diff(first_steps[:_SAMPLES]).max(initial=0), 0.02 * (last - first))
        if steps[0] <= min(last, first + scatter):
            return None
        if len(steps) > 1 and steps[0] <= 1.5 * np.median(np.diff(steps[:_SAMPLES])):
            return None  # It began at step 0, and only logs less often.
        distances.append(abs(int(steps[0]) - last))
    return min(distances, default=None)


def measure_agreement(first: LogSource, second: LogSource) -> float | None:
    """Returns the share of values on which two sources of different kinds agree, or None if they share none."""
    if second.kind == LogKind.MONITOR:
        first, second = second, first
    if first.kind == LogKind.MONITOR:
        return _share_of_logged_means(first, second)
    shares = []
    for name in (first.series.keys() & second.series.keys()) - first.without_own_step - second.without_own_step:
        both = first.series[name], second.series[name]
        start = max(points["step"][0] for points in both)
        left, right = (points[points["step"].searchsorted(start) :][:_SAMPLES] for points in both)
        _, in_left, in_right = np.intersect1d(left["step"], right["step"], return_indices=True)
        if len(in_left):
            shares.append(float(are_close(left["value"][in_left], right["value"][in_right]).mean()))
            if shares[-1] <= MIN_AGREEMENT:
                break
    return min(shares, default=None)


def holds_evaluations_of(monitor: LogSource, logger: LogSource) -> bool:
    """Whether the monitor's episodes, in equal batches, give the logger's evaluations."""
    if EVALUATION_RETURN not in logger.series:
        return False
    returns, means = monitor.series[EPISODE_RETURN]["value"], logger.series[EVALUATION_RETURN]["value"]
    if len(returns) % len(means) or (returns == returns[0]).all():
        return False
    with np.errstate(all="ignore"):
        return bool(are_close(returns.reshape(len(means), -1).mean(axis=1), means).all())


def _share_of_logged_means(monitor: LogSource, logger: LogSource) -> float | None:
    """Stable-Baselines3 logs the mean of the last 100 episodes, which its monitors list."""
    if TRAINING_RETURN not in logger.series:
        return None
    logged = logger.series[TRAINING_RETURN]
    logged = logged[np.sort(np.unique(logged["value"], return_index=True)[1])[:_SAMPLES]]
    # The logger saw the episodes by the step at which each ended, and then by the rank of its environment.
    by_rank = sorted(monitor.files, key=lambda file: (len(file.name), file.name))
    episodes = np.concatenate([file.points[EPISODE_RETURN] for file in by_rank])
    episodes = episodes[episodes["step"] <= logged["step"][-1] // len(by_rank)]
    if not len(episodes):
        return 0.0
    episodes = episodes[np.argsort(episodes["step"], kind="stable")]
    means = running_mean(episodes["value"])
    ends = episodes["step"].searchsorted(logged["step"] // len(by_rank), "right")
    recent = (ends[:, None] - 1 - np.arange(_EPISODES_UNDER_WAY)).clip(min=0)
    return float(are_close(means[recent], logged["value"][:, None]).any(axis=1).mean())
