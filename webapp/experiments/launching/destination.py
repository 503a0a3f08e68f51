"""Reads from a page's address which experiment a launch clones, and which project it goes to."""

from typing import NamedTuple

from django.core.exceptions import PermissionDenied
from django.http import HttpRequest
from django.shortcuts import get_object_or_404

from triga.webapp.accounts import access
from triga.webapp.accounts.models import Project, Role
from triga.webapp.accounts.requests import request_user
from triga.webapp.experiments.models import Experiment
from triga.webapp.experiments.selectors import experiments_for

MAX_ID_DIGITS = 18  # A longer number could overflow a database's integer.


class LaunchDestination(NamedTuple):
    project: Project
    code_of: Experiment | None  # The cloned experiment, if the clone uses its code.


def cloned_by(request: HttpRequest) -> Experiment | None:
    """Returns the cloned experiment. Its document has the target steps of the named run, or of the furthest seed."""
    experiment_id, run_id = request.GET.get("clone", ""), request.GET.get("run", "")
    if not experiment_id.isdecimal():
        return None
    cloned = get_object_or_404(experiments_for(request_user(request)), pk=experiment_id[:MAX_ID_DIGITS])
    run = cloned.runs.filter(pk=run_id[:MAX_ID_DIGITS]).first() if run_id.isdecimal() else None
    cloned.document = {**cloned.document, "steps": run.target_steps} if run else cloned.current_document
    return cloned


def destination_of(request: HttpRequest) -> LaunchDestination:
    """The project is the requested one, or else the cloned experiment's, or else the one last used."""
    user, cloned = request_user(request), cloned_by(request)
    projects = {project.name: project for project in access.projects_of(user, Role.MEMBER)}
    requested = request.GET.get("project")
    if requested and requested not in projects:
        raise PermissionDenied("You are not a member of that project.")
    names = [requested, cloned.project.name if cloned else None, request.session.get("project")]
    candidates = [projects[name] for name in names if name and name in projects]
    project = candidates[0] if candidates else access.project_to_work_in(user)
    if request.session.get("project") != project.name:
        request.session["project"] = project.name
    return LaunchDestination(project, cloned if cloned and cloned.code_id and cloned.project == project else None)
