from datetime import datetime
from typing import Any

from ninja import Field, Router, Schema
from ninja.pagination import paginate

from triga.webapp.accounts import access, audit

router = Router()


class ProjectOut(Schema):
    name: str
    weight: float
    quota_cores: float | None
    quota_gigabytes: float | None
    quota_gpus: float | None
    quota_fpgas: float | None


class AuditEntryOut(Schema):
    time: datetime
    actor: str
    action: str
    project: str | None = Field(None, alias="project.name")


@router.get("projects", response=list[ProjectOut])
@paginate
def list_projects(request: Any) -> Any:
    return access.projects_of(request.auth)


@router.get("audit", response=list[AuditEntryOut])
@paginate
def list_audit_entries(request: Any) -> Any:
    """Newest first. An operator sees all, and a project's admin that project's."""
    return audit.entries_for(request.auth)
