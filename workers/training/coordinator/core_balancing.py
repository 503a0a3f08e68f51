"""Moving the cores of the learner's host between it and the actors there, towards the side that is behind."""

import math
from typing import NamedTuple

_BUSY, _IDLE = 0.1, 0.3  # shares of time spent waiting
_SLACK = 1.5
_FREE_CORE = 0.7


class CoreSplit(NamedTuple):
    threads: int  # the learner's
    actors: int  # those on its host that get orders


class RoleLoad(NamedTuple):
    learner_waiting: float
    actors_waiting: float
    actors_cores: float  # that those on its host use


def rebalance(now: CoreSplit, most: CoreSplit, cores: float, strain: RoleLoad) -> CoreSplit:
    threads, actors = now
    if strain.learner_waiting < _BUSY and strain.actors_waiting > _IDLE:
        actors = min(actors, max(1, math.ceil(_SLACK * actors * (1 - strain.actors_waiting))))
        threads += threads < most.threads and cores - threads - strain.actors_cores >= _FREE_CORE
    elif strain.learner_waiting > _BUSY and strain.actors_waiting < _IDLE:
        if threads > 1 and (1 - strain.learner_waiting) * threads / (threads - 1) < 1 - _BUSY:
            threads -= 1
        # One more would only take turns with the others, unless it finds a good part of a core.
        free = cores - threads * (1 - strain.learner_waiting) - strain.actors_cores
        if not actors or free >= 0.3 * strain.actors_cores / actors:
            actors = min(most.actors, max(actors + 1, math.ceil(actors / max(0.5, 1 - strain.learner_waiting))))
    return CoreSplit(threads, actors)
