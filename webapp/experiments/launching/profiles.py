"""What devices and links cost: asking workers to measure them, and showing the composer the figures."""

from collections.abc import Sequence
from datetime import timedelta
from functools import partial

from django.db import transaction
from django.db.models import F, Q, QuerySet
from django.utils import timezone

from triga.core import protocol
from triga.core.errors import BadInput, Problem
from triga.core.protocol import (
    BackendCosts,
    BackendName,
    LinkBenchmarkAnswer,
    LinkBenchmarkRequest,
    LinkSpeed,
    ProfileRequest,
)
from triga.webapp.common import broker, json_columns
from triga.webapp.experiments.models import Experiment
from triga.webapp.pool.models import Device, Host, Profile, Route
from triga.webapp.scheduling.capacity import FreeCapacity, HostCapacity
from triga.webapp.scheduling.feasibility import FeasibilityChecker, explain_unusable_board, resources_on
from triga.webapp.scheduling.placement.types import LinkSpeeds, ProfiledDevice, ProfiledPool
from triga.webapp.scheduling.resources import MILLI, PoolDevice, PoolHost

PROFILE_TIMEOUT = timedelta(seconds=150)  # after which a run starts without the figures
_MOST_ASKED = 8  # devices, for one spec
_MOST_THREADS = 16
_ROUTES_LAST = timedelta(days=7)


def hosts_with_software(experiment: Experiment, hosts: Sequence[PoolHost]) -> list[PoolHost]:
    """Those whose software could run it. Raises BadInput."""
    if isinstance(
        offers := FeasibilityChecker(hosts).find_software(
            experiment.spec, experiment.code_project, experiment.module_digest
        ),
        Problem,
    ):
        raise BadInput(offers)
    return [host for host in hosts if host.software in offers]


class MeasuredCosts:
    """The figures for one experiment. A device with none of its own takes those of a like one, or else an estimate."""

    def __init__(self, experiment: Experiment) -> None:
        self._experiment, self._traits = experiment, experiment.traits
        facts = Device.objects.filter(present=True).order_by().values_list("pk", "fingerprint", "rated_watts")
        self._devices = {pk: (fingerprint, watts) for pk, fingerprint, watts in facts}
        self._own: dict[int, dict[BackendName, BackendCosts]] = {}
        self._like: dict[str, dict[BackendName, BackendCosts]] = {}
        self._estimates: dict[object, dict[BackendName, BackendCosts]] = {}
        self.errors: list[str] = []
        speeds: dict[frozenset[str], LinkSpeed] = {}
        for row in Profile.objects.filter(shape=self._traits.digest, answer__isnull=False).select_related(
            "device__host"
        ):
            answer = protocol.ProfileAnswer.model_validate(row.answer)
            if row.fingerprint == row.device.fingerprint and answer.problem:
                self.errors.append(f"{row.device} could not be measured. {answer.problem}")
            elif row.fingerprint == row.device.fingerprint:
                self._own[row.device_id] = self._like[row.fingerprint] = answer.costs
                speeds |= {frozenset([row.device.host.name]): answer.shared_memory} if answer.shared_memory else {}
        self.linked_hosts: set[str] = set()  # those that are known to reach another
        for *names, speed, problem in Route.objects.values_list("listener__name", "caller__name", "speed", "problem"):
            if speed:
                speeds[frozenset(names)] = LinkSpeed.model_validate(speed)
                self.linked_hosts.update(names)
            elif problem:
                self.errors.append(f"{names[1]} could not link to {names[0]}. {problem}")
        self._links = LinkSpeeds(speeds)

    def profiled_pool(
        self, hosts: Sequence[PoolHost], room: FreeCapacity | None, least_cores: float = 0, as_if_open: bool = False
    ) -> ProfiledPool:
        """With what is free in `room`, or else as if the hosts were idle."""
        sites, working = [], self._experiment.working_bytes
        for host in hosts:
            free = room.per_host[room.host_index[host.id]] if room else HostCapacity.idle(host)
            cores = free.cores / MILLI if free.cores >= MILLI * least_cores else 0
            for device in (host.cpu, *host.accelerators):
                if as_if_open:
                    device = device._replace(unavailable_reason="")
                if device.kind != "cpu" and not free.choose_devices(
                    resources_on(device.kind, 0, 0, working, None), [device.id]
                ):
                    device = device._replace(unavailable_reason=device.unavailable_reason or "full")
                sites.append(self._site(host, device, cores, free.memory))
        return ProfiledPool(sites, self._links)

    def _site(self, host: PoolHost, device: PoolDevice, cores: float, memory: int) -> ProfiledDevice:
        fingerprint, watts = self._devices.get(device.id, ("", None))
        if watts and device.kind == "cpu":
            watts /= max(1, host.cores / MILLI)
        if measured := self._own.get(device.id) or self._like.get(fingerprint):
            return ProfiledDevice(device, host.name, cores, memory, measured, True, watts)
        if (key := (device.kind, device.backends)) not in self._estimates:
            self._estimates[key] = self._traits.estimate_costs(self._experiment.spec, *key)
        return ProfiledDevice(device, host.name, cores, memory, self._estimates[key], False, watts)


