"""Finds the studies that a user may see."""

from typing import Any

from django.db.models import QuerySet
from django.shortcuts import get_object_or_404

from triga.webapp.accounts import access
from triga.webapp.accounts.models import User
from triga.webapp.studies.models import Study, StudyStep
from triga.webapp.studies.sweeps import winners


def studies_for(user: User) -> QuerySet[Study]:
    return Study.objects.filter(project__in=access.projects_of(user)).select_related("project")


def sweeps_for(user: User) -> QuerySet[StudyStep]:
    sweeps = StudyStep.objects.filter(kind="sweep", study__in=studies_for(user))
    return sweeps.select_related("study__project").order_by("-pk")


def winner_spec_for(user: User, sweep_id: int) -> dict[str, Any]:
    """Returns the spec that "Launch with these settings" starts from."""
    step = get_object_or_404(sweeps_for(user), pk=sweep_id, winner__isnull=False)
    assert step.winner
    return winners.spec_to_launch(step, step.winner)
