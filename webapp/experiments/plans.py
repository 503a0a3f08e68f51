"""What would happen if a spec were launched now."""

from typing import Any, NamedTuple

from django.db import transaction

from triga.webapp.accounts import access
from triga.webapp.accounts.models import Project, Role, User
from triga.webapp.experiments import admission, placing
from triga.webapp.experiments.models import Experiment
from triga.webapp.planning.composer.views import Placement
from triga.webapp.planning.room import Room
from triga.webapp.planning.views import WHOLE
from triga.webapp.pool import profiles, selectors
from triga.workers import spec_review
from triga.workers.problems import BadInput
from triga.workers.spec import parse_spec


class Plan(NamedTuple):
    placements: list[Placement]  # best first
    passed_over: list[Placement]
    is_measuring: bool  # so it is worth asking again
    notes: list[str]


def plan(document: Any, user: User, project: Project, measure: bool, code_of: Experiment | None = None) -> Plan:
    """`measure` asks the workers for the figures that are missing. Raises BadInput, as a launch would."""
    access.require_role(user, project, Role.MEMBER)
    spec = parse_spec(document, selectors.algorithm_names())
    spec_review.refuse_ineffective_settings(spec)
    code = {"code": code_of.code, "code_modules": code_of.code_modules} if code_of else {}
    admission.admit(experiment := Experiment(project=project, document=spec.model_dump(), **code))
    hosts = selectors.pool_view()
    room = Room.left_by(hosts, selectors.running_view())
    with transaction.atomic():
        is_measuring = profiles.measure(experiment, room, again=True) if measure else profiles.is_awaited(experiment)
    placer, quota = placing.Placer(experiment, hosts), selectors.project_view(project).quota.cores / WHOLE

    def each_seeds(room: Room) -> float:
        return min(quota, max(1 + spec.must_split, placing.spare_cores(room, placer.hosts) // len(spec.seeds)))

    notes = [*experiment.warnings, *placer.knowledge.problems]
    try:
        composition = placer.compose(spec.steps, room, each_seeds(room))
    except BadInput:
        composition = placer.compose(spec.steps, None, each_seeds(Room(hosts)), as_if_open=True)
        notes.append("Its devices are busy or offline now, so it would wait. This is for when they are free.")
    return Plan(*composition, is_measuring, notes)
