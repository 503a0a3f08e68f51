"""Preempts the runs that scheduling/fair_share/preemption.py chose."""

from collections.abc import Mapping

from triga.webapp.experiments.runs import lifecycle
from triga.webapp.experiments.states import State


def preempt_runs(reasons: Mapping[int, str]) -> None:
    """Each run saves a checkpoint and goes back to the queue. Batched runs share one allocation, so they all go."""
    for victim, reason in reasons.items():
        for run in lifecycle.runs_in_batch(victim):
            lifecycle.interrupt(run, State.QUEUED, reason)
