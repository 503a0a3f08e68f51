"""Join tokens, and how a host joins the pool and registers its devices and software."""

import itertools
import re
import secrets
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from django.conf import settings
from django.core import signing
from django.db import transaction
from django.db.models import Q, QuerySet
from django.utils import timezone

from triga.core.errors import BadInput
from triga.core.protocol import Credentials, HostCatalogue, RegistrationAnswer
from triga.kernels.algorithms.registry import BUILT_IN_ALGORITHMS
from triga.webapp.accounts import access, audit
from triga.webapp.accounts.models import User
from triga.webapp.accounts.services import digest
from triga.webapp.common import broker
from triga.webapp.common.conflicts import Conflict
from triga.webapp.pool.models import Device, DeviceProfile, Host, Invitation, Withdrawal

SINGLE_USE_LIFETIME = timedelta(hours=1)
REUSABLE_LIFETIME = timedelta(days=7)  # A batch job may wait days for its turn.
_SIGNED_TOKEN = re.compile(r"(?P<author>\d{1,18})\.\w+(\.(?P<host>\w+))?:(?P<made>\w+):[\w-]+", re.ASCII)


class _TokenRights(NamedTuple):
    """What a valid join token allows."""

    author: User | None  # It is None for the permanent token of the server's own workers.
    made: datetime
    is_single_use: bool = False
    host_key: str = ""  # of the revoked host that it brings back


def invite(by: User, reusable: bool = False, host: Host | None = None) -> str:
    """Returns a join token. With `host`, which must be revoked, whichever machine uses the token becomes that host.

    A single-use token is signed and not stored, so that a page which shows one waits for no write.
    """
    access.require_operator(by)
    if host and reusable:
        raise BadInput.at("reusable", "A token that brings back a host works only once.")
    if host and not host.revoked:
        raise Conflict(f"{host} is still in the pool. Revoke it first.")
    if not reusable:
        payload = f"{by.pk}.{secrets.token_hex(4)}"
        return _signer(by).sign(f"{payload}.{host.key}" if host else payload)
    token = secrets.token_hex(20)
    with transaction.atomic():
        access.require_operator(access.reload_user(by))
        Invitation.objects.create(digest=digest(token), expires=timezone.now() + REUSABLE_LIFETIME, author=by)
        audit.record(by, f"made a token with which any number of hosts can join for {REUSABLE_LIFETIME.days} days")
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
    return _read_token(token) is not None


@transaction.atomic
def join(token: str, hostname: str, previous_token: str = "") -> Credentials | None:
    """Returns None if the token has expired or is spent.

    A revoked host comes back with its name, devices and labels if the token was made for it, or if it shows the token
    that it had before. A name alone proves nothing.
    """
    rights = _read_token(token)
    if rights is None:
        return None
    now, revoked = timezone.now(), Host.objects.filter(revoked=True)
    host = revoked.filter(Q(key=rights.host_key) if rights.host_key else Q(token_digest=digest(previous_token))).first()
    # A signature's time is in whole seconds.
    if host and host.revoked_at and rights.made < host.revoked_at.replace(microsecond=0):
        raise Conflict(f"{host} was revoked after this token was made. Copy a new line from the Devices page.")
    if rights.is_single_use and rights.author:
        expires = now + SINGLE_USE_LIFETIME
        Invitation.objects.create(digest=digest(token), expires=expires, author=rights.author, spent=True)
    credentials = Credentials(
        host=f"h{secrets.token_hex(6)}", token=secrets.token_hex(32), redis_password=secrets.token_hex(32)
    )
    fields = {
        "key": credentials.host,
        "token_digest": digest(credentials.token),
        "redis_password_digest": digest(credentials.redis_password),
        "is_local": rights.author is None,
    }
    if host:
        revoked.filter(pk=host.pk).update(**fields, revoked=False, revoked_at=None, joined=now, last_seen=None)
        audit.record(rights.author or audit.SYSTEM, f"let the revoked host {host} rejoin")
    else:
        host = Host.objects.create(name=_unused_name(hostname), **fields)
        audit.record(rights.author or audit.SYSTEM, f"added the host {host}")
    return credentials


def host_for_token(token: str) -> Host | None:
    return Host.objects.filter(token_digest=digest(token), revoked=False).first()


def register(host: Host, catalogue: HostCatalogue) -> RegistrationAnswer:
    broker.grant(host.key, host.redis_password_digest)
    plugins = catalogue.plugins
    with transaction.atomic():
        Host.objects.filter(pk=host.pk).update(
            **catalogue.model_dump(include={"version", "code_projects", "temporary"}),
            **plugins.model_dump(include={"extractors", "wrappers"}),
            algorithms=list(plugins.algorithms),
            schemas={name: schema for name, schema in plugins.algorithms.items() if name not in BUILT_IN_ALGORITHMS},
            environments=catalogue.environments.ids,
            own_environments=catalogue.environments.custom_ids,
            modules=catalogue.environments.modules,
            module_snapshots=catalogue.environments.module_snapshots,
        )
        host.probes.all().delete()  # Its packages may have changed.
        DeviceProfile.objects.filter(device__host=host, answer__isnull=True).delete()
        host.devices.update(present=False, benchmark_requested=None)
        for device in catalogue.devices:
            observed = device.model_dump(mode="json", include={"kind", "cores", "memory", "drivers", "board"})
            observed["fingerprint"] = digest(repr((device.name, sorted(device.drivers.items()), catalogue.code_digest)))
            observed |= {"model": device.name, "backend_errors": device.problems, "present": True}
            Device.objects.update_or_create(host=host, key=device.key, defaults=observed)
    broker.wake_controller()
    installation = settings.INSTALLATION
    return RegistrationAnswer(
        name=host.name,
        redis_host=installation.redis_host if host.is_local else None,
        redis_port=installation.redis_port,
        redis_certificate=installation.redis_certificate.read_text() if installation.redis_certificate else None,
        listens_on=installation.redis_address,
    )


def _operators() -> QuerySet[User]:
    return User.objects.filter(is_superuser=True, is_active=True)


def _unused_name(hostname: str) -> str:
    stem = re.sub(r"[^A-Za-z0-9_-]", "-", hostname.split(".")[0])[:60] or "host"
    names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    taken = set(Host.objects.filter(name__startswith=stem).values_list("name", flat=True))
    return next(name for name in names if name not in taken)


def _signer(author: User) -> signing.TimestampSigner:
    """Both counts only grow, so a change in either permanently invalidates all earlier signatures."""
    return signing.TimestampSigner(salt=f"triga.join.{Withdrawal.objects.count() + author.invitation_version}")


def _read_token(token: str) -> _TokenRights | None:
    if secrets.compare_digest(digest(token), digest(settings.INSTALLATION.local_join_token)):
        return _TokenRights(None, timezone.now())
    if Invitation.objects.filter(digest=digest(token)).exists():
        stored = open_invitations().filter(digest=digest(token)).first()
        return _TokenRights(stored.author, stored.expires - REUSABLE_LIFETIME) if stored else None
    parts = _SIGNED_TOKEN.fullmatch(token)
    author = _operators().filter(pk=parts["author"]).first() if parts else None
    if not (parts and author):
        return None
    try:
        _signer(author).unsign(token, max_age=SINGLE_USE_LIFETIME)
    except signing.BadSignature:
        return None
    if parts["host"] and not Host.objects.filter(key=parts["host"], revoked=True).exists():
        return None  # That host has rejoined under a new key, or was removed.
    made = datetime.fromtimestamp(signing.b62_decode(parts["made"]), UTC)
    return _TokenRights(author, made, is_single_use=True, host_key=parts["host"] or "")
