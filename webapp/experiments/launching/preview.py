"""What would happen if a spec were launched now."""

from typing import Any, NamedTuple

from django.db import transaction

from triga.core import spec_review
from triga.core.errors import BadInput
from triga.core.spec import parse_spec
from triga.webapp.accounts import access
from triga.webapp.accounts.models import Project, Role, User
from triga.webapp.experiments.launching import admission, placing, profiles
from triga.webapp.experiments.models import Experiment
from triga.webapp.pool import selectors
from triga.webapp.scheduling.capacity import FreeCapacity
from triga.webapp.scheduling.placement.types import Placement
from triga.webapp.scheduling.resources import MILLI


class LaunchPreview(NamedTuple):
    placements: list[Placement]  # best first
    passed_over: list[Placement]
    is_measuring: bool  # so it is worth asking again
    notes: list[str]


def preview_launch(
    document: Any, user: User, project: Project, measure: bool, code_of: Experiment | None = None
) -> LaunchPreview:
    """`measure` asks the workers for the figures that are missing. Raises BadInput, as a launch would."""
    access.require_role(user, project, Role.MEMBER)
    spec = parse_spec(document, selectors.algorithm_names())
    spec_review.refuse_ineffective_settings(spec)
    code = {"code": code_of.code, "code_modules": code_of.code_modules} if code_of else {}
    admission.admit(experiment := Experiment(project=project, document=spec.model_dump(), **code))
    hosts = selectors.read_hosts()
    room = FreeCapacity.after(hosts, selectors.read_allocations())
    with transaction.atomic():
        is_measuring = (
            profiles.request_missing(experiment, room, again=True) if measure else profiles.is_awaited(experiment)
        )
    placer, quota = placing.Placer(experiment, hosts), selectors.project_limits(project).quota.cores / MILLI

    def each_seeds(room: FreeCapacity) -> float:
        return min(quota, max(1 + spec.must_split, placing.spare_cores(room, placer.hosts) // len(spec.seeds)))

    notes = [*experiment.warnings, *placer.costs.errors]
    try:
        composition = placer.compose(spec.steps, room, each_seeds(room))
    except BadInput:
        composition = placer.compose(spec.steps, None, each_seeds(FreeCapacity(hosts)), as_if_open=True)
        notes.append("Its devices are busy or offline now, so it would wait. This is for when they are free.")
    return LaunchPreview(*composition, is_measuring, notes)
