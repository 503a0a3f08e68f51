"""Deletes a project, with the code snapshots that it has stored."""

from django.db import transaction
from django.db.models import ProtectedError

from triga.webapp.accounts import access, audit
from triga.webapp.accounts.models import Project, User
from triga.webapp.common.conflicts import Conflict
from triga.webapp.experiments.files import code
from triga.webapp.experiments.models import Code


@transaction.atomic
def delete_project(project: Project, by: User) -> None:
    access.require_operator(by)
    if Project.objects.count() == 1:
        raise Conflict("The last project cannot be deleted.")
    code.discard_unused(Code.objects.filter(project=project))
    try:
        project.delete()
    except ProtectedError:
        raise Conflict(f"{project} still has experiments or studies. Delete them first.") from None
    audit.record(by, f"deleted the project {project}")