def request_missing(
    experiment: Experiment, room: FreeCapacity, again: bool = False, every_device: bool = False
) -> bool:
    """Asks for what is missing, of one idle device of each model. True while an answer is awaited.

    `again` asks too where measuring failed before.
    """
    shape, now = experiment.traits.digest, timezone.now()
    hosts = {
        it.id: it
        for it in hosts_with_software(experiment, room.hosts)
        if room.per_host[room.host_index[it.id]].cores >= MILLI
    }
    rows = Profile.objects.filter(shape=shape)
    if again:
        is_useless = Q(answer__isnull=True, asked__lt=now - PROFILE_TIMEOUT) | Q(problem__gt="")
        rows.alias(problem=json_columns.json_value("answer", "problem")).filter(is_useless).delete()
        Route.objects.exclude(problem="").delete()
    known, asked = dict(rows.order_by("threads").values_list("fingerprint", "threads")), 0
    lacking = Device.objects.exclude(profiles__in=rows.filter(fingerprint=F("device__fingerprint")))
    singled_out = set(lacking.values_list("pk", flat=True)) if every_device and len(rows) < _MOST_ASKED else set()
    idle = {it.id for host in hosts.values() for it in (host.cpu, *host.accelerators) if _is_idle(it, host, room)}
    need, is_asked = experiment.board_requirements, bool(experiment.spec.fpga_roles)
    idle -= {it.id for host in hosts.values() for it in host.accelerators if explain_unusable_board(it, need, is_asked)}
    devices = Device.objects.order_by("-cores", "pk").values_list("pk", "host", "kind", "fingerprint")
    for pk, host, kind, fingerprint in devices:
        if pk in idle and asked < _MOST_ASKED:
            threads = min(_MOST_THREADS, room.per_host[room.host_index[host]].cores // MILLI) if kind == "cpu" else 1
            # Again, if it was measured while most of its cores were taken.
            if threads >= 2 * known.get(fingerprint, 0) or pk in singled_out:
                known[fingerprint], asked = _MOST_THREADS, asked + 1
                _ask(experiment, Device.objects.select_related("host").get(pk=pk), threads)
    _gauge_routes([host.id for host in hosts.values() if not host.cpu.unavailable_reason][:_MOST_ASKED])
    return is_awaited(experiment)


def under_way() -> QuerySet[Profile]:
    return Profile.objects.filter(answer__isnull=True, asked__gt=timezone.now() - PROFILE_TIMEOUT)


def is_awaited(experiment: Experiment) -> bool:
    now, devices = timezone.now(), under_way().filter(shape=experiment.traits.digest)
    return (
        devices.exists()
        or Route.objects.filter(speed__isnull=True, problem="", asked__gt=now - PROFILE_TIMEOUT / 5).exists()
    )


@transaction.atomic
def record_route(host: Host, pk: int, answer: LinkBenchmarkAnswer) -> bool:
    """The listener says where it is, and the caller what it measured."""
    route = Route.objects.filter(Q(listener=host) | Q(caller=host), pk=pk).select_related("caller").first()
    if route and answer.endpoint and route.listener_id == host.pk:
        request = LinkBenchmarkRequest(secret=route.secret, endpoint=answer.endpoint)
        transaction.on_commit(partial(broker.send, route.caller.key, protocol.BENCHMARK_LINK, pk, request.model_dump()))
    elif route:
        Route.objects.filter(pk=pk).update(speed=answer.speed and answer.speed.model_dump(), problem=answer.problem)
    return route is not None


def delete_stale() -> None:
    now = timezone.now()
    Profile.objects.filter(answer__isnull=True, asked__lt=now - 4 * PROFILE_TIMEOUT).delete()
    Route.objects.filter(
        Q(asked__lt=now - _ROUTES_LAST) | Q(speed__isnull=True, asked__lt=now - 4 * PROFILE_TIMEOUT)
    ).delete()


def _is_idle(device: PoolDevice, host: PoolHost, room: FreeCapacity) -> bool:
    left = room.per_host[room.host_index[host.id]].accelerators.get(device.id)
    return not device.unavailable_reason and bool(device.backends) and (left is None or left[0] == MILLI)


def _ask(experiment: Experiment, device: Device, threads: int) -> None:
    facts = {
        "fingerprint": device.fingerprint,
        "answer": None,
        "threads": threads,
        "asked": timezone.now(),
        "code": experiment.code,
    }
    row, _ = Profile.objects.update_or_create(device=device, shape=experiment.traits.digest, defaults=facts)
    request = ProfileRequest(spec=experiment.spec, threads=threads, code=experiment.code_for_workers)
    command = (protocol.PROFILE, row.pk, device.key, request.model_dump(mode="json"))
    transaction.on_commit(partial(broker.send, device.host.key, *command))


def _gauge_routes(hosts: list[int]) -> None:
    """Between each of a few hosts and the first. Other pairs are estimated."""
    first, *others = sorted(hosts) or [0]
    known = set(Route.objects.filter(listener=first, caller__in=others).values_list("caller", flat=True))
    for caller in set(others) - known:
        route, is_new = Route.objects.get_or_create(listener_id=first, caller_id=caller)
        if is_new:
            request = LinkBenchmarkRequest(secret=route.secret).model_dump()
            transaction.on_commit(partial(broker.send, route.listener.key, protocol.BENCHMARK_LINK, route.pk, request))
