"""A project's webhook: setting it, and what is to be sent to it."""

import html
import json
import re
import uuid
from typing import Any

import httpx
from django.db import transaction
from django.utils import timezone

from triga.core.errors import BadInput
from triga.webapp.accounts import access, audit
from triga.webapp.accounts.models import Project, Role, User
from triga.webapp.common.conflicts import Conflict
from triga.webapp.notifications.models import Delivery, Webhook

FORMAT = 1
_MAX_QUEUED = 1000


@transaction.atomic
def set_url(project: Project, url: str, may_be_local: bool, server_url: str, user: User) -> None:
    """An empty address takes it away. Only an operator may aim one at the server's own network."""
    access.require_role(user, project, Role.ADMIN)
    current = Webhook.objects.filter(project=project)
    if not (url := url.strip()):
        if current.delete()[0]:
            audit.record(user, f"removed the webhook of {project}", project)
        return
    host = _host_of(url)
    if may_be_local and not current.filter(url=url, may_be_local=True).exists():
        access.require_operator(user)
    facts = {"url": url, "may_be_local": may_be_local, "server_url": server_url[:300], "last_result": ""}
    Webhook.objects.update_or_create(project=project, defaults=facts)
    leave = ", which may be on the server's own network" if may_be_local else ""
    audit.record(user, f"aimed the webhook of {project} at {host}{leave}", project)


@transaction.atomic
def send_test(project: Project, user: User) -> None:
    access.require_role(user, project, Role.ADMIN)
    if not (webhook := Webhook.objects.filter(project=project).first()):
        raise Conflict(f"{project} has no webhook.")
    if webhook.deliveries.exists():
        raise Conflict("An earlier message is still on its way. Try again once it has arrived or been given up.")
    enqueue(webhook, "trial", f"{user} is trying the webhook of {project}.", {})


def enqueue(webhook: Webhook, event: str, text: str, facts: dict[str, Any]) -> None:
    heading = {"format": FORMAT, "id": str(uuid.uuid4()), "event": event, "time": timezone.now().isoformat()}
    body = heading | {"project": webhook.project.name, "text": _escape_for_chat(text), **facts}
    Delivery.objects.create(webhook=webhook, body=json.dumps(body))
    Delivery.objects.filter(
        pk__in=list(webhook.deliveries.order_by("-pk").values_list("pk", flat=True)[_MAX_QUEUED:])
    ).delete()


def _escape_for_chat(text: str) -> str:
    """One line with no mention, link or picture. Slack makes those of <...>, and Mattermost of @all and [...](...)."""
    line = html.escape(re.sub(r"[\s\x00-\x1f\x7f-\x9f]+", " ", text), quote=False)
    return re.sub(r"@(?=\w)|\](?=[(:])", "\\g<0>\N{ZERO WIDTH SPACE}", line)


def _host_of(url: str) -> str:
    try:
        parsed = httpx.URL(url)
        if parsed.scheme in ("http", "https") and parsed.host and len(url) <= 2000 and 0 < (parsed.port or 1) < 2**16:
            return parsed.host
    except (httpx.InvalidURL, UnicodeError):
        pass
    raise BadInput.at("url", "Must be an http or https address of up to 2,000 characters.")
