"""The routes for people, and for one's own account."""

from datetime import datetime
from typing import Any, Literal

from django.shortcuts import get_object_or_404
from ninja import Field, Router, Schema, Status
from ninja.pagination import paginate

from triga.webapp.accounts import access, lockouts, services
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
    welcome_link: str = Field(description="At which they choose a password, until they have one.")

    @staticmethod
    def resolve_welcome_link(person: User, context: Any) -> str:
        return welcome_link(context["request"], person) if context["request"].auth.is_superuser else ""


class LockOut(Schema):
    address: str
    username: str | None = Field(description="null where it holds every name.")
    until: datetime


class TokenOut(Schema):
    id: int
    created: datetime


class SecretOut(Schema):
    token: str = Field(description="It is shown only once.")


@router.get("people", response=list[PersonOut])
@paginate
def list_people(request: Any) -> Any:
    access.require_operator(request.auth)
    return User.objects.order_by("username")


@router.post("people", response={201: PersonOut})
def add_person(request: Any, body: PersonIn) -> Any:
    access.require_operator(request.auth)
    require_valid(form := PersonForm({"username": body.username, "role": Role.MEMBER}))
    services.add_user(form.instance, request.auth)
    return Status(201, form.instance)


@router.post("people/{int:pk}/{action}", response=PersonOut)
def change_person(
    request: Any, pk: int, action: Literal["reset", "activate", "deactivate", "promote", "demote"]
) -> Any:
    access.require_operator(request.auth)
    services.change_user(person := get_object_or_404(User, pk=pk), request.auth, action)
    return person


@router.get("sign-in-locks", response=list[LockOut])
def list_locks(request: Any) -> Any:
    """The addresses that have sent too many wrong passwords."""
    return [lock._asdict() for lock in lockouts.in_force(request.auth)]


@router.delete("sign-in-locks/{address}", response={204: None})
def lift_locks(request: Any, address: str) -> Any:
    lockouts.lift(address, request.auth)
    return Status(204, None)


@router.get("me", response=PersonOut)
def get_me(request: Any) -> Any:
    return request.auth


@router.get("me/tokens", response=list[TokenOut])
def list_tokens(request: Any) -> Any:
    return request.auth.tokens.order_by("pk")


@router.post("me/tokens", response={201: SecretOut})
def create_token(request: Any) -> Any:
    return Status(201, {"token": services.create_own_token(request.auth)})


@router.delete("me/tokens/{int:pk}", response={204: None})
def revoke_token(request: Any, pk: int) -> Any:
    services.revoke_token(get_object_or_404(request.auth.tokens, pk=pk))
    return Status(204, None)
