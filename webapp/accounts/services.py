"""The first admin exists from the start, without a password, so that a token can be made before anyone signs in."""

import hashlib
import secrets

from django.contrib.auth.tokens import default_token_generator
from django.db import transaction

from triga.webapp.accounts.models import Token, User


def digest(secret: str) -> str:
    """For random secrets, which need no slow hash. Redis takes passwords in this form too."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


@transaction.atomic
def first_admin() -> User:
    admin = User.objects.filter(is_superuser=True).order_by("pk").first()
    return admin or User.objects.create_superuser("admin", email=None, password=None)


def welcome_token() -> str | None:
    """For the link that names the first admin. Setting a password makes it void."""
    admin = first_admin()
    return None if admin.has_usable_password() else default_token_generator.make_token(admin)


def admin_to_welcome(token: str) -> User | None:
    admin = first_admin()
    return admin if not admin.has_usable_password() and default_token_generator.check_token(admin, token) else None


def create_token(user: User) -> str:
    secret = f"triga_{secrets.token_hex(24)}"
    Token.objects.create(user=user, digest=digest(secret))
    return secret


def user_for_token(secret: str) -> User | None:
    return User.objects.filter(tokens__digest=digest(secret), is_active=True).first()
