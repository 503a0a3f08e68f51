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
from triga.webapp.notifications import webhooks
from triga.webapp.notifications.models import Delivery, Webhook
from triga.webapp.pool import selectors


@require_http_methods(["GET", "POST"])
def project_list(request: HttpRequest) -> HttpResponse:
    user, form = request_user(request), ProjectForm(request.POST or None)
    if form.is_bound:
        access.require_operator(user)
        with transaction.atomic():
            if form.is_valid():
                projects.create(form.instance, user)
                return redirect(form.instance)
    usage, roles = selectors.usage_by_project(), {it.project_id: it.get_role_display() for it in user.memberships.all()}
    rows = [
        (it, roles.get(it.pk, "operator"), projects.quota_text(it), usage[it.pk]) for it in access.projects_of(user)
    ]
    context = {"form": form, "rows": rows, "may_audit": access.projects_of(user, Role.ADMIN).exists()}
    return render(request, "accounts/projects.html", context, status=422 if form.errors else 200)


@require_http_methods(["GET", "POST"])
def project(request: HttpRequest, pk: int) -> HttpResponse:
    user, posted = request_user(request), request.POST
    if request.method == "GET":
        return _page(request, get_object_or_404(access.projects_of(user), pk=pk))
    with transaction.atomic():
        shown = get_object_or_404(access.projects_of(user), pk=pk)
        access.require_role(user, shown, Role.ADMIN)
        if "delete" in posted:
            with errors_as_messages(request):
                projects.delete(shown, user)
            return redirect("projects")
        if "weight" in posted:
            return _save_limits(request, shown)
        if "username" in posted:
            return _add_member(request, shown)
        return _save_roles(request, shown)


@require_POST
@transaction.atomic
def change_webhook(request: HttpRequest, pk: int) -> HttpResponse:
    user = request_user(request)
    shown = get_object_or_404(access.projects_of(user), pk=pk)
    access.require_role(user, shown, Role.ADMIN)
    typed = {name: text for name, text in request.POST.items() if name != "may_be_local"}
    if user.is_superuser and "url" in typed:  # only they have the box, and a browser leaves out one that is not ticked
        typed["may_be_local"] = request.POST.get("may_be_local", "")
    edit = _webhook_edit(shown, typed)
    try:
        _save_webhook(request, shown, edit)
    except BadInput as error:
        return _page(request, shown, 422, webhook_edit=edit, webhook_problem=error.problems[0].message)
    if "trial" in request.POST:
        with errors_as_messages(request):
            webhooks.send_test(shown, user)
            messages.success(request, "A test message is on its way.")
    return redirect(shown)


def _save_limits(request: HttpRequest, shown: Project) -> HttpResponse:
    access.require_operator(request_user(request))
    edit = _limits_edit(shown, request.POST)
    form = ProjectForm(edit.values, instance=Project.objects.get(pk=shown.pk))
    for name, message in edit.conflicts.items():
        form.add_error(name, message)
    if not form.is_valid():
        return _page(request, shown, 422, form=form)
    projects.change(shown, {name: form.cleaned_data[name] for name in edit.changes}, request_user(request))
    messages.success(request, "Saved.")
    return redirect(shown)


def _add_member(request: HttpRequest, shown: Project) -> HttpResponse:
    form = NewMemberForm(shown, request.POST)
    if not form.is_valid():
        return _page(request, shown, 422, member_form=form)
    person = form.cleaned_data["username"]
    projects.set_roles(shown, {person: form.cleaned_data["role"]}, request_user(request))
    messages.success(request, f"Added {person} to the project.")
    return redirect(shown)


def _save_roles(request: HttpRequest, shown: Project) -> HttpResponse:
    """Saves every row that was changed, also when the button was one row's Remove."""
    user, posted = request_user(request), request.POST
    people = {_role_field(member): member.user for member in shown.memberships.select_related("user")}
    edit, roles = _roles_edit(shown, posted), {role.label: role for role in Role}
    problems = [f"{people[field]}: {message}" for field, message in edit.conflicts.items()]
    problems += [f"There is no role {shorten(label)}." for label in edit.changes.values() if label not in roles]
    for field in posted.keys() - people.keys():
        if field.startswith("role-") and posted[field] != posted.get(f"initial-{field}"):
            name = shorten(field.removeprefix("role-"))
            problems.append(f"{name} is no longer in the project, so nothing was saved. Save again for the other rows.")
    if problems:
        return _page(request, shown, 422, members=_member_rows(shown, edit), role_problems=problems)
    changes = {people[field]: roles.get(label) for field, label in edit.changes.items()}
    if removed := people.get(f"role-{posted.get('remove', '')}"):
        changes[removed] = None
    projects.set_roles(shown, changes, user)
    messages.success(request, "Saved.")
    return redirect(shown if access.has_role(user, shown, Role.VIEWER) else "projects")


def _save_webhook(request: HttpRequest, shown: Project, edit: FormEdit) -> None:
    if not edit.changes:
        return
    user, posted, url = request_user(request), request.POST, edit.values["url"]
    # The permission is for one address, so a change to either needs the address that the page showed.
    if posted.get("initial-url", edit.stored["url"]) != edit.stored["url"]:
        raise BadInput.at("url", conflict_message(edit.stored["url"]))
    may_be_local = user.is_superuser and "may_be_local" in posted and bool(edit.values["may_be_local"])
    webhooks.set_url(shown, url, may_be_local, server_url(request), user)
    messages.success(request, "Saved.")


def _limits_edit(shown: Project, posted: Any) -> FormEdit:
    return FormEdit({name: number_text(getattr(shown, name)) for name in ("weight", *projects.QUOTAS)}, posted)


def _roles_edit(shown: Project, posted: Any) -> FormEdit:
    return FormEdit({_role_field(it): it.get_role_display() for it in shown.memberships.select_related("user")}, posted)


def _webhook_edit(shown: Project, posted: Any) -> FormEdit:
    webhook = Webhook.objects.filter(project=shown).first() or Webhook()
    return FormEdit({"url": webhook.url, "may_be_local": "on" if webhook.may_be_local else ""}, posted)


def _role_field(member: Membership) -> str:
    return f"role-{member.user.username}"


def _member_rows(shown: Project, edit: FormEdit) -> list[tuple[Membership, str]]:
    """Each member, with the role that their row has selected."""
    members, selected = shown.memberships.select_related("user").order_by("user__username"), edit.values
    return [(member, selected.get(_role_field(member), member.get_role_display())) for member in members]


def _page(request: HttpRequest, shown: Project, status: int = 200, **refused: Any) -> HttpResponse:
    limits = _limits_edit(shown, {}).stored
    context = {
        "project": shown,
        "quota": projects.quota_text(shown),
        "limits": limits,
        "form": ProjectForm(instance=shown, initial=dict(limits)),
        "member_form": NewMemberForm(shown),
        "members": _member_rows(shown, _roles_edit(shown, {})),
        "roles": Role.labels,
        "webhook": Webhook.objects.filter(project=shown).first(),
        "webhook_edit": _webhook_edit(shown, {}),
        "is_delivering": Delivery.objects.filter(webhook__project=shown).exists(),
        "is_admin": access.has_role(request_user(request), shown, Role.ADMIN),
    }
    return render(request, "accounts/project.html", context | refused, status=status)
