"""Permission checks. What a user may not see gives a 404, and what they may see but not change gives a 403."""

from django.core.exceptions import PermissionDenied
from django.db.models import QuerySet
from django.shortcuts import get_object_or_404

from triga.core.errors import BadInput, did_you_mean, shorten
from triga.webapp.accounts.models import Project, Role, User


def projects_of(user: User, role: Role = Role.VIEWER) -> QuerySet[Project]:
    if user.is_superuser:
        return Project.objects.all()
    return Project.objects.filter(memberships__user=user, memberships__role__gte=role)


def project_or_404(user: User, name: str) -> Project:
    return get_object_or_404(projects_of(user), name=name)


def visible_project_names(user: User, names: list[str]) -> list[str]:
    """Keeps only the names of projects that the user can see."""
    if user.is_superuser or not names:
        return names
    return list(projects_of(user).filter(name__in=names).values_list("name", flat=True))


def has_role(user: User, project: Project, role: Role) -> bool:
    return user.is_superuser or projects_of(user, role).filter(pk=project.pk).exists()


def require_role(user: User, project: Project, role: Role) -> None:
    if not has_role(user, project, role):
        raise PermissionDenied(f"Only {role.label}s of {project} can do that.")


def role_to_delete(user: User, owner: int | None) -> Role:
    """A member may delete their own work, and only an admin may delete another person's."""
    return Role.MEMBER if owner == user.pk else Role.ADMIN


def require_operator(user: User) -> None:
    if not user.is_superuser:
        raise PermissionDenied("Only the pool's operators can do that.")


def reload_user(user: User) -> User:
    """Reads the user again. In a transaction, this stops a request that began before their access was taken away."""
    if reloaded := User.objects.filter(pk=user.pk, is_active=True, session_version=user.session_version).first():
        return reloaded
    raise PermissionDenied("Your account has just been reset or deactivated.")


def project_to_work_in(user: User, name: str = "") -> Project:
    """Returns the named project. Without a name, it is the oldest of which the user is a member."""
    if not name:
        if project := projects_of(user, Role.MEMBER).order_by("pk").first():
            return project
        raise PermissionDenied("You are a member of no project. Ask an admin to add you to one.")
    visible = {project.name: project for project in projects_of(user)}
    name = name.strip().lower()
    if name not in visible:
        raise BadInput.at("project", f"You are in no project {shorten(name)}.{did_you_mean(name, visible)}")
    require_role(user, visible[name], Role.MEMBER)
    return visible[name]
