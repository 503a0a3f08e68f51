"""The audit log, which records who did what."""

from django.db.models import QuerySet

from triga.webapp.accounts import access
from triga.webapp.accounts.models import AuditEntry, Project, Role, User

SYSTEM, COMMAND_LINE = "(Triga)", "(command line)"  # no user can have these names


def record(actor: User | str, action: str, project: Project | None = None) -> None:
    AuditEntry.objects.create(actor=str(actor), action=action, project=project)


def entries_for(user: User) -> QuerySet[AuditEntry]:
    entries = AuditEntry.objects.select_related("project")
    return entries if user.is_superuser else entries.filter(project__in=access.projects_of(user, Role.ADMIN))
