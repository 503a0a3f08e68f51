"""Links at which a person who has no password chooses one."""

from typing import Any

from django.contrib.auth.tokens import PasswordResetTokenGenerator

from triga.webapp.accounts.models import User


class _Generator(PasswordResetTokenGenerator):
    """Ties a link to the operator who was shown it, since they could use it themselves."""

    def __init__(self, issuer: User | None) -> None:
        super().__init__()
        self._issuer = issuer

    def _make_hash_value(self, user: Any, timestamp: int) -> str:
        value = super()._make_hash_value(user, timestamp)
        return f"{value}/{self._issuer.pk}/{self._issuer.invitation_version}" if self._issuer else value


def make_welcome_token(user: User, issuer: User | None = None) -> str:
    """Setting or resetting the password voids the token. The link that the server prints has no issuer."""
    people = f"{user.pk}.{issuer.pk}" if issuer else str(user.pk)
    return f"{people}-{_Generator(issuer).make_token(user)}"


def user_for_welcome_token(token: str) -> User | None:
    people, _, proof = token.partition("-")
    user_id, _, issuer_id = people.partition(".")
    user, issuer = _active_user(user_id), _active_user(issuer_id)
    if user is None or user.has_usable_password():
        return None
    return user if _Generator(issuer).check_token(user, proof) else None


def _active_user(number: str) -> User | None:
    return User.objects.filter(pk=number[:18], is_active=True).first() if number.isdecimal() else None
