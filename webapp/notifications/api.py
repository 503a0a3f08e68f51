"""The routes for ended experiments and for webhooks."""

from datetime import datetime
from typing import Annotated, Any

from django.db import transaction
from django.shortcuts import get_object_or_404
from ninja import Field, Query, Router, Schema

from triga.webapp.accounts import access
from triga.webapp.accounts.models import Role
from triga.webapp.accounts.requests import server_url
from triga.webapp.experiments.selectors import experiments_for
from triga.webapp.notifications import webhooks
from triga.webapp.notifications.models import Ending, Webhook

router = Router()


class EndingOut(Schema):
    id: int
    experiment: int = Field(alias="experiment_id")
    url: str = Field(alias="link")
    time: datetime
    text: str


class WebhookIn(Schema, extra="forbid"):
    url: str = Field(min_length=1)
    may_be_local: bool = Field(False, description="Only an operator may allow an address on the server's own network.")


class WebhookOut(Schema):
    url: str
    may_be_local: bool
    secret: str = Field(description="Triga-Signature is sha256= and the body's HMAC-SHA256 under this text.")
    last_result: str


@router.get("endings", response=list[EndingOut])
def list_endings(request: Any, after: Annotated[int | None, Query(ge=0, lt=2**63)] = None, mine: bool = False) -> Any:
    """Lists up to 100 experiments and studies that ended after the given id, oldest first.

    Without `after`, it lists only the latest.
    """
    experiments = experiments_for(request.auth)
    endings = Ending.objects.filter(experiment__in=experiments.filter(owner=request.auth) if mine else experiments)
    endings = endings.select_related("experiment")
    return endings.order_by("-pk")[:1] if after is None else endings.filter(pk__gt=after)[:100]


@router.get("projects/{name}/webhook", response=WebhookOut)
def get_webhook(request: Any, name: str) -> Any:
    project = access.project_or_404(request.auth, name)
    access.require_role(request.auth, project, Role.ADMIN)
    return get_object_or_404(Webhook, project=project)


@router.put("projects/{name}/webhook", response=WebhookOut)
@transaction.atomic
def set_webhook(request: Any, name: str, body: WebhookIn) -> Any:
    project = access.project_or_404(request.auth, name)
    webhooks.set_url(project, body.url, body.may_be_local, server_url(request), request.auth)
    return get_webhook(request, name)


@router.delete("projects/{name}/webhook", response={204: None})
def delete_webhook(request: Any, name: str) -> None:
    webhooks.set_url(access.project_or_404(request.auth, name), "", False, "", request.auth)


@router.post("projects/{name}/webhook/trial", response={202: None})
def send_test_message(request: Any, name: str) -> None:
    webhooks.send_test(access.project_or_404(request.auth, name), request.auth)
