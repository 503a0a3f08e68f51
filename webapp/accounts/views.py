"""Signing in, and a user's own account."""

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

from triga.webapp.accounts import audit, services
from triga.webapp.accounts.forms import PasswordForm, WelcomeForm
from triga.webapp.accounts.models import User
from triga.webapp.pages import showing_refusals, user_of


class SignIn(LoginView):
    template_name = "accounts/sign_in.html"
    http_method_names = ["get", "head", "post"]

    def get_context_data(self, **context: Any) -> dict[str, Any]:
        return super().get_context_data(awaiting_admin=services.welcome_token() is not None, **context)

    def form_valid(self, form: Any) -> HttpResponse:
        audit.record(form.get_user(), "signed in")
        return super().form_valid(form)


@login_not_required
@require_http_methods(["GET", "POST"])
def welcome(request: HttpRequest, token: str) -> HttpResponse:
    user = services.user_to_welcome(token)
    if user is None:
        return render(request, "accounts/welcome.html", status=410)
    is_first = user == services.first_admin()
    form = WelcomeForm(request.POST or None, instance=user)
    form.fields["username"].disabled = not is_first
    if form.is_valid():
        login(request, form.save(), "django.contrib.auth.backends.ModelBackend")
        audit.record(user, "chose a password")
        return redirect("home")
    return render(request, "accounts/welcome.html", {"form": form, "is_first": is_first})


@never_cache
@require_http_methods(["GET", "POST"])
def account(request: HttpRequest) -> HttpResponse:
    user, posted, secret = user_of(request), request.POST, None
    form = PasswordForm(request)
    if form.is_valid():
        update_session_auth_hash(request, form.save())
        audit.record(user, "changed their password")
        messages.success(request, "Your password is changed.")
        return redirect("account")
    if (number := posted.get("revoke", "")).isdecimal():
        services.revoke_token(get_object_or_404(user.tokens, pk=number[:18]))
        return redirect("account")
    if "make_token" in posted:
        with showing_refusals(request):
            secret = services.create_own_token(user)
    context = {"form": form, "secret": secret, "tokens": user.tokens.order_by("pk")}
    return render(request, "accounts/account.html", context, status=422 if form.errors else 200)


def welcome_link(request: HttpRequest, person: User) -> str:
    if person.has_usable_password() or not person.is_active:
        return ""
    return request.build_absolute_uri(reverse("welcome", args=[services.token_to_welcome(person)]))
