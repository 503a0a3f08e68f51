from typing import Any

from django import forms
from django.contrib.auth.forms import BaseUserCreationForm, UsernameField

from triga.webapp.accounts.models import Project, Role, User
from triga.webapp.accounts.projects import QUOTAS
from triga.workers.problems import BadInput, Problem


def require_valid(form: forms.BaseForm) -> None:
    """For the API, which checks what it is sent by the pages' own forms."""
    if not form.is_valid():
        raise BadInput(*(Problem(field, " ".join(map(str, errors))) for field, errors in form.errors.items()))


class WelcomeForm(BaseUserCreationForm):  # type: ignore[type-arg]
    class Meta:
        model = User
        fields = ("username",)
        widgets = {"username": forms.TextInput({"autocomplete": "username"})}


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


class RoleForm(forms.Form):
    username = forms.ModelChoiceField(
        User.objects.all(),
        to_field_name="username",
        widget=forms.TextInput,
        error_messages={"invalid_choice": "Nobody has that name. An operator adds people on the People page."},
    )
    role = forms.TypedChoiceField(
        choices=Role.choices, coerce=lambda text: Role(int(text)), initial=Role.MEMBER, required=False, empty_value=None
    )
