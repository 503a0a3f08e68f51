"""The pages for signing in, and for a user's own account."""

from typing import Any

from django.contrib import messages
from django.contrib.auth import login, update_session_auth_hash
from django.contrib.auth.decorators import login_not_required
from django.contrib.auth.views import LoginView
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_http_methods

from triga.core.errors import BadInput
from triga.webapp.accounts import audit, people, services
from triga.webapp.accounts.forms import PasswordForm, WelcomeForm
from triga.webapp.accounts.models import User
from triga.webapp.accounts.requests import errors_as_messages, request_user
from triga.webapp.accounts.welcome_links import make_welcome_token, user_for_welcome_token
from triga.webapp.common.conflicts import Conflict


class SignIn(LoginView):
    template_name = "accounts/sign_in.html"
    http_method_names = ["get", "head", "post"]

    def get_context_data(self, **context: Any) -> dict[str, Any]:
        return super().get_context_data(awaiting_admin=not services.has_accounts(), **context)

    def form_valid(self, form: Any) -> HttpResponse:
        audit.record(form.get_user(), "signed in")
        return super().form_valid(form)


@login_not_required
@require_http_methods(["GET", "POST"])
def welcome(request: HttpRequest, token: str) -> HttpResponse:
    user = user_for_welcome_token(token)
    if user is None:
        return render(request, "accounts/welcome.html", status=410)
    is_first = user.last_login is None and user == services.first_admin()
    form = WelcomeForm(request.POST or None, instance=user)
    form.fields["username"].disabled = not is_first
    if form.is_valid():
        try:
            people.set_own_password(user, form.cleaned_data["password1"], form.cleaned_data["username"])
        except Conflict:
            return render(request, "accounts/welcome.html", status=410)
        login(request, user, "django.contrib.auth.backends.ModelBackend")
        return redirect("home")
    return render(request, "accounts/welcome.html", {"form": form, "is_first": is_first})


@never_cache
@require_http_methods(["GET", "POST"])
def account(request: HttpRequest) -> HttpResponse:
    user, posted = request_user(request), request.POST
    form = PasswordForm(request)
    if form.is_valid():
        with errors_as_messages(request):
            people.set_own_password(user, form.cleaned_data["new_password1"])
            update_session_auth_hash(request, user)
            messages.success(request, "Your password is changed.")
        return redirect("account")
    token_id = posted.get("revoke", "")
    if token_id.isdecimal():
        services.revoke_token(get_object_or_404(user.tokens, pk=token_id[:18]), user)
        messages.success(request, "The token is revoked.")
        return redirect("account")
    context: dict[str, Any] = {"form": form, "tokens": user.tokens.order_by("pk")}
    status = 422 if form.errors else 200
    if "make_token" in posted:
        try:
            context["secret"], status = services.create_own_token(user, posted.get("name", "")), 201
        except (BadInput, Conflict) as refusal:
            messages.error(request, str(refusal))
            context["typed_name"], status = posted.get("name", ""), 422
    return render(request, "accounts/account.html", context, status=status)


def welcome_link(request: HttpRequest, person: User, operator: User) -> str:
    if person.has_usable_password() or not person.is_active:
        return ""
    return request.build_absolute_uri(reverse("welcome", args=[make_welcome_token(person, operator)]))
