"""The pages of projects: their people, weights, quotas and webhooks."""

from typing import Any

from django.contrib import messages
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_http_methods, require_POST

from triga.core.errors import BadInput, shorten
from triga.webapp.accounts import access, projects
from triga.webapp.accounts.forms import NewMemberForm, ProjectForm
from triga.webapp.accounts.models import Membership, Project, Role
from triga.webapp.accounts.requests import errors_as_messages, request_user, server_url
from triga.webapp.common.form_edits import FormEdit, conflict_message, number_text
from triga.webapp.experiments.runs.allocations import usage_by_project
from triga.webapp.notifications import webhooks
from triga.webapp.notifications.models import Delivery, Webhook
from triga.webapp.projects import deletion


@require_http_methods(["GET", "POST"])
def project_list(request: HttpRequest) -> HttpResponse:
    user, form = request_user(request), ProjectForm(request.POST or None)
    if form.is_bound:
        access.require_operator(user)
        with transaction.atomic():
            if form.is_valid():
                projects.create(form.instance, user)
                return redirect(form.instance)
    usage = usage_by_project()
    roles = {membership.project_id: membership.get_role_display() for membership in user.memberships.all()}
    rows = [
        (project, roles.get(project.pk, "operator"), projects.quota_text(project), usage[project.pk])
        for project in access.projects_of(user)
    ]
    context = {"form": form, "rows": rows, "may_audit": access.projects_of(user, Role.ADMIN).exists()}
    return render(request, "projects/projects.html", context, status=422 if form.errors else 200)


@require_http_methods(["GET", "POST"])
def project_page(request: HttpRequest, pk: int) -> HttpResponse:
    user, posted = request_user(request), request.POST
    if request.method == "GET":
        return _render_project(request, get_object_or_404(access.projects_of(user), pk=pk))
    with transaction.atomic():
        project = get_object_or_404(access.projects_of(user), pk=pk)
        access.require_role(user, project, Role.ADMIN)
        if "delete" in posted:
            with errors_as_messages(request):
                deletion.delete_project(project, user)
            return redirect("projects")
        if "weight" in posted:
            return _save_limits(request, project)
        if "username" in posted:
            return _add_member(request, project)
        return _save_roles(request, project)


@require_POST
@transaction.atomic
def change_webhook(request: HttpRequest, pk: int) -> HttpResponse:
    user = request_user(request)
    project = get_object_or_404(access.projects_of(user), pk=pk)
    access.require_role(user, project, Role.ADMIN)
    typed = {name: text for name, text in request.POST.items() if name != "may_be_local"}
    # Only operators have the checkbox, and a browser leaves out one that is not ticked.
    if user.is_superuser and "url" in typed:
        typed["may_be_local"] = request.POST.get("may_be_local", "")
    edit = _webhook_edit(project, typed)
    try:
        _save_webhook(request, project, edit)
    except BadInput as error:
        return _render_project(request, project, 422, webhook_edit=edit, webhook_problem=error.problems[0].message)
    if "trial" in request.POST:
        with errors_as_messages(request):
            webhooks.send_test(project, user)
            messages.success(request, "A test message is on its way.")
    return redirect(project)


def _save_limits(request: HttpRequest, project: Project) -> HttpResponse:
    access.require_operator(request_user(request))
    edit = _limits_edit(project, request.POST)
    form = ProjectForm(edit.values, instance=Project.objects.get(pk=project.pk))
    for name, message in edit.conflicts.items():
        form.add_error(name, message)
    if not form.is_valid():
        return _render_project(request, project, 422, form=form)
    projects.change(project, {name: form.cleaned_data[name] for name in edit.changes}, request_user(request))
    messages.success(request, "Saved.")
    return redirect(project)


def _add_member(request: HttpRequest, project: Project) -> HttpResponse:
    form = NewMemberForm(project, request.POST)
    if not form.is_valid():
        return _render_project(request, project, 422, member_form=form)
    person = form.cleaned_data["username"]
    projects.set_roles(project, {person: form.cleaned_data["role"]}, request_user(request))
    messages.success(request, f"Added {person} to the project.")
    return redirect(project)


