"""How a host joins the pool, and tells what it has."""

import itertools
import re
import secrets

from django.conf import settings
from django.core import signing
from django.db import transaction

from triga.webapp import broker
from triga.webapp.accounts.services import digest
from triga.webapp.pool.models import Device, Host
from triga.workers.protocol import Catalogue, Credentials, Welcome

JOIN_TOKEN_SECONDS = 3600
_SIGNER_SALT = "triga.join"


def join_token() -> str:
    return signing.TimestampSigner(salt=_SIGNER_SALT).sign("join")


def may_join(token: str) -> bool:
    """The worker that runs beside the server reads a lasting token from the data folder."""
    if secrets.compare_digest(digest(token), digest(settings.INSTALLATION.secret("local-join-token"))):
        return True
    try:
        signing.TimestampSigner(salt=_SIGNER_SALT).unsign(token, max_age=JOIN_TOKEN_SECONDS)
    except signing.BadSignature:
        return False
    return True


@transaction.atomic
def join(hostname: str) -> Credentials:
    credentials = Credentials(
        host=f"h{secrets.token_hex(6)}", token=secrets.token_hex(32), redis_password=secrets.token_hex(32)
    )
    stem = re.sub(r"[^A-Za-z0-9_-]", "-", hostname.split(".")[0])[:60] or "host"
    names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    Host.objects.create(
        key=credentials.host,
        name=next(name for name in names if not Host.objects.filter(name=name).exists()),
        token_digest=digest(credentials.token),
        redis_password_digest=digest(credentials.redis_password),
    )
    return credentials


def host_for_token(token: str) -> Host | None:
    return Host.objects.filter(token_digest=digest(token)).first()


def register(host: Host, catalogue: Catalogue) -> Welcome:
    broker.grant(host.key, host.redis_password_digest)
    with transaction.atomic():
        Host.objects.filter(pk=host.pk).update(
            version=catalogue.version,
            **catalogue.plugins.model_dump(exclude={"problems"}),
            environments=catalogue.environments.ids,
            modules=catalogue.environments.modules,
        )
        host.probes.all().delete()  # its packages may have changed
        host.devices.update(present=False)
        for device in catalogue.devices:
            observed = device.model_dump(include={"kind", "slots", "memory", "drivers", "problems"})
            Device.objects.update_or_create(
                host=host, key=device.key, defaults={**observed, "model": device.name, "present": True}
            )
    broker.wake_controller()
    return Welcome(
        name=host.name, redis_host=settings.INSTALLATION.redis_host, redis_port=settings.INSTALLATION.redis_port
    )
