"""A run's states, and the table of allowed transitions."""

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


ENDED_STATES = {State.FINISHED, State.STOPPED, State.FAILED, State.LOST}
ON_DEVICE_STATES = (State.STARTING, State.RUNNING, State.STOPPING)
ACTIVE_STATES = (State.QUEUED, *ON_DEVICE_STATES)
RESUMABLE_STATES = (State.PAUSED, State.STOPPED, State.FAILED, State.LOST)

TRANSITIONS: dict[State, set[State]] = {
    State.QUEUED: {State.STARTING, State.PAUSED, State.STOPPED},
    State.STARTING: {State.QUEUED, State.RUNNING, State.STOPPING, State.PAUSED, *ENDED_STATES},
    State.RUNNING: {State.QUEUED, State.STOPPING, *ENDED_STATES},
    State.STOPPING: {State.QUEUED, State.PAUSED, *ENDED_STATES},
    State.PAUSED: {State.QUEUED, State.STOPPED},
    **{state: {State.QUEUED} for state in ENDED_STATES},
}


def states_leading_to(target: State) -> list[State]:
    return [source for source, targets in TRANSITIONS.items() if target in targets]
