"""A run's states, and the one table of the ways between them."""

from django.db import models


class State(models.TextChoices):
    QUEUED = "queued"
    STARTING = "starting"
    RUNNING = "running"
    STOPPING = "stopping"
    FINISHED = "finished"
    STOPPED = "stopped"
    FAILED = "failed"
    LOST = "lost"


_ENDINGS = {State.FINISHED, State.STOPPED, State.FAILED, State.LOST}

TRANSITIONS: dict[State, set[State]] = {
    State.QUEUED: {State.STARTING, State.STOPPED},
    State.STARTING: {State.QUEUED, State.RUNNING, State.STOPPING, *_ENDINGS},
    State.RUNNING: {State.STOPPING, *_ENDINGS},
    State.STOPPING: _ENDINGS,
}
ACTIVE = tuple(TRANSITIONS)


def sources_of(target: State) -> list[State]:
    return [source for source, targets in TRANSITIONS.items() if target in targets]
