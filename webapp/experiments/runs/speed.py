"""Samples a run's recent speed, from which its time left is estimated."""

from collections.abc import Iterable, Sequence

from triga.core.protocol import Points

_MAX_SAMPLES = 10
_MIN_SECONDS_APART = 2.0

# A sample is stored as a JSON list of the step, the updates so far, and the time on the worker.
# A run with a time limit adds the seconds that are left of it.
SpeedSample = list[float]
_STEP, _UPDATES, _TIME, _SECONDS_LEFT = range(4)


def extend(samples: Sequence[SpeedSample], events: Iterable[Points], counts_updates: bool = True) -> list[SpeedSample]:
    """Takes a sample only when the run has just made updates.

    So the samples leave out the fast steps before learning starts, and span whole rounds of acting and updating.
    """
    kept = list(samples)
    for event in events:
        if kept and event.time < kept[-1][_TIME]:  # The worker's clock was set back.
            kept = []
        last = kept[-1] if kept else [0, 0, 0]
        if event.step <= last[_STEP] or (counts_updates and event.updates <= last[_UPDATES]):
            continue
        if len(kept) > 1 and last[_TIME] - kept[-2][_TIME] < _MIN_SECONDS_APART:
            kept.pop()
        kept.append([event.step, event.updates, event.time])
        if event.seconds_left is not None:
            kept[-1].append(event.seconds_left)
    return kept[-_MAX_SAMPLES:]


def seconds_left_of_limit(samples: Sequence[SpeedSample], limit: float) -> float:
    return samples[-1][_SECONDS_LEFT] if samples and len(samples[-1]) > _SECONDS_LEFT else limit


def steps_per_second(samples: Sequence[SpeedSample]) -> float | None:
    if len(samples) < 2:
        return None
    first, last = samples[0], samples[-1]
    seconds = last[_TIME] - first[_TIME]
    return (last[_STEP] - first[_STEP]) / seconds if seconds > 0 else None
