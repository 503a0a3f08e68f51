"""Keeps the source of hosts' --env-module modules as it was at each launch.

The host that probes an environment takes the snapshot, and the experiment then runs only on hosts that hold the same
one. The server's copy is a record: it is never sent to a host.
"""

from django.db import transaction

from triga.core import protocol
from triga.webapp.common import broker
from triga.webapp.experiments.models import Code
from triga.webapp.pool.models import Host


@transaction.atomic
def get_or_create(digest: str) -> Code:
    snapshot, _ = Code.objects.get_or_create(project=None, digest=digest, defaults={"size": 0})
    snapshot.save()  # This renews last_used, so that garbage collection spares it until its launch is stored.
    return snapshot


def prepare_for_launch(digest: str, env: str) -> Code:
    """Asks the other hosts that have the environment for snapshots, so that those with the same files can run it."""
    for host in Host.objects.filter(revoked=False):
        if host.online and host.modules and env in host.environments and digest not in host.module_snapshots:
            broker.send(host.key, protocol.LIST_ENVIRONMENTS)
    return get_or_create(digest)
