"""Accounts and tokens.

The first admin exists from the start, without a password, so that a token can be made before anyone signs in.
"""

import hashlib
import logging
import secrets

from django.contrib.auth.hashers import UNUSABLE_PASSWORD_PREFIX
from django.core.cache import cache
from django.db import DatabaseError, transaction
from django.db.models import QuerySet
from django.utils import timezone

from triga.core.errors import BadInput
from triga.webapp.accounts import access, audit
from triga.webapp.accounts.models import MAX_TOKEN_NAME, Project, Token, User
from triga.webapp.accounts.welcome_links import make_welcome_token
from triga.webapp.common.conflicts import Conflict

DEFAULT_PROJECT = "default"
MAX_TOKENS = 50  # This limits only the tokens that users make for themselves.
_SECONDS_BETWEEN_USES = 60
log = logging.getLogger(__name__)


def digest(secret: str) -> str:
    """Hashes a random secret, which needs no slow hash. Redis accepts passwords in this form too."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def first_admin() -> User:
    operators = User.objects.filter(is_superuser=True, is_active=True).order_by("pk")
    if admin := operators.first():
        return admin
    with transaction.atomic():
        Project.objects.get_or_create(name=DEFAULT_PROJECT)
        return operators.first() or User.objects.create_superuser("admin", email=None, password=None)


def welcome_token() -> str | None:
    """Returns the token of the link that the server prints while no operator has a password."""
    admin = first_admin()
    if _users_with_passwords().filter(is_superuser=True, is_active=True).exists():
        return None
    return make_welcome_token(admin)


def has_accounts() -> bool:
    """Returns whether anyone has ever chosen a password."""
    return _users_with_passwords().exists() or User.objects.filter(last_login__isnull=False).exists()


def _users_with_passwords() -> QuerySet[User]:
    return User.objects.exclude(password__startswith=UNUSABLE_PASSWORD_PREFIX)


@transaction.atomic
def add_user(user: User, by: User) -> None:
    access.require_operator(access.reload_user(by))
    user.set_unusable_password()
    user.save()
    audit.record(by, f"added the {'operator' if user.is_superuser else 'user'} {user}")


@transaction.atomic
def create_token(user: User, by: User | str | None = None, name: str = "") -> str:
    name = name.strip()
    if len(name) > MAX_TOKEN_NAME or not name.isprintable():
        raise BadInput.at("name", f"A token's name must be one line of up to {MAX_TOKEN_NAME} characters.")
    secret = f"triga_{secrets.token_hex(24)}"
    token = Token.objects.create(user=user, digest=digest(secret), name=name)
    audit.record(by or user, f"made {token}")
    return secret


@transaction.atomic
def create_own_token(user: User, name: str = "") -> str:
    if access.reload_user(user).tokens.count() >= MAX_TOKENS:
        raise Conflict(f"You can have up to {MAX_TOKENS} tokens. Revoke one first.")
    return create_token(user, name=name)


def all_tokens(by: User) -> QuerySet[Token]:
    access.require_operator(by)
    return Token.objects.select_related("user").order_by("user__username", "pk")


@transaction.atomic
def revoke_token(token: Token, by: User) -> None:
    if token.user != by:
        access.require_operator(by)
    if Token.objects.filter(pk=token.pk).delete()[0]:
        audit.record(by, f"revoked {token}")


def user_for_token(secret: str) -> User | None:
    return User.objects.filter(tokens__digest=digest(secret), is_active=True).first()


def record_use(token_digest: str) -> None:
    """Each process writes at most once a minute for a token."""
    if not cache.add(f"token-used-{token_digest}", True, _SECONDS_BETWEEN_USES):
        return
    try:
        Token.objects.filter(digest=token_digest).update(last_used=timezone.now())
    except DatabaseError as error:
        log.warning("The use of a token was not recorded: %s", error)
