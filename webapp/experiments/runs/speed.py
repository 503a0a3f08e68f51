"""A run's recent speed, from which its time left is estimated."""

from collections.abc import Iterable, Sequence

from triga.core.protocol import Points

_SAMPLES = 10
_SECONDS_APART = 2.0

Sample = list[float]  # the step, the updates so far, and the time on the worker


def extend(samples: Sequence[Sample], events: Iterable[Points], counts_updates: bool = True) -> list[Sample]:
    """Samples are taken only when the run has just made updates.

    So they leave out the fast steps before learning starts, and span whole rounds of acting and updating.
    """
    kept = list(samples)
    for event in events:
        if kept and event.time < kept[-1][2]:  # the worker's clock was set back
            kept = []
        last_step, last_updates, _ = kept[-1] if kept else (0, 0, 0)
        if event.step <= last_step or (counts_updates and event.updates <= last_updates):
            continue
        if len(kept) > 1 and kept[-1][2] - kept[-2][2] < _SECONDS_APART:
            kept.pop()
        kept.append([event.step, event.updates, event.time])
    return kept[-_SAMPLES:]


def steps_per_second(samples: Sequence[Sample]) -> float | None:
    if len(samples) < 2 or samples[-1][2] <= samples[0][2]:
        return None
    return (samples[-1][0] - samples[0][0]) / (samples[-1][2] - samples[0][2])
