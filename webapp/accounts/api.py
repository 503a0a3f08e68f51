"""The routes for people, and for one's own account."""

from datetime import datetime
from typing import Any, Literal

from django.db import transaction
from django.shortcuts import get_object_or_404
from ninja import Field, Router, Schema, Status
from ninja.pagination import paginate

from triga.webapp.accounts import access, lockouts, people, services
from triga.webapp.accounts.forms import PersonForm, require_valid
from triga.webapp.accounts.models import Role, User
from triga.webapp.accounts.views import welcome_link

router = Router()


class PersonIn(Schema, extra="forbid"):
    username: str


class PersonOut(Schema):
    id: int
    username: str
    is_operator: bool = Field(alias="is_superuser")
    is_active: bool
    welcome_link: str = Field(description="The link at which they choose a password. It is empty once they have one.")

    @staticmethod
    def resolve_welcome_link(person: User, context: Any) -> str:
        request = context["request"]
        return welcome_link(request, person, request.auth) if request.auth.is_superuser else ""


class LockOut(Schema):
    address: str
    username: str | None = Field(description="It is null if the lock applies to every name.")
    until: datetime


class TokenOut(Schema):
    id: int
    user: str = Field(alias="user.username")
    name: str
    created: datetime
    last_used: datetime | None = Field(description="It is exact to a minute, and null if no use has been recorded.")


class SecretOut(Schema):
    token: str = Field(description="It is shown only once.")


@router.get("people", response=list[PersonOut])
@paginate
def list_people(request: Any) -> Any:
    access.require_operator(request.auth)
    return User.objects.order_by("username")


@router.post("people", response={201: PersonOut})
@transaction.atomic
def add_person(request: Any, body: PersonIn) -> Any:
    access.require_operator(request.auth)
    form = PersonForm({"username": body.username, "role": Role.MEMBER})
    require_valid(form)
    services.add_user(form.instance, request.auth)
    return Status(201, form.instance)


@router.post("people/{int:pk}/{action}", response=PersonOut)
def change_person(
    request: Any, pk: int, action: Literal["reset", "activate", "deactivate", "promote", "demote"]
) -> Any:
    """`reset` and `deactivate` end their sessions, tokens and invitations for good."""
    access.require_operator(request.auth)
    person = get_object_or_404(User, pk=pk)
    people.change_user(person, request.auth, action)
    return person


@router.get("sign-in-locks", response=list[LockOut])
def list_locks(request: Any) -> Any:
    """Lists the addresses that have sent too many wrong passwords."""
    return [lock._asdict() for lock in lockouts.in_force(request.auth)]


@router.delete("sign-in-locks/{address}", response={204: None})
def lift_locks(request: Any, address: str) -> None:
    lockouts.lift(address, request.auth)


@router.get("me", response=PersonOut)
def get_me(request: Any) -> Any:
    return request.auth


@router.get("me/tokens", response=list[TokenOut])
def list_tokens(request: Any) -> Any:
    return request.auth.tokens.order_by("pk")


@router.post("me/tokens", response={201: SecretOut})
def create_token(request: Any, name: str = "") -> Any:
    """`name` says what the token is for."""
    return Status(201, {"token": services.create_own_token(request.auth, name)})


@router.delete("me/tokens/{int:pk}", response={204: None})
def revoke_token(request: Any, pk: int) -> None:
    services.revoke_token(get_object_or_404(request.auth.tokens, pk=pk), request.auth)


@router.get("tokens", response=list[TokenOut])
@paginate
def list_all_tokens(request: Any) -> Any:
    """Lists everyone's tokens. Only operators may call it."""
    return services.all_tokens(request.auth)


@router.delete("tokens/{int:pk}", response={204: None})
def revoke_any_token(request: Any, pk: int) -> None:
    services.revoke_token(get_object_or_404(services.all_tokens(request.auth), pk=pk), request.auth)
