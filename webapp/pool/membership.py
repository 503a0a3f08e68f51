"""How a host joins the pool, and tells what it has."""

import itertools
import re
import secrets
from datetime import timedelta

from django.conf import settings
from django.core import signing
from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from triga.webapp import broker
from triga.webapp.accounts import access, audit
from triga.webapp.accounts.models import User
from triga.webapp.accounts.services import digest
from triga.webapp.pool.models import Device, Host, Invitation, Profile, Withdrawal
from triga.workers.algorithms import ALGORITHMS
from triga.workers.protocol import Catalogue, Credentials, Welcome

ONCE, REUSABLE = timedelta(hours=1), timedelta(days=7)  # a batch job may wait days for its turn


def invite(by: User, reusable: bool = False) -> str:
    """A token for one host is signed and not stored, so that a page which shows one waits for no write."""
    access.require_operator(by)
    if not reusable:
        return _signer().sign(f"{by.pk}.{secrets.token_hex(4)}")
    token = secrets.token_hex(20)
    with transaction.atomic():
        Invitation.objects.create(digest=digest(token), expires=timezone.now() + REUSABLE, author=by)
        audit.record(by, f"made a token with which any number of hosts can join for {REUSABLE.days} days")
    return token


def open_invitations() -> QuerySet[Invitation]:
    return Invitation.objects.filter(spent=False, expires__gt=timezone.now(), author__in=_operators())


@transaction.atomic
def withdraw_invitations(by: User) -> None:
    access.require_operator(by)
    Invitation.objects.all().delete()
    Withdrawal.objects.create()
    audit.record(by, "withdrew every token with which a host could join")


def may_join(token: str) -> bool:
    return _is_local(token) or _invitation(token) is not None


@transaction.atomic
def join(token: str, hostname: str) -> Credentials | None:
    """None if the token has expired or is spent."""
    if not ((invitation := _invitation(token)) or _is_local(token)):
        return None
    if invitation and invitation.spent:
        invitation.save()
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
            own_environments=catalogue.environments.own,
            modules=catalogue.environments.modules,
        )
        host.probes.all().delete()  # its packages may have changed
        Profile.objects.filter(device__host=host, answer__isnull=True).delete()
        host.devices.update(present=False, benchmark_asked=None)
        for device in catalogue.devices:
            observed = device.model_dump(
                mode="json", include={"kind", "cores", "memory", "drivers", "problems", "board"}
            )
            observed["fingerprint"] = digest(repr((device.name, sorted(device.drivers.items()), catalogue.code_digest)))
            Device.objects.update_or_create(
                host=host, key=device.key, defaults={**observed, "model": device.name, "present": True}
            )
    broker.wake_controller()
    own = settings.INSTALLATION
    return Welcome(
        name=host.name,
        redis_host=own.redis_host if host.is_local else None,
        redis_port=own.redis_port,
        redis_certificate=certificate.read_text() if (certificate := own.redis_certificate) else None,
        listens_on=own.redis_address,
    )


def _operators() -> QuerySet[User]:
    return User.objects.filter(is_superuser=True, is_active=True)


def _signer() -> signing.TimestampSigner:
    return signing.TimestampSigner(salt=f"triga.join.{Withdrawal.objects.count()}")


def _invitation(token: str) -> Invitation | None:
    """For a single host's token, the row that will record it as spent."""
    if Invitation.objects.filter(digest=digest(token)).exists():
        return open_invitations().filter(digest=digest(token)).first()
    try:
        author = _operators().filter(pk=_signer().unsign(token, max_age=ONCE).partition(".")[0]).first()
    except signing.BadSignature:
        return None
    return (
        Invitation(digest=digest(token), expires=timezone.now() + ONCE, author=author, spent=True) if author else None
    )


def _is_local(token: str) -> bool:
    """The worker that runs beside the server has a lasting token."""
    return secrets.compare_digest(digest(token), digest(settings.INSTALLATION.local_join_token))
