"""The forms for passwords, people, projects and memberships."""

from typing import Any

from django import forms
from django.contrib.auth import authenticate
from django.contrib.auth.forms import BaseUserCreationForm, PasswordChangeForm, UsernameField
from django.http import HttpRequest

from triga.core.errors import BadInput, Problem
from triga.webapp.accounts import lockouts
from triga.webapp.accounts.models import Project, Role, User
from triga.webapp.accounts.projects import QUOTAS
from triga.webapp.accounts.requests import request_user


def require_valid(form: forms.BaseForm) -> None:
    """Raises a form's errors as BadInput, so that the API validates with the same forms as the pages."""
    if not form.is_valid():
        raise BadInput(*(Problem(field, " ".join(map(str, errors))) for field, errors in form.errors.items()))


class WelcomeForm(BaseUserCreationForm):  # type: ignore[type-arg]
    class Meta:
        model = User
        fields = ("username",)
        widgets = {"username": forms.TextInput({"autocomplete": "username"})}


class PasswordForm(PasswordChangeForm):
    """The old password is checked as at signing in, or a borrowed session could guess it without limit."""

    def __init__(self, request: HttpRequest) -> None:
        super().__init__(request_user(request), request.POST if "old_password" in request.POST else None)
        self._request = request
        self.fields["old_password"].widget.attrs.pop("autofocus")

    def clean_old_password(self) -> Any:
        user, password = request_user(self._request), self.cleaned_data["old_password"]
        if authenticate(self._request, username=user.username, password=password) != user:
            raise forms.ValidationError(self.error_messages["password_incorrect"])
        lockouts.forgive(self._request, user)
        return password


class PersonForm(forms.ModelForm):  # type: ignore[type-arg]
    project = forms.ModelChoiceField(Project.objects.all(), required=False, empty_label="none")
    role = forms.TypedChoiceField(choices=Role.choices, coerce=lambda text: Role(int(text)), initial=Role.MEMBER)

    class Meta:
        model = User
        fields = ("username",)
        field_classes = {"username": UsernameField}

    def clean_username(self) -> Any:
        if User.objects.filter(username__iexact=self.cleaned_data["username"]).exists():
            raise forms.ValidationError("Somebody has that name already.")
        return self.cleaned_data["username"]


class ProjectForm(forms.ModelForm):  # type: ignore[type-arg]
    class Meta:
        model = Project
        fields = ("name", "weight", *QUOTAS)
        widgets = dict.fromkeys(QUOTAS, forms.NumberInput({"placeholder": "no limit"}))

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        if self.instance.pk:
            del self.fields["name"]


class ExistingPersonForm(forms.Form):
    username = forms.ModelChoiceField(
        User.objects.all(),
        to_field_name="username",
        widget=forms.TextInput,
        error_messages={"invalid_choice": "Nobody has that name. An operator adds people on the People page."},
    )


class NewMemberForm(ExistingPersonForm):
    role = forms.TypedChoiceField(choices=Role.choices, coerce=lambda text: Role(int(text)), initial=Role.MEMBER)

    def __init__(self, project: Project, data: Any = None) -> None:
        super().__init__(data)
        self._project = project

    def clean_username(self) -> Any:
        user = self.cleaned_data["username"]
        if member := self._project.memberships.filter(user=user).first():
            raise forms.ValidationError(
                f"{user} is already in the project, as {member.get_role_display()}. Change their role in the table."
            )
        return user
