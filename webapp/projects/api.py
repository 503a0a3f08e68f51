"""The routes for projects, their members and the audit log."""

from datetime import datetime
from typing import Any, Literal

from django.db import transaction
from ninja import Field, Router, Schema, Status
from ninja.pagination import paginate

from triga.webapp.accounts import access, audit, projects
from triga.webapp.accounts.forms import ExistingPersonForm, ProjectForm, require_valid
from triga.webapp.accounts.models import Role
from triga.webapp.projects import deletion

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
@transaction.atomic
def create_project(request: Any, body: ProjectIn) -> Any:
    access.require_operator(request.auth)
    form = ProjectForm(body.model_dump())
    require_valid(form)
    projects.create(form.instance, request.auth)
    return Status(201, form.instance)


@router.get("projects/{name}", response=ProjectOut)
def get_project(request: Any, name: str) -> Any:
    return access.project_or_404(request.auth, name)


@router.patch("projects/{name}", response=ProjectOut)
@transaction.atomic
def change_project(request: Any, name: str, change: ProjectChange) -> Any:
    project, fields = get_project(request, name), change.model_dump(exclude_unset=True)
    access.require_operator(request.auth)
    require_valid(ProjectForm(ProjectOut.from_orm(project).model_dump() | fields, instance=project))
    projects.change(project, fields, request.auth)
    return project


@router.delete("projects/{name}", response={204: None})
def delete_project(request: Any, name: str) -> None:
    deletion.delete_project(get_project(request, name), request.auth)


@router.get("projects/{name}/members", response=list[MemberOut])
@paginate
def list_members(request: Any, name: str) -> Any:
    return get_project(request, name).memberships.select_related("user").order_by("user__username")


@router.put("projects/{name}/members/{username}", response={204: None})
def set_member(request: Any, name: str, username: str, body: RoleIn) -> None:
    _set_role(request, name, username, Role[body.role.upper()])


@router.delete("projects/{name}/members/{username}", response={204: None})
def remove_member(request: Any, name: str, username: str) -> None:
    _set_role(request, name, username, None)


@router.get("audit", response=list[AuditEntryOut])
@paginate
def list_audit_entries(request: Any) -> Any:
    """Lists the entries, newest first. An operator sees all of them, and a project's admin sees that project's."""
    return audit.entries_for(request.auth)


@transaction.atomic
def _set_role(request: Any, name: str, username: str, role: Role | None) -> None:
    project = get_project(request, name)
    access.require_role(request.auth, project, Role.ADMIN)
    form = ExistingPersonForm({"username": username})
    require_valid(form)
    projects.set_roles(project, {form.cleaned_data["username"]: role}, request.auth)
