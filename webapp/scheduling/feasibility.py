"""Finds the devices that could run a spec, and the resources that it would request there."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from triga.core.errors import Problem, did_you_mean
from triga.core.placement_constraints import Pin
from triga.core.spec import Spec
from triga.kernels.fpga.design import BitstreamRequirement
from triga.webapp.scheduling.resources import MILLI, HostSoftware, PoolDevice, PoolHost, ResourceRequest, Resources

_PROCESS_BYTES = 1500 * 10**6  # Python, a back end and an ordinary environment
ENV_PROCESS_BYTES = 500 * 10**6
DRIVER_BYTES = 2 * 10**9  # host memory for an accelerator's runtime
_GPU_CONTEXT_BYTES = 10**9
_REPLAY_COPIES = 2  # The second covers its priorities, and a split run's learner changing its number of threads.
_ROLLOUT_COPIES = 4  # These exist while a checkpoint is written or read.
_DEFAULT_GPU_SHARE = 0.25
_NO_REQUIREMENT = BitstreamRequirement()
NO_BOARD = "No host that could take this run has an FPGA. To try the emulator, start a worker with --fpga-emulator."
# `find_devices` returns this very object for a spec that only a split run can satisfy.
MUST_SPLIT = Problem("placement", "No one device that has its environment meets the whole placement.")


class MemoryFootprint(NamedTuple):
    """The bytes of a run's replay or rollout, and of its other arrays."""

    replay: int = 0
    working: int = 0

    def on_accelerator(self, spec: Spec) -> int:
        """The bytes on the device of a learner that holds the replay. HER's replay stays in host memory."""
        return self.working if spec.has_hindsight else self.working + self.replay


class FeasibleDevices(NamedTuple):
    """The devices, all of one kind, that could run a spec if they were online and free."""

    kind: str
    hosts: frozenset[int]
    devices: frozenset[int]
    preferred: frozenset[int]
    max_cores: int
    max_online_memory: int
    max_memory: int
    bitstreams: frozenset[str] = frozenset()

    def build_request(self, spec: Spec, footprint: MemoryFootprint) -> ResourceRequest:
        """A memory estimate has slack, which is given up if that alone would keep the run off every host."""
        if spec.resources.cores:
            cores = round(MILLI * spec.resources.cores)
        else:
            cores = min(MILLI * max(1, spec.env_processes), self.max_cores)
        array_bytes = footprint.replay + footprint.working
        fits_online_host = self.max_online_memory >= 2 * array_bytes + ENV_PROCESS_BYTES
        limit = self.max_online_memory if fits_online_host else self.max_memory
        memory = spec.resources.memory or max(array_bytes, min(estimate_memory(spec, footprint, self.kind), limit))
        resources = resources_on(self.kind, cores, memory, footprint.on_accelerator(spec), spec)
        return ResourceRequest(resources, self.devices, self.preferred, self.bitstreams)


def estimate_memory(spec: Spec, footprint: MemoryFootprint, kind: str) -> int:
    memory = _PROCESS_BYTES + spec.env_processes * ENV_PROCESS_BYTES
    if kind != "cpu":
        memory += DRIVER_BYTES
    copies = _REPLAY_COPIES if spec.is_off_policy else _ROLLOUT_COPIES
    # Rounding gives similar runs equal requests, which share one search for a host.
    return memory + round(copies * footprint.replay + 2 * footprint.working, -8)


def resources_on(kind: str, cores: int, memory: int, accelerator_bytes: int, spec: Spec | None) -> Resources:
    """Returns a role's resources on a device of that kind. Only a learner has `spec`, whose GPU figures then apply."""
    if kind == "cpu":
        return Resources(cores, memory)
    share, accelerator_memory = (spec.resources.gpu, spec.resources.gpu_memory) if spec else (None, None)
    if kind == "fpga":
        share = 1  # One process holds a whole board.
    else:
        accelerator_bytes = round(accelerator_bytes, -8) + _GPU_CONTEXT_BYTES
    share = round(MILLI * (share or _DEFAULT_GPU_SHARE))
    return Resources(cores, memory, kind, 1, share, accelerator_memory or accelerator_bytes)


