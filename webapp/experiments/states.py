"""A run's states, and the one table of the ways between them."""

from django.db import models


class State(models.TextChoices):
    QUEUED = "queued"
    STARTING = "starting"
    RUNNING = "running"
    STOPPING = "stopping"
    PAUSED = "paused"
    FINISHED = "finished"
    STOPPED = "stopped"
    FAILED = "failed"
    LOST = "lost"


ENDINGS = {State.FINISHED, State.STOPPED, State.FAILED, State.LOST}

TRANSITIONS: dict[State, set[State]] = {
    State.QUEUED: {State.STARTING, State.PAUSED, State.STOPPED},
    State.STARTING: {State.QUEUED, State.RUNNING, State.STOPPING, State.PAUSED, *ENDINGS},
    State.RUNNING: {State.QUEUED, State.STOPPING, *ENDINGS},
    State.STOPPING: {State.QUEUED, State.PAUSED, *ENDINGS},
    State.PAUSED: {State.QUEUED, State.STOPPED},
    **{ending: {State.QUEUED} for ending in ENDINGS},
}
ON_A_DEVICE = (State.STARTING, State.RUNNING, State.STOPPING)
ACTIVE = (State.QUEUED, *ON_A_DEVICE)
RESUMABLE = (State.PAUSED, State.STOPPED, State.FAILED, State.LOST)


def sources_of(target: State) -> list[State]:
    return [source for source, targets in TRANSITIONS.items() if target in targets]
