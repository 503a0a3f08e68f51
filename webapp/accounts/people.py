"""Changes to a person's account: their password, their rights, and taking their access away."""

from django.contrib.auth.hashers import make_password
from django.db import transaction
from django.db.models import F

from triga.webapp.accounts import access, audit
from triga.webapp.accounts.models import User
from triga.webapp.common.conflicts import Conflict


@transaction.atomic
def change_user(user: User, by: User, action: str) -> None:
    """Nobody changes their own account, so there is always an operator left."""
    access.require_operator(access.reload_user(by))
    if user == by:
        raise Conflict("Another operator must do that to your account.")
    row = User.objects.filter(pk=user.pk)
    match action:
        case "reset":
            row.update(password=make_password(None))
            _revoke_credentials(user)
            audit.record(by, f"reset the password of {user}")
        case "deactivate":
            row.update(is_active=False)
            _revoke_credentials(user)
            audit.record(by, f"deactivated {user}")
        case "activate":
            if row.filter(is_active=False).update(is_active=True):
                _revoke_credentials(user)  # Release 0.1.0 kept them when it deactivated an account.
                audit.record(by, f"activated {user}")
        case "demote":
            row.update(is_superuser=False)
            _revoke_invitations(user)
            audit.record(by, f"made {user} an ordinary user")
        case "promote":
            if row.filter(is_superuser=False).update(is_superuser=True):
                _revoke_invitations(user)  # Release 0.1.0 kept them when it demoted an operator.
                audit.record(by, f"made {user} an operator")
        case _:
            raise Conflict("There is no such action.")
    user.refresh_from_db()


def set_own_password(user: User, password: str, username: str | None = None) -> None:
    """Refuses if the account was reset or deactivated after `user` was read. The user's API tokens stay valid."""
    fields = {"password": make_password(password)}  # hashing is slow, so it comes before the transaction
    if username:
        fields["username"] = username
    unchanged = User.objects.filter(pk=user.pk, password=user.password, session_version=user.session_version)
    with transaction.atomic():
        if not unchanged.update(**fields):
            raise Conflict("This account has just been changed elsewhere, so the password was not set.")
        action = "changed their password" if user.has_usable_password() else "chose a password"
        user.refresh_from_db()
        audit.record(user, action)


def reset_password_to(user: User, password: str, by: str) -> int:
    """Returns the number of API tokens that this revoked. Giving an account its first password revokes none."""
    hashed = make_password(password)
    with transaction.atomic():
        user.refresh_from_db()
        User.objects.filter(pk=user.pk).update(password=hashed)
        audit.record(by, f"set the password of {user}")
        return _revoke_credentials(user) if user.has_usable_password() else 0


def _revoke_credentials(user: User) -> int:
    """Ends their sessions, welcome link, invitations and API tokens. Returns the number of tokens."""
    row = User.objects.filter(pk=user.pk)
    row.update(session_version=F("session_version") + 1)
    if not row.get().has_usable_password():
        row.update(password=make_password(None))  # this is random, and a welcome link is signed with it
    _revoke_invitations(user)
    return user.tokens.all().delete()[0]


def _revoke_invitations(user: User) -> None:
    """Voids the join tokens and welcome links that the user issued as an operator."""
    User.objects.filter(pk=user.pk).update(invitation_version=F("invitation_version") + 1)
    user.invitations.all().delete()
