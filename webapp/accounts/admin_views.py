"""The People page and the audit log."""

from django.contrib import messages
from django.core.paginator import Paginator
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_GET, require_http_methods, require_POST

from triga.webapp.accounts import access, audit, lockouts, projects, services
from triga.webapp.accounts.forms import PersonForm
from triga.webapp.accounts.models import User
from triga.webapp.accounts.people import change_user
from triga.webapp.accounts.requests import errors_as_messages, request_user
from triga.webapp.accounts.views import welcome_link

_ENTRIES_PER_PAGE = 100


@never_cache
@require_http_methods(["GET", "POST"])
def people(request: HttpRequest) -> HttpResponse:
    operator = request_user(request)
    access.require_operator(operator)
    tokens = services.all_tokens(operator)
    if "lift" in request.POST:
        with errors_as_messages(request):
            lockouts.lift(request.POST.get("lift", ""), operator)
        return redirect("people")
    token_id = request.POST.get("revoke", "")
    if token_id.isdecimal():
        services.revoke_token(get_object_or_404(tokens, pk=token_id[:18]), operator)
        messages.success(request, "The token is revoked.")
        return redirect("people")
    form = PersonForm(request.POST or None, initial={"project": access.projects_of(operator).order_by("pk").first()})
    if form.is_bound:
        with transaction.atomic():
            if form.is_valid():
                services.add_user(form.instance, operator)
                if chosen := form.cleaned_data["project"]:
                    projects.set_roles(chosen, {form.instance: form.cleaned_data["role"]}, operator)
                return redirect("people")
    listed = User.objects.prefetch_related("memberships__project").order_by("username")
    context = {
        "form": form,
        "people": [(person, welcome_link(request, person, operator)) for person in listed],
        "tokens": tokens,
        "locks": lockouts.in_force(operator),
    }
    return render(request, "accounts/people.html", context, status=422 if form.errors else 200)


@require_POST
def change_person(request: HttpRequest, pk: int) -> HttpResponse:
    access.require_operator(request_user(request))
    with errors_as_messages(request):
        change_user(get_object_or_404(User, pk=pk), request_user(request), request.POST.get("action", ""))
    return redirect("people")


@require_GET
def audit_log(request: HttpRequest) -> HttpResponse:
    page = Paginator(audit.entries_for(request_user(request)), _ENTRIES_PER_PAGE).get_page(request.GET.get("page"))
    return render(request, "accounts/audit.html", {"page": page})
