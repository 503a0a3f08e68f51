"""How a host joins the pool, and tells what it has."""

import itertools
import re
import secrets
from datetime import timedelta

from django.conf import settings
from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from triga.webapp import broker
from triga.webapp.accounts import access, audit
from triga.webapp.accounts.models import User
from triga.webapp.accounts.services import digest
from triga.webapp.pool.models import Device, Host, Invitation
from triga.workers.algorithms import ALGORITHMS
from triga.workers.protocol import Catalogue, Credentials, Welcome

ONCE, REUSABLE = timedelta(hours=1), timedelta(days=7)  # a batch job may wait days for its turn


@transaction.atomic
def invite(by: User, reusable: bool = False) -> str:
    access.require_operator(by)
    token, expires = secrets.token_hex(20), timezone.now() + (REUSABLE if reusable else ONCE)
    Invitation.objects.create(digest=digest(token), expires=expires, reusable=reusable, author=by)
    if reusable:
        audit.record(by, f"made a token with which any number of hosts can join for {REUSABLE.days} days")
    return token


def open_invitations() -> QuerySet[Invitation]:
    return Invitation.objects.filter(expires__gt=timezone.now(), author__is_superuser=True, author__is_active=True)


@transaction.atomic
def withdraw_invitations(by: User) -> None:
    access.require_operator(by)
    Invitation.objects.all().delete()
    audit.record(by, "withdrew every token with which a host could join")


def may_join(token: str) -> bool:
    return _is_local(token) or open_invitations().filter(digest=digest(token)).exists()


@transaction.atomic
def join(token: str, hostname: str) -> Credentials | None:
    """None if the token has expired or is spent."""
    invitation = open_invitations().select_for_update(of=["self"]).filter(digest=digest(token)).first()
    if not (invitation or _is_local(token)):
        return None
    credentials = Credentials(
        host=f"h{secrets.token_hex(6)}", token=secrets.token_hex(32), redis_password=secrets.token_hex(32)
    )
    stem = re.sub(r"[^A-Za-z0-9_-]", "-", hostname.split(".")[0])[:60] or "host"
    names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    taken = set(Host.objects.filter(name__startswith=stem).values_list("name", flat=True))
    host = Host.objects.create(
        key=credentials.host,
        name=next(name for name in names if name not in taken),
        token_digest=digest(credentials.token),
        redis_password_digest=digest(credentials.redis_password),
        is_local=invitation is None,
    )
    audit.record(invitation.author if invitation else audit.SYSTEM, f"added the host {host}")
    if invitation and not invitation.reusable:
        invitation.delete()
    return credentials


def host_for_token(token: str) -> Host | None:
    return Host.objects.filter(token_digest=digest(token), revoked=False).first()


def register(host: Host, catalogue: Catalogue) -> Welcome:
    broker.grant(host.key, host.redis_password_digest)
    plugins = catalogue.plugins
    with transaction.atomic():
        Host.objects.filter(pk=host.pk).update(
            **catalogue.model_dump(include={"version", "code_projects", "temporary"}),
            **plugins.model_dump(include={"extractors", "wrappers"}),
            algorithms=list(plugins.algorithms),
            schemas={name: schema for name, schema in plugins.algorithms.items() if name not in ALGORITHMS},
            environments=catalogue.environments.ids,
            modules=catalogue.environments.modules,
        )
        host.probes.all().delete()  # its packages may have changed
        host.devices.update(present=False, benchmark_asked=None)
        for device in catalogue.devices:
            observed = device.model_dump(include={"kind", "cores", "memory", "drivers", "problems"})
            Device.objects.update_or_create(
                host=host, key=device.key, defaults={**observed, "model": device.name, "present": True}
            )
    broker.wake_controller()
    return Welcome(
        name=host.name, redis_host=settings.INSTALLATION.redis_host, redis_port=settings.INSTALLATION.redis_port
    )


def _is_local(token: str) -> bool:
    """The worker that runs beside the server reads a lasting token from the data folder."""
    return secrets.compare_digest(digest(token), digest(settings.INSTALLATION.secret("local-join-token")))