def _save_roles(request: HttpRequest, project: Project) -> HttpResponse:
    """Saves every row that was changed, also when the button was one row's Remove."""
    user, posted = request_user(request), request.POST
    people = {_role_field(member): member.user for member in project.memberships.select_related("user")}
    edit, roles = _roles_edit(project, posted), {role.label: role for role in Role}
    problems = [f"{people[field]}: {message}" for field, message in edit.conflicts.items()]
    problems += [f"There is no role {shorten(label)}." for label in edit.changes.values() if label not in roles]
    for field in posted.keys() - people.keys():
        if field.startswith("role-") and posted[field] != posted.get(f"initial-{field}"):
            name = shorten(field.removeprefix("role-"))
            problems.append(f"{name} is no longer in the project, so nothing was saved. Save again for the other rows.")
    if problems:
        return _render_project(request, project, 422, members=_member_rows(project, edit), role_problems=problems)
    changes = {people[field]: roles.get(label) for field, label in edit.changes.items()}
    if removed := people.get(f"role-{posted.get('remove', '')}"):
        changes[removed] = None
    projects.set_roles(project, changes, user)
    messages.success(request, "Saved.")
    return redirect(project if access.has_role(user, project, Role.VIEWER) else "projects")


def _save_webhook(request: HttpRequest, project: Project, edit: FormEdit) -> None:
    if not edit.changes:
        return
    user, posted, url = request_user(request), request.POST, edit.values["url"]
    # The permission is for one address, so a change to either needs the address that the page showed.
    if posted.get("initial-url", edit.stored["url"]) != edit.stored["url"]:
        raise BadInput.at("url", conflict_message(edit.stored["url"]))
    may_be_local = user.is_superuser and "may_be_local" in posted and bool(edit.values["may_be_local"])
    webhooks.set_url(project, url, may_be_local, server_url(request), user)
    messages.success(request, "Saved.")


def _limits_edit(project: Project, posted: Any) -> FormEdit:
    return FormEdit({name: number_text(getattr(project, name)) for name in ("weight", *projects.QUOTAS)}, posted)


def _roles_edit(project: Project, posted: Any) -> FormEdit:
    members = project.memberships.select_related("user")
    return FormEdit({_role_field(member): member.get_role_display() for member in members}, posted)


def _webhook_edit(project: Project, posted: Any) -> FormEdit:
    webhook = Webhook.objects.filter(project=project).first() or Webhook()
    return FormEdit({"url": webhook.url, "may_be_local": "on" if webhook.may_be_local else ""}, posted)


def _role_field(member: Membership) -> str:
    return f"role-{member.user.username}"


def _member_rows(project: Project, edit: FormEdit) -> list[tuple[Membership, str]]:
    """Returns each member with the role that is selected in their row."""
    members, selected = project.memberships.select_related("user").order_by("user__username"), edit.values
    return [(member, selected.get(_role_field(member), member.get_role_display())) for member in members]


def _render_project(request: HttpRequest, project: Project, status: int = 200, **overrides: Any) -> HttpResponse:
    limits = _limits_edit(project, {}).stored
    context = {
        "project": project,
        "quota": projects.quota_text(project),
        "limits": limits,
        "form": ProjectForm(instance=project, initial=dict(limits)),
        "member_form": NewMemberForm(project),
        "members": _member_rows(project, _roles_edit(project, {})),
        "roles": Role.labels,
        "webhook": Webhook.objects.filter(project=project).first(),
        "webhook_edit": _webhook_edit(project, {}),
        "is_delivering": Delivery.objects.filter(webhook__project=project).exists(),
        "is_admin": access.has_role(request_user(request), project, Role.ADMIN),
    }
    return render(request, "projects/project.html", context | overrides, status=status)
