"""Creates and changes projects and their memberships."""

from collections.abc import Mapping

from django.db import transaction

from triga.webapp.accounts import access, audit
from triga.webapp.accounts.models import Membership, Project, Role, User

QUOTAS = {"quota_cores": "cores", "quota_gigabytes": "GB", "quota_gpus": "GPUs", "quota_fpgas": "FPGAs"}


def quota_text(project: Project) -> str:
    amounts = {unit: getattr(project, name) for name, unit in QUOTAS.items()}
    return ", ".join(f"{amount:g} {unit}" for unit, amount in amounts.items() if amount is not None) or "none"


@transaction.atomic
def create(project: Project, by: User) -> None:
    access.require_operator(by)
    project.save()
    _record_limits(project, by, "made")


@transaction.atomic
def change(project: Project, fields: Mapping[str, float | None], by: User) -> None:
    """Writes only `fields`. A project's own admins cannot raise its share."""
    access.require_operator(by)
    if fields and Project.objects.filter(pk=project.pk).update(**fields):
        project.refresh_from_db()
        _record_limits(project, by, "changed")


@transaction.atomic
def set_roles(project: Project, roles: Mapping[User, Role | None], by: User) -> None:
    """A role of None takes that person out of the project."""
    access.require_role(by, project, Role.ADMIN)
    for user, role in roles.items():
        if role is None:
            project.memberships.filter(user=user).delete()
            audit.record(by, f"took {user} out of {project}", project)
        else:
            Membership.objects.update_or_create(project=project, user=user, defaults={"role": role})
            audit.record(by, f"made {user} {'an' if role == Role.ADMIN else 'a'} {role.label} of {project}", project)


def _record_limits(project: Project, by: User, verb: str) -> None:
    audit.record(by, f"{verb} the project {project}: weight {project.weight:g}, quota {quota_text(project)}", project)
