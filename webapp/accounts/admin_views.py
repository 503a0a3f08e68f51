"""The pages on which people and projects are managed."""

from typing import Any

from django.contrib import messages
from django.core.paginator import Paginator
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_GET, require_http_methods, require_POST

from triga.webapp.accounts import access, audit, lockouts, projects, services
from triga.webapp.accounts.forms import PersonForm, ProjectForm, RoleForm
from triga.webapp.accounts.models import Role, User
from triga.webapp.accounts.views import welcome_link
from triga.webapp.notices import webhooks
from triga.webapp.notices.models import Delivery, Webhook
from triga.webapp.pages import server_url, showing_refusals, user_of
from triga.webapp.pool import selectors

_ENTRIES_PER_PAGE = 100


@never_cache
@require_http_methods(["GET", "POST"])
def people(request: HttpRequest) -> HttpResponse:
    access.require_operator(operator := user_of(request))
    if "lift" in request.POST:
        with showing_refusals(request):
            lockouts.lift(request.POST.get("lift", ""), operator)
        return redirect("people")
    form = PersonForm(request.POST or None, initial={"project": access.projects_of(operator).order_by("pk").first()})
    if form.is_valid():
        with transaction.atomic():
            services.add_user(form.instance, operator)
            if chosen := form.cleaned_data["project"]:
                projects.set_role(chosen, form.instance, form.cleaned_data["role"], operator)
        return redirect("people")
    listed = list(User.objects.prefetch_related("memberships__project").order_by("username"))
    links = [welcome_link(request, person) for person in listed]
    return _page(
        request, "people", form, people=list(zip(listed, links, strict=True)), locks=lockouts.in_force(operator)
    )


@require_POST
def change_person(request: HttpRequest, pk: int) -> HttpResponse:
    access.require_operator(user_of(request))
    with showing_refusals(request):
        services.change_user(get_object_or_404(User, pk=pk), user_of(request), request.POST.get("action", ""))
    return redirect("people")


@require_http_methods(["GET", "POST"])
def project_list(request: HttpRequest) -> HttpResponse:
    user, form = user_of(request), ProjectForm(request.POST or None)
    if form.is_bound:
        access.require_operator(user)
    if form.is_valid():
        projects.save(form.instance, user)
        return redirect(form.instance)
    usage, roles = selectors.usage_by_project(), {it.project_id: it.get_role_display() for it in user.memberships.all()}
    rows = [
        (it, roles.get(it.pk, "operator"), projects.quota_text(it), usage[it.pk]) for it in access.projects_of(user)
    ]
    return _page(request, "projects", form, rows=rows, may_audit=access.projects_of(user, Role.ADMIN).exists())


@require_http_methods(["GET", "POST"])
def project(request: HttpRequest, pk: int) -> HttpResponse:
    user, posted = user_of(request), request.POST
    shown = get_object_or_404(access.projects_of(user), pk=pk)
    quota = projects.quota_text(shown)
    form = ProjectForm(posted if "weight" in posted else None, instance=shown)
    role_form = RoleForm(posted if "username" in posted else None)
    if request.method == "POST":
        access.require_role(user, shown, Role.ADMIN)
    if "delete" in posted:
        with showing_refusals(request):
            projects.delete(shown, user)
        return redirect("projects")
    if form.is_valid():
        projects.save(shown, user)
        messages.success(request, "Saved.")
        return redirect(shown)
    if role_form.is_valid():
        projects.set_role(shown, role_form.cleaned_data["username"], role_form.cleaned_data["role"], user)
        return redirect(shown if access.has_role(user, shown, Role.VIEWER) else "projects")
    return _page(
        request,
        "project",
        role_form if role_form.errors else form,
        project=shown,
        quota=quota,
        settings_form=form,
        role_form=role_form,
        members=shown.memberships.select_related("user").order_by("user__username"),
        roles=Role.choices,
        webhook=Webhook.objects.filter(project=shown).first(),
        is_delivering=Delivery.objects.filter(webhook__project=shown).exists(),
        is_admin=access.has_role(user, shown, Role.ADMIN),
    )


@require_POST
def change_webhook(request: HttpRequest, pk: int) -> HttpResponse:
    user, posted = user_of(request), request.POST
    shown = get_object_or_404(access.projects_of(user), pk=pk)
    with showing_refusals(request):
        if "trial" in posted:
            webhooks.send_trial(shown, user)
            messages.success(request, "A trial is on its way.")
        else:
            url = posted.get("url", "")
            was_allowed = Webhook.objects.filter(project=shown, url=url.strip(), may_be_local=True).exists()
            may_be_local = "may_be_local" in posted if user.is_superuser else was_allowed
            webhooks.set_url(shown, url, may_be_local, server_url(request), user)
            messages.success(request, "Saved.")
    return redirect(shown)


@require_GET
def audit_log(request: HttpRequest) -> HttpResponse:
    page = Paginator(audit.entries_for(user_of(request)), _ENTRIES_PER_PAGE).get_page(request.GET.get("page"))
    return render(request, "accounts/audit.html", {"page": page})


def _page(request: HttpRequest, name: str, form: Any, **context: Any) -> HttpResponse:
    return render(request, f"accounts/{name}.html", {"form": form, **context}, status=422 if form.errors else 200)
