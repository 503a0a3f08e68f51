"""Device profiles for an experiment: asks workers to measure them, and gives the composer the results."""

from collections.abc import Sequence
from datetime import timedelta

from django.db.models import F, Q, QuerySet
from django.utils import timezone

from triga.core import protocol
from triga.core.errors import BadInput, Problem
from triga.core.protocol import BackendCosts, BackendName, LinkSpeed, ProfileAnswer, ProfileRequest
from triga.webapp.common import broker, json_columns
from triga.webapp.experiments.models import Experiment
from triga.webapp.pool import link_benchmarks
from triga.webapp.pool.models import Device, DeviceProfile, LinkBenchmark
from triga.webapp.scheduling.capacity import FreeCapacity, HostCapacity
from triga.webapp.scheduling.feasibility import FeasibilityChecker, explain_unusable_board, resources_on
from triga.webapp.scheduling.placement.types import LinkSpeeds, ProfiledDevice, ProfiledPool
from triga.webapp.scheduling.resources import MILLI, PoolDevice, PoolHost

PROFILE_TIMEOUT = timedelta(seconds=150)  # After this, a run starts without the profile.
_MAX_MEASURED = 8  # One spec has at most this many devices measured, and the links of this many hosts.
_MAX_THREADS = 16

_CostsByBackend = dict[BackendName, BackendCosts]


def hosts_with_software(experiment: Experiment, hosts: Sequence[PoolHost]) -> list[PoolHost]:
    """Returns the hosts whose software could run the experiment. Raises BadInput if there is none."""
    checker = FeasibilityChecker(hosts)
    software = checker.find_software(experiment.spec, experiment.code_project, experiment.module_digest)
    if isinstance(software, Problem):
        raise BadInput(software)
    return [host for host in hosts if host.software in software]


class MeasuredCosts:
    """An experiment's costs. A device with no profile takes that of an identical device, or else an estimate."""

    def __init__(self, experiment: Experiment) -> None:
        self._experiment, self._workload = experiment, experiment.workload
        devices = Device.objects.filter(present=True).order_by().values_list("pk", "fingerprint", "rated_watts")
        self._devices = {pk: (fingerprint, watts) for pk, fingerprint, watts in devices}
        self._by_device: dict[int, _CostsByBackend] = {}
        self._by_fingerprint: dict[str, _CostsByBackend] = {}
        self._estimates: dict[object, _CostsByBackend] = {}
        self._link_speeds: dict[frozenset[str], LinkSpeed] = {}
        self.errors: list[str] = []
        self.linked_hosts: set[str] = set()  # These are known to reach another host.
        self._read_profiles()
        self._read_link_benchmarks()

    def profiled_pool(
        self, hosts: Sequence[PoolHost], capacity: FreeCapacity | None, min_cores: float = 0, as_if_open: bool = False
    ) -> ProfiledPool:
        """Without `capacity` the hosts count as idle, and with `as_if_open` every device counts as available."""
        profiled, working_bytes = [], self._experiment.working_bytes
        for host in hosts:
            free = capacity.on_host(host.id) if capacity else HostCapacity.idle(host)
            cores = free.cores / MILLI if free.cores >= MILLI * min_cores else 0
            for device in host.devices:
                if as_if_open:
                    device = device._replace(unavailable_reason="")
                smallest_role = resources_on(device.kind, 0, 0, working_bytes, None)
                if device.kind != "cpu" and not free.choose_devices(smallest_role, [device.id]):
                    device = device._replace(unavailable_reason=device.unavailable_reason or "full")
                profiled.append(self._with_costs(host, device, cores, free.memory))
        return ProfiledPool(profiled, LinkSpeeds(self._link_speeds))

    def _read_profiles(self) -> None:
        profiles = DeviceProfile.objects.filter(workload_digest=self._workload.digest, answer__isnull=False)
        for profile in profiles.filter(fingerprint=F("device__fingerprint")).select_related("device__host"):
            answer = ProfileAnswer.model_validate(profile.answer)
            if answer.problem:
                self.errors.append(f"{profile.device} could not be measured. {answer.problem}")
                continue
            self._by_device[profile.device_id] = self._by_fingerprint[profile.fingerprint] = answer.costs
            if answer.shared_memory:
                self._link_speeds[frozenset([profile.device.host.name])] = answer.shared_memory

    def _read_link_benchmarks(self) -> None:
        rows = LinkBenchmark.objects.values_list("listener__name", "caller__name", "speed", "error")
        for listener, caller, speed, error in rows:
            if speed:
                self._link_speeds[frozenset([listener, caller])] = LinkSpeed.model_validate(speed)
                self.linked_hosts |= {listener, caller}
            elif error:
                self.errors.append(f"{caller} could not link to {listener}. {error}")

    def _with_costs(self, host: PoolHost, device: PoolDevice, cores: float, memory: int) -> ProfiledDevice:
        fingerprint, watts = self._devices.get(device.id, ("", None))
        if watts and device.kind == "cpu":
            watts /= max(1, host.cores / MILLI)
        measured = self._by_device.get(device.id) or self._by_fingerprint.get(fingerprint)
        key = device.kind, device.backends
        if not measured and key not in self._estimates:
            self._estimates[key] = self._workload.estimate_costs(self._experiment.spec, *key)
        return ProfiledDevice(device, host.name, cores, memory, measured or self._estimates[key], bool(measured), watts)


