"""Sets a project's webhook, and queues its messages."""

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
    """An empty URL removes the webhook. Only an operator may point one at the server's own network."""
    access.require_role(user, project, Role.ADMIN)
    current = Webhook.objects.filter(project=project)
    url = url.strip()
    if not url:
        if current.delete()[0]:
            audit.record(user, f"removed the webhook of {project}", project)
        return
    host = _host_of(url)
    if may_be_local and not current.filter(url=url, may_be_local=True).exists():
        access.require_operator(user)
    fields = {"url": url, "may_be_local": may_be_local, "server_url": server_url[:300], "last_result": ""}
    Webhook.objects.update_or_create(project=project, defaults=fields)
    permission = ", which may be on the server's own network" if may_be_local else ""
    audit.record(user, f"aimed the webhook of {project} at {host}{permission}", project)


@transaction.atomic
def send_test(project: Project, user: User) -> None:
    access.require_role(user, project, Role.ADMIN)
    webhook = Webhook.objects.filter(project=project).first()
    if not webhook:
        raise Conflict(f"{project} has no webhook.")
    if webhook.deliveries.exists():
        raise Conflict("An earlier message is still on its way. Try again once it has arrived or been given up.")
    enqueue(webhook, "trial", f"{user} is trying the webhook of {project}.", {})


def enqueue(webhook: Webhook, event: str, text: str, payload: dict[str, Any]) -> None:
    header = {"format": FORMAT, "id": str(uuid.uuid4()), "event": event, "time": timezone.now().isoformat()}
    body = header | {"project": webhook.project.name, "text": _escape_for_chat(text), **payload}
    Delivery.objects.create(webhook=webhook, body=json.dumps(body))
    oldest = list(webhook.deliveries.order_by("-pk").values_list("pk", flat=True)[_MAX_QUEUED:])
    Delivery.objects.filter(pk__in=oldest).delete()


def _escape_for_chat(text: str) -> str:
    """Returns one line with no mention, link or image.

    Slack makes those from <...>, and Mattermost from @all and [...](...).
    """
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
