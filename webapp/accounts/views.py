from typing import Any

from django.contrib.auth import login
from django.contrib.auth.decorators import login_not_required
from django.contrib.auth.forms import BaseUserCreationForm
from django.contrib.auth.views import LoginView
from django.db import transaction
from django.forms import TextInput
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from triga.webapp.accounts import services
from triga.webapp.accounts.models import User


class SignIn(LoginView):
    template_name = "accounts/sign_in.html"

    def get_context_data(self, **context: Any) -> dict[str, Any]:
        return super().get_context_data(awaiting_admin=services.welcome_token() is not None, **context)


class WelcomeForm(BaseUserCreationForm):  # type: ignore[type-arg]
    class Meta:
        model = User
        fields = ("username",)
        widgets = {"username": TextInput({"autocomplete": "username"})}


@login_not_required
@transaction.atomic
def welcome(request: HttpRequest, token: str) -> HttpResponse:
    admin = services.admin_to_welcome(token)
    if admin is None:
        return render(request, "accounts/welcome.html", status=410)
    form = WelcomeForm(request.POST or None, instance=admin)
    if form.is_valid():
        login(request, form.save())
        return redirect("launch")
    return render(request, "accounts/welcome.html", {"form": form})