def request_missing(
    experiment: Experiment, capacity: FreeCapacity, again: bool = False, every_device: bool = False
) -> bool:
    """Requests the missing profiles from one idle device of each model, and returns whether any answer is awaited.

    With `again`, it also repeats the measurements that failed.
    """
    hosts = hosts_with_software(experiment, capacity.hosts)
    hosts = [host for host in hosts if capacity.on_host(host.id).cores >= MILLI]
    profiles = DeviceProfile.objects.filter(workload_digest=experiment.workload.digest)
    if again:
        has_failed = Q(answer__isnull=True, requested__lt=timezone.now() - PROFILE_TIMEOUT) | Q(error__gt="")
        profiles.alias(error=json_columns.json_value("answer", "problem")).filter(has_failed).delete()
        link_benchmarks.delete_failed()
    measured_threads = dict(profiles.order_by("threads").values_list("fingerprint", "threads"))
    unprofiled: set[int] = set()
    if every_device and len(profiles) < _MAX_MEASURED:
        current = profiles.filter(fingerprint=F("device__fingerprint"))
        unprofiled = set(Device.objects.exclude(profiles__in=current).values_list("pk", flat=True))

    idle, requested = _idle_devices(experiment, hosts, capacity), 0
    devices = Device.objects.order_by("-cores", "pk").values_list("pk", "host", "kind", "fingerprint")
    for pk, host_id, kind, fingerprint in devices:
        if pk in idle and requested < _MAX_MEASURED:
            threads = min(_MAX_THREADS, capacity.on_host(host_id).cores // MILLI) if kind == "cpu" else 1
            # A model is measured again if most of its cores were taken the last time.
            if threads >= 2 * measured_threads.get(fingerprint, 0) or pk in unprofiled:
                measured_threads[fingerprint] = _MAX_THREADS
                requested += 1
                _request_profile(experiment, Device.objects.select_related("host").get(pk=pk), threads)
    link_benchmarks.request_missing([host.id for host in hosts if not host.cpu.unavailable_reason][:_MAX_MEASURED])
    return is_awaited(experiment)


def in_progress() -> QuerySet[DeviceProfile]:
    return DeviceProfile.objects.filter(answer__isnull=True, requested__gt=timezone.now() - PROFILE_TIMEOUT)


def is_awaited(experiment: Experiment) -> bool:
    return in_progress().filter(workload_digest=experiment.workload.digest).exists() or link_benchmarks.is_any_awaited()


def delete_stale() -> None:
    DeviceProfile.objects.filter(answer__isnull=True, requested__lt=timezone.now() - 4 * PROFILE_TIMEOUT).delete()
    link_benchmarks.delete_stale()


def _idle_devices(experiment: Experiment, hosts: list[PoolHost], capacity: FreeCapacity) -> set[int]:
    requirements, wants_fpga = experiment.board_requirements, bool(experiment.spec.fpga_roles)
    idle = set()
    for host in hosts:
        accelerators = capacity.on_host(host.id).accelerators
        for device in host.devices:
            is_free = device.id not in accelerators or accelerators[device.id].share == MILLI
            is_usable = device.backends and not device.unavailable_reason
            if is_free and is_usable and not explain_unusable_board(device, requirements, wants_fpga):
                idle.add(device.id)
    return idle


def _request_profile(experiment: Experiment, device: Device, threads: int) -> None:
    digest, code, now = experiment.workload.digest, experiment.code, timezone.now()
    fields = {"fingerprint": device.fingerprint, "answer": None, "threads": threads, "requested": now, "code": code}
    profile, _ = DeviceProfile.objects.update_or_create(device=device, workload_digest=digest, defaults=fields)
    request = ProfileRequest(spec=experiment.spec, threads=threads, code=experiment.code_for_workers)
    broker.send_on_commit(device.host.key, protocol.PROFILE, profile.pk, device.key, request.model_dump(mode="json"))
