"""Accounts and tokens.

The first admin exists from the start, without a password, so that a token can be made before anyone signs in.
"""

import hashlib
import secrets

from django.contrib.auth.tokens import default_token_generator
from django.db import transaction

from triga.webapp.accounts import access, audit
from triga.webapp.accounts.models import Project, Token, User
from triga.webapp.conflicts import Conflict

DEFAULT_PROJECT = "default"
MAX_TOKENS = 50  # that a user makes on their own page


def digest(secret: str) -> str:
    """For random secrets, which need no slow hash. Redis takes passwords in this form too."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def first_admin() -> User:
    operators = User.objects.filter(is_superuser=True, is_active=True).order_by("pk")
    if admin := operators.first():
        return admin
    with transaction.atomic():
        Project.objects.get_or_create(name=DEFAULT_PROJECT)
        return operators.first() or User.objects.create_superuser("admin", email=None, password=None)


def welcome_token() -> str | None:
    """For the link that names the first admin."""
    admin = first_admin()
    return None if admin.has_usable_password() else token_to_welcome(admin)


def token_to_welcome(user: User) -> str:
    """Setting a password makes it void."""
    return f"{user.pk}-{default_token_generator.make_token(user)}"


def user_to_welcome(token: str) -> User | None:
    number, _, proof = token.partition("-")
    user = User.objects.filter(pk=number[:18], is_active=True).first() if number.isdecimal() else None
    is_new = user and not user.has_usable_password()
    return user if is_new and default_token_generator.check_token(user, proof) else None


@transaction.atomic
def add_user(user: User, by: User) -> None:
    access.require_operator(by)
    user.set_unusable_password()
    user.save()
    audit.record(by, f"added the {'operator' if user.is_superuser else 'user'} {user}")


@transaction.atomic
def change_user(user: User, by: User, action: str) -> None:
    """Nobody changes themselves, so there is always an operator left."""
    access.require_operator(by)
    if user == by:
        raise Conflict("Another operator must do that to your account.")
    if action == "reset":
        user.set_unusable_password()
        words = f"reset the password of {user}"
    elif action in ("activate", "deactivate"):
        user.is_active, words = action == "activate", f"{action}d {user}"
    elif action in ("promote", "demote"):
        user.is_superuser = action == "promote"
        words = f"made {user} {'an operator' if user.is_superuser else 'an ordinary user'}"
    else:
        raise Conflict("There is no such action.")
    user.save()
    audit.record(by, words)


@transaction.atomic
def create_token(user: User, by: User | str | None = None) -> str:
    secret = f"triga_{secrets.token_hex(24)}"
    token = Token.objects.create(user=user, digest=digest(secret))
    audit.record(by or user, f"made {token}")
    return secret


def create_own_token(user: User) -> str:
    if user.tokens.count() >= MAX_TOKENS:
        raise Conflict(f"You can have up to {MAX_TOKENS} tokens. Revoke one first.")
    return create_token(user)


@transaction.atomic
def revoke_token(token: Token) -> None:
    audit.record(token.user, f"revoked {token}")
    token.delete()


def user_for_token(secret: str) -> User | None:
    return User.objects.filter(tokens__digest=digest(secret), is_active=True).first()
