"""Predicts where a spec would run, and how fast, if it were launched now."""

from typing import Any, NamedTuple

from django.db import transaction

from triga.core import spec_review
from triga.core.errors import BadInput
from triga.core.spec import parse_spec
from triga.webapp.accounts import access
from triga.webapp.accounts.models import Project, Role, User
from triga.webapp.experiments.launching import admission, placing, profiles
from triga.webapp.experiments.models import Experiment
from triga.webapp.experiments.runs.allocations import read_allocations
from triga.webapp.pool import selectors
from triga.webapp.scheduling.capacity import FreeCapacity
from triga.webapp.scheduling.placement.types import Placement
from triga.webapp.scheduling.resources import MILLI


class LaunchPreview(NamedTuple):
    placements: list[Placement]  # The best is first.
    passed_over: list[Placement]
    is_measuring: bool  # Workers are profiling, so a later preview may differ.
    notes: list[str]


def preview_launch(
    document: Any, user: User, project: Project, measure: bool, code_of: Experiment | None = None
) -> LaunchPreview:
    """`measure` asks the workers for the profiles that are missing. Raises BadInput, as a launch would."""
    access.require_role(user, project, Role.MEMBER)
    spec = parse_spec(document, selectors.algorithm_names())
    spec_review.refuse_ineffective_settings(spec)
    experiment = Experiment(project=project, document=spec.model_dump())
    if code_of:
        experiment.code, experiment.code_modules = code_of.code, code_of.code_modules
    admission.admit(experiment)
    hosts = selectors.read_hosts()
    free_capacity = FreeCapacity.after(hosts, read_allocations())
    with transaction.atomic():
        if measure:
            is_measuring = profiles.request_missing(experiment, free_capacity, again=True)
        else:
            is_measuring = profiles.is_awaited(experiment)
    placer = placing.Placer(experiment, hosts)
    quota_cores = selectors.project_limits(project).quota.cores / MILLI
    min_cores = 2 if spec.must_split else 1

    def cores_per_seed(capacity: FreeCapacity) -> float:
        return min(quota_cores, max(min_cores, placing.spare_cores(capacity, placer.hosts) // len(spec.seeds)))

    notes = [*experiment.warnings, *placer.costs.errors]
    try:
        composition = placer.compose(spec.steps, free_capacity, cores_per_seed(free_capacity))
    except BadInput:
        composition = placer.compose(spec.steps, None, cores_per_seed(FreeCapacity(hosts)), as_if_open=True)
        notes.append("Its devices are busy or offline now, so it would wait. This is for when they are free.")
    return LaunchPreview(composition.placements, composition.passed_over, is_measuring, notes)
