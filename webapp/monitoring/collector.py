"""Collects the pool's state as gauges, in a fixed number of queries. No label names a run, a project or a person."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence

import redis
from django.db.models import Count, Min, OuterRef, Q, Subquery, Sum
from django.db.models.functions import Coalesce
from django.utils import timezone
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from triga import __version__
from triga.core import checkpoints, protocol
from triga.webapp.common import broker
from triga.webapp.experiments.files import recordings
from triga.webapp.experiments.models import Artifact, Code, Recording, Run, StateTransition
from triga.webapp.experiments.states import ON_DEVICE_STATES, State
from triga.webapp.notifications.models import Delivery
from triga.webapp.pool.models import Device, Host

GaugeSample = tuple[Mapping[str, str], float | None]


class PoolCollector(Collector):
    def collect(self) -> Iterator[Metric]:
        hosts = list(Host.objects.filter(revoked=False).only("key", "name", "last_seen", "has_left", "revoked"))
        yield _gauges("build_info", "The server's version, as a label.", [({"version": __version__}, 1)])
        yield from _runs()
        yield from _hosts(hosts)
        yield from _devices({host.pk: host for host in hosts})
        yield _files()
        yield _gauge("videos_queued", "Videos that wait for a worker.", recordings.queued().count())
        yield _gauge("webhook_messages_waiting", "Webhook messages not yet delivered.", Delivery.objects.count())
        yield from _redis(hosts)


def _runs() -> Iterator[Metric]:
    counts = dict(Run.objects.order_by().values_list("state").annotate(Count("pk")))
    yield _gauges("runs", "Runs in each state.", [({"state": state}, counts.get(state, 0)) for state in State.values])
    stalled = Run.objects.filter(state__in=ON_DEVICE_STATES, stalled_since__isnull=False).count()
    yield _gauge("runs_stalled", "Runs in a call to their environment that has not returned.", stalled)

    # A run that has never left the queue has no transition, and has been there since its launch.
    latest = StateTransition.objects.filter(run=OuterRef("pk")).order_by("-pk").values("time")[:1]
    queue = Run.objects.filter(state=State.QUEUED, study_control__is_held=False).aggregate(
        length=Count("pk"), since=Min(Coalesce(Subquery(latest), "experiment__created"))
    )
    waited = max(0.0, (timezone.now() - queue["since"]).total_seconds()) if queue["since"] else 0.0
    yield _gauge("queue_length", "Queued runs, without those that a study's plan holds back.", queue["length"])
    yield _gauge("queue_oldest_wait_seconds", "Time since the oldest run in the queue was queued.", waited)


def _hosts(hosts: Sequence[Host]) -> Iterator[Metric]:
    yield _gauge("hosts_online", "Hosts whose worker sends heartbeats.", sum(host.online for host in hosts))
    yield _gauges(
        "host_online", "1 if its worker sends heartbeats.", [({"host": host.name}, host.online) for host in hosts]
    )


def _devices(hosts: Mapping[int, Host]) -> Iterator[Metric]:
    offered = Device.objects.filter(present=True).defer("drivers", "backend_errors", "board", "benchmark")
    all_devices = [(_labels_of(device, hosts[device.host_id]), device) for device in offered if device.host_id in hosts]
    online = [
        (labels, device) for labels, device in all_devices if hosts[device.host_id].online
    ]  # the others' readings are stale
    yield _gauges(
        "device_quarantined",
        "1 if it takes no runs because too many failed there.",
        [(labels, bool(device.quarantine)) for labels, device in all_devices],
    )
    yield _gauges(
        "device_memory_lent_bytes",
        "Memory that it offers to the pool.",
        [(labels, device.memory) for labels, device in all_devices],
    )
    yield _gauges(
        "device_memory_used_bytes",
        "Memory in use, by programs outside the pool too.",
        [(labels, device.memory_used) for labels, device in online],
    )
    yield _gauges(
        "device_load_ratio", "How busy it is, from 0 to 1.", [(labels, device.busy) for labels, device in online]
    )
    yield _gauges(
        "device_power_watts",
        "Measured, or else estimated as its rating times its load.",
        [
            (labels | {"estimated": _label_value(device.watts is None)}, device.power(device.busy, device.watts))
            for labels, device in online
        ],
    )


def _labels_of(device: Device, host: Host) -> dict[str, str]:
    return {"host": host.name, "device": device.key, "kind": device.kind, "emulated": _label_value(device.is_emulator)}


def _files() -> Metric:
    distinct = Artifact.objects.order_by().values("file", "name", "size").distinct()  # runs can share a file
    is_checkpoint = Q(name__startswith="checkpoint-") | Q(name__startswith=checkpoints.SEGMENT_PREFIX)
    sizes = {
        **distinct.aggregate(
            checkpoint=Sum("size", filter=is_checkpoint, default=0),
            policy=Sum("size", filter=~is_checkpoint, default=0),
        ),
        **Recording.objects.aggregate(video=Sum("size", default=0)),
        **Code.objects.aggregate(code=Sum("size", default=0)),
    }
    return _gauges("artifact_bytes", "Stored files.", [({"kind": kind}, size) for kind, size in sizes.items()])


def _redis(hosts: Sequence[Host]) -> Iterator[Metric]:
    try:
        with broker.client().pipeline(transaction=False) as pipeline:
            pipeline.info("memory")
            pipeline.get(broker.LAST_CONTROLLER_PASS)
            for host in hosts:
                pipeline.xlen(protocol.event_stream(host.key))
            answers = pipeline.execute()
    except redis.RedisError:
        answers = []
    yield _gauge("redis_up", "1 if Redis answers.", bool(answers))
    if answers:
        memory, passed, *lengths = answers
        yield _gauge("redis_memory_used_bytes", "Memory that Redis has allocated.", memory["used_memory"])
        yield _gauge("unread_events", "Batches of events, and heartbeats, that await the controller.", sum(lengths))
        age = max(0.0, time.time() - float(passed)) if passed else None
        yield _gauge("controller_pass_age_seconds", "Time since the controller's last pass.", age)


def _gauge(name: str, meaning: str, value: float | None) -> Metric:
    return _gauges(name, meaning, [({}, value)])


def _gauges(name: str, meaning: str, samples: Iterable[GaugeSample]) -> Metric:
    """A value that is not known is left out, since a zero would be believed."""
    family = GaugeMetricFamily(f"triga_{name}", meaning)
    for labels, value in samples:
        if value is not None:
            family.add_sample(family.name, dict(labels), float(value))
    return family


def _label_value(flag: bool) -> str:
    return "true" if flag else "false"