class FeasibilityChecker:
    """Filters a pool's devices for specs. That is slow in a large pool, so specs with equal needs share an answer."""

    def __init__(self, hosts: Sequence[PoolHost]) -> None:
        self._hosts = hosts
        self._software = frozenset(host.software for host in hosts)
        self._answers: dict[object, FeasibleDevices | Problem] = {}

    def find_software(
        self, spec: Spec, code_project: str | None = None, module_digest: str | None = None
    ) -> frozenset[HostSoftware] | Problem:
        """Returns the sets of software in the pool that could run the spec."""
        found = self._find_environment(spec.env, code_project, module_digest)
        if isinstance(found, Problem):
            return found
        none_has = f"No worker that has {spec.env} has"
        found = [software for software in found if spec.algorithm in software.algorithms]
        if not found:
            return Problem("algorithm", f"{none_has} {spec.algorithm}.")
        if extractor := spec.hyperparameters.get("features_extractor"):
            found = [software for software in found if str(extractor) in software.extractors]
            if not found:
                return Problem("hyperparameters.features_extractor", f"{none_has} {extractor}.")
        wrappers = spec.wrapper_names
        found = [software for software in found if software.wrappers.issuperset(wrappers)]
        return frozenset(found) or Problem("wrappers", f"{none_has} {' and '.join(wrappers)}.")

    def find_devices(
        self,
        spec: Spec,
        code_project: str | None = None,
        requirement: BitstreamRequirement = _NO_REQUIREMENT,
        module_digest: str | None = None,
        may_need_torch: bool = False,
    ) -> FeasibleDevices | Problem:
        """Returns the devices on which the spec could run fused. `may_need_torch` is for an uncompiled plug-in."""
        software = self.find_software(spec, code_project, module_digest)
        if isinstance(software, Problem):
            return software
        if spec.must_split:
            return MUST_SPLIT
        backend = "opencl" if spec.together is True else spec.fused_backend
        if spec.needs_torch or (may_need_torch and backend == "auto"):
            backend = "torch"
        key = (software, repr(spec.pins), spec.needs_gpu, backend, requirement)
        if key not in self._answers:
            self._answers[key] = self._filter_devices(spec, software, backend, requirement)
        return self._answers[key]

    def _find_environment(
        self, env: str, code_project: str | None, module_digest: str | None
    ) -> list[HostSoftware] | Problem:
        if code_project:
            found = [software for software in self._software if code_project in software.code_projects]
            return found or Problem("code", explain_code_not_allowed(code_project))
        if module_digest:
            found = [software for software in self._software if module_digest in software.module_snapshots]
            return found or Problem(
                "env",
                f"No worker has the code of {env} as it was at launch, snapshot {module_digest[:12]}. "
                "Start one whose --env-module has that code, or clone the experiment to use today's.",
            )
        found = [software for software in self._software if env in software.environments]
        return found or Problem("env", f"No worker has {env}.")

    def _filter_devices(
        self, spec: Spec, software: frozenset[HostSoftware], backend: str, requirement: BitstreamRequirement
    ) -> FeasibleDevices | Problem:
        devices = [device for host in self._hosts if host.software in software for device in host.devices]
        if pins := spec.pins:
            devices = [device for device in devices if all(matches_pin(device, pin) for pin in pins)]
            if not devices:
                reason = explain_unmatched_pin([device for host in self._hosts for device in host.devices], pins)
                return Problem("placement", reason) if reason else MUST_SPLIT
        if spec.needs_gpu:
            devices = [device for device in devices if device.kind == "gpu"]
            if not devices:
                reason = "No GPU could take this run. gpu, gpu_memory and precision: tf32 each need one."
                return Problem("resources", reason)
        devices = [device for device in devices if device.backends and backend in ("auto", *device.backends)]
        if not devices:
            return Problem("backend", self._explain_no_backend(backend, pins))
        refusals = [explain_unusable_board(device, requirement, wants_fpga=backend == "fpga") for device in devices]
        devices = [device for device, refusal in zip(devices, refusals, strict=True) if not refusal]
        if not devices:
            return Problem("backend", refusals[0])
        return self._choose_kind([device for device in devices if not device.is_emulator] or devices, requirement)

    def _explain_no_backend(self, backend: str, pins: list[Pin]) -> str:
        if backend != "fpga":
            needed = "has a back end that works" if backend == "auto" else f"supports {backend}"
            return f"No device that could take this run {needed}. The Devices page says why."
        if pins and any(device.board for host in self._hosts for device in host.accelerators):
            return "fpga needs a board, and placement names none. Use backend: auto."
        return NO_BOARD

    def _choose_kind(self, devices: list[PoolDevice], requirement: BitstreamRequirement) -> FeasibleDevices:
        """Prefers CPUs, which suit a loop that launches once for each step, and then OpenCL to torch."""
        available = [device for device in devices if not device.unavailable_reason] or devices
        kind = min({device.kind for device in available}, key=("cpu", "gpu", "fpga").index)
        devices = [device for device in devices if device.kind == kind]
        host_of = {device.id: host for host in self._hosts for device in host.devices}
        hosts = [host_of[device.id] for device in devices]
        available_hosts = [host_of[device.id] for device in available if device.kind == kind]
        boards = [device.board for device in devices if device.board]
        return FeasibleDevices(
            kind,
            hosts=frozenset(host.id for host in hosts),
            devices=intern_devices(frozenset(device.id for device in devices)),
            preferred=intern_devices(frozenset(device.id for device in devices if "opencl" in device.backends)),
            max_cores=max(host.cores for host in available_hosts),
            max_online_memory=max(host.cpu.memory for host in available_hosts),
            max_memory=max(host.cpu.memory for host in hosts),
            bitstreams=frozenset(name for board in boards for name in board.matching_bitstreams(requirement)),
        )


@lru_cache(maxsize=256)
def intern_devices(devices: frozenset[int]) -> frozenset[int]:
    """A scheduler compares these sets thousands of times, which is quick only if equal sets are the same object."""
    return devices


def explain_unusable_board(device: PoolDevice, requirement: BitstreamRequirement, wants_fpga: bool) -> str:
    """Returns an empty string for a usable board, and for a device that is not an FPGA."""
    if device.is_emulator and not wants_fpga:
        return f"{device.name} is an emulator, which only a spec that asks for backend: fpga gets."
    reason = device.board.refusal_reason(requirement) if device.board else ""
    return f"On {device.name}: {reason}" if reason else ""


def explain_code_not_allowed(project: str | None) -> str:
    return f"No host takes code from {project}. An operator allows it with --allow-code {project}."


def matches_pin(device: PoolDevice, pin: Pin) -> bool:
    if isinstance(pin, tuple):
        return device.labels.issuperset(pin)
    return pin in (device.name, device.name.rpartition("/")[2])


def explain_unmatched_pin(devices: list[PoolDevice], pins: list[Pin]) -> str:
    for pin in pins:
        if not any(matches_pin(device, pin) for device in devices):
            if isinstance(pin, tuple):
                return f"No device carries the labels {', '.join(pin)}. Add them on the Devices page."
            return f"There is no device {pin}.{did_you_mean(pin, (device.name for device in devices))}"
    return ""
