"""Divides the cores of the learner's host between the learner and the actors there, in favour of the slower side."""

import math
from typing import NamedTuple

_BUSY, _IDLE = 0.1, 0.3  # These are thresholds on the share of time that a side spends waiting.
_ACTOR_HEADROOM = 1.5
_FREE_CORE = 0.7  # The learner gets another thread only if this much of a core is unused.


class CoreSplit(NamedTuple):
    learner_threads: int
    active_actors: int  # This counts only the actors on the learner's host.


class RoleLoad(NamedTuple):
    learner_waiting: float
    actors_waiting: float
    local_actor_cores: float


def rebalance(current: CoreSplit, maximum: CoreSplit, cores: float, load: RoleLoad) -> CoreSplit:
    threads, actors = current
    learner_busy = 1 - load.learner_waiting
    if load.learner_waiting < _BUSY and load.actors_waiting > _IDLE:
        actors = min(actors, max(1, math.ceil(_ACTOR_HEADROOM * actors * (1 - load.actors_waiting))))
        if threads < maximum.learner_threads and cores - threads - load.local_actor_cores >= _FREE_CORE:
            threads += 1
    elif load.learner_waiting > _BUSY and load.actors_waiting < _IDLE:
        if threads > 1 and learner_busy * threads / (threads - 1) < 1 - _BUSY:
            threads -= 1
        # Another actor would only take turns with the others, unless a good part of a core is free.
        free_cores = cores - threads * learner_busy - load.local_actor_cores
        if not actors or free_cores >= 0.3 * load.local_actor_cores / actors:
            actors = min(maximum.active_actors, max(actors + 1, math.ceil(actors / max(0.5, learner_busy))))
    return CoreSplit(threads, actors)
