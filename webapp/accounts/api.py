from datetime import datetime
from typing import Any, Literal

from django.shortcuts import get_object_or_404
from ninja import Field, Router, Schema, Status
from ninja.pagination import paginate

from triga.webapp.accounts import access, audit, projects
from triga.webapp.accounts.forms import ProjectForm, RoleForm, require_valid
from triga.webapp.accounts.models import Project, Role

router = Router()


class ProjectOut(Schema):
    name: str
    weight: float
    quota_cores: float | None
    quota_gigabytes: float | None
    quota_gpus: float | None
    quota_fpgas: float | None


class ProjectChange(Schema, extra="forbid"):
    """What is not given stays as it is. A quota of null is no limit."""

    weight: float = 1
    quota_cores: float | None = None
    quota_gigabytes: float | None = None
    quota_gpus: float | None = None
    quota_fpgas: float | None = None


class ProjectIn(ProjectChange):
    name: str


class RoleIn(Schema, extra="forbid"):
    role: Literal["viewer", "member", "admin"]


class MemberOut(Schema):
    username: str = Field(alias="user.username")
    role: str = Field(alias="get_role_display")


class AuditEntryOut(Schema):
    time: datetime
    actor: str
    action: str
    project: str | None = Field(None, alias="project.name")


@router.get("projects", response=list[ProjectOut])
@paginate
def list_projects(request: Any) -> Any:
    return access.projects_of(request.auth)


@router.post("projects", response={201: ProjectOut})
def create_project(request: Any, body: ProjectIn) -> Any:
    return Status(201, _save(request, Project(), body.model_dump()))


@router.get("projects/{name}", response=ProjectOut)
def get_project(request: Any, name: str) -> Any:
    return get_object_or_404(access.projects_of(request.auth), name=name)


@router.patch("projects/{name}", response=ProjectOut)
def change_project(request: Any, name: str, change: ProjectChange) -> Any:
    project = get_project(request, name)
    return _save(request, project, ProjectOut.from_orm(project).model_dump() | change.model_dump(exclude_unset=True))


@router.delete("projects/{name}", response={204: None})
def delete_project(request: Any, name: str) -> Any:
    projects.delete(get_project(request, name), request.auth)
    return Status(204, None)


@router.get("projects/{name}/members", response=list[MemberOut])
@paginate
def list_members(request: Any, name: str) -> Any:
    return get_project(request, name).memberships.select_related("user").order_by("user__username")


@router.put("projects/{name}/members/{username}", response={204: None})
def set_member(request: Any, name: str, username: str, body: RoleIn) -> Any:
    return _set_role(request, name, username, Role[body.role.upper()])


@router.delete("projects/{name}/members/{username}", response={204: None})
def remove_member(request: Any, name: str, username: str) -> Any:
    return _set_role(request, name, username, None)


@router.get("audit", response=list[AuditEntryOut])
@paginate
def list_audit_entries(request: Any) -> Any:
    """Newest first. An operator sees all, and a project's admin that project's."""
    return audit.entries_for(request.auth)


def _save(request: Any, project: Project, fields: dict[str, Any]) -> Project:
    access.require_operator(request.auth)
    require_valid(ProjectForm(fields, instance=project))
    projects.save(project, request.auth)
    return project


def _set_role(request: Any, name: str, username: str, role: Role | None) -> Any:
    access.require_role(request.auth, project := get_project(request, name), Role.ADMIN)
    require_valid(form := RoleForm({"username": username}))
    projects.set_role(project, form.cleaned_data["username"], role, request.auth)
    return Status(204, None)
