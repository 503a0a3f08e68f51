"""Replaces Django's command, which would leave the account's API tokens and invitations working."""

import getpass
from typing import Any

from django.contrib.auth.forms import SetPasswordForm
from django.core.management.base import BaseCommand, CommandError, CommandParser

from triga.webapp.accounts import audit, people
from triga.webapp.accounts.models import User


class Command(BaseCommand):
    help = "Resets a user's password, and ends their sessions and API tokens."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("username")

    def handle(self, *arguments: Any, username: str, **options: Any) -> str:
        user = User.objects.filter(username=username).first()
        if user is None:
            raise CommandError(f"There is no user {username}.")
        typed = {"new_password1": getpass.getpass(), "new_password2": getpass.getpass("Password (again): ")}
        form = SetPasswordForm(user, typed)
        if not form.is_valid():
            raise CommandError(" ".join(str(error) for errors in form.errors.values() for error in errors))
        revoked = people.reset_password_to(user, typed["new_password1"], audit.COMMAND_LINE)
        return f"The password of {user} is changed. API tokens revoked: {revoked}."
