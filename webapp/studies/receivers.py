"""Lets a study refuse changes to the experiments that it still needs."""

from collections.abc import Sequence
from typing import Any

from django.dispatch import receiver

from triga.webapp.experiments import signals
from triga.webapp.experiments.models import Experiment, Run
from triga.webapp.studies import protection


@receiver(signals.before_delete)
def check_delete(runs: Sequence[Run], **kwargs: Any) -> None:
    protection.require_deletable(runs)


@receiver(signals.before_add_seeds)
def check_add_seeds(experiment: Experiment, **kwargs: Any) -> None:
    protection.require_extendable(experiment)


@receiver(signals.before_resume)
def check_resume(runs: Sequence[Run], steps: int | None, **kwargs: Any) -> list[Run]:
    return protection.filter_resumable(runs, steps)
