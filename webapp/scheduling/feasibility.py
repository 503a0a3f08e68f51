"""Which devices could run a spec, and what it would reserve there."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

from triga.core.errors import Problem, did_you_mean
from triga.core.placement_constraints import Pin
from triga.core.spec import Spec
from triga.kernels.fpga.design import BitstreamRequirement
from triga.webapp.scheduling.resources import MILLI, HostSoftware, PoolDevice, PoolHost, ResourceRequest, Resources

_PROCESS_BYTES = 1500 * 10**6  # Python, a back end and an ordinary environment
ENV_PROCESS_BYTES = 500 * 10**6
DRIVER_BYTES = 2 * 10**9  # of the host's memory, for an accelerator's runtime
_CONTEXT_BYTES = 10**9  # of the accelerator's
_REPLAY_COPIES = 2  # for its priorities, and while a split run's learner changes its number of threads
_ROLLOUT_COPIES = 4  # while a checkpoint is written or read
_SMALL_SHARE = 0.25
_ANY = BitstreamRequirement()
NO_BOARD = "No host that could take this run has an FPGA. To try the emulator, start a worker with --fpga-emulator."
MUST_SPLIT = Problem("placement", "No one device that has its environment meets the whole placement.")

_Requirement = tuple[Callable[[HostSoftware], bool], str, str]  # a test, and the field and the message for its failure


class MemoryFootprint(NamedTuple):
    """In bytes."""

    replay: int = 0
    working: int = 0


class FeasibleDevices(NamedTuple):
    """The devices, all of one kind, that could run a spec if they were online and free."""

    kind: str
    hosts: frozenset[int]
    devices: frozenset[int]
    preferred: frozenset[int]
    max_cores: int
    max_online_memory: int  # on a host that takes runs
    max_memory: int
    bitstreams: frozenset[str] = frozenset()

    def build_request(self, spec: Spec, footprint: MemoryFootprint) -> ResourceRequest:
        """An estimate has slack, which is given up where that alone would keep the run off every host."""
        asked, least, kind = spec.resources, footprint.replay + footprint.working, self.kind
        cores = round(MILLI * asked.cores) if asked.cores else min(MILLI * max(1, spec.env_processes), self.max_cores)
        memory = estimate_memory(spec, footprint, kind)
        most = self.max_online_memory if self.max_online_memory >= 2 * least + ENV_PROCESS_BYTES else self.max_memory
        memory = asked.memory or max(least, min(memory, most))
        return ResourceRequest(
            resources_on(kind, cores, memory, least, spec), self.devices, self.preferred, self.bitstreams
        )


def estimate_memory(spec: Spec, footprint: MemoryFootprint, kind: str) -> int:
    memory = _PROCESS_BYTES + spec.env_processes * ENV_PROCESS_BYTES + DRIVER_BYTES * (kind != "cpu")
    copies = _REPLAY_COPIES if "buffer_size" in spec.hyperparameters else _ROLLOUT_COPIES
    return memory + round(copies * footprint.replay + 2 * footprint.working, -8)  # so that like runs ask alike


def resources_on(kind: str, cores: int, memory: int, held: int, spec: Spec | None) -> Resources:
    """`held` is what it keeps on an accelerator. The spec's own figures are for the learner."""
    if kind == "cpu":
        return Resources(cores, memory)
    share = 1 if kind == "fpga" else (spec and spec.resources.gpu) or _SMALL_SHARE  # one process holds a board
    estimate = round(held, -8) + _CONTEXT_BYTES if kind == "gpu" else held
    return Resources(cores, memory, kind, 1, round(MILLI * share), (spec and spec.resources.gpu_memory) or estimate)


class FeasibilityChecker:
    """Reading a large pool is slow, so specs that the same devices suit share one answer."""

    def __init__(self, hosts: Sequence[PoolHost]) -> None:
        self._hosts = hosts
        self._offers = frozenset(host.software for host in hosts)
        self._found: dict[object, FeasibleDevices | Problem] = {}

    def find_software(
        self, spec: Spec, code_project: str | None = None, module_digest: str | None = None
    ) -> frozenset[HostSoftware] | Problem:
        """Of the hosts whose software could run it."""
        extractor = spec.hyperparameters.get("features_extractor")
        wrappers, having = spec.wrapper_names, f"No worker that has {spec.env} has"
        software: list[_Requirement] = [
            _has_environment(spec.env, code_project, module_digest),
            (lambda it: spec.algorithm in it.algorithms, "algorithm", f"{having} {spec.algorithm}."),
            (
                lambda it: not extractor or str(extractor) in it.extractors,
                "hyperparameters.features_extractor",
                f"{having} {extractor}.",
            ),
            (lambda it: it.wrappers.issuperset(wrappers), "wrappers", f"{having} {' and '.join(wrappers)}."),
        ]
        offers = self._offers
        for test, field, message in software:
            if not (offers := frozenset(filter(test, offers))):
                return Problem(field, message)
        return offers

    def find_devices(
        self,
        spec: Spec,
        code_project: str | None = None,
        need: BitstreamRequirement = _ANY,
        module_digest: str | None = None,
    ) -> FeasibleDevices | Problem:
        """For the fused loop."""
        if isinstance(offers := self.find_software(spec, code_project, module_digest), Problem):
            return offers
        if spec.must_split:
            return MUST_SPLIT
        backend = "torch" if spec.needs_torch else "opencl" if spec.together is True else spec.fused_backend
        wants_gpu = spec.needs_gpu
        if (key := (offers, repr(spec.pins), wants_gpu, backend, need)) not in self._found:
            self._found[key] = self._find(offers, spec.pins, wants_gpu, backend, need)
        return self._found[key]

    def _find(
        self,
        offers: frozenset[HostSoftware],
        pins: list[Pin],
        wants_gpu: bool,
        backend: str,
        need: BitstreamRequirement,
    ) -> FeasibleDevices | Problem:
        seats = [(host, it) for host in self._hosts if host.software in offers for it in (host.cpu, *host.accelerators)]
        if pins and not (seats := [seat for seat in seats if all(matches_pin(seat[1], pin) for pin in pins)]):
            everything = [device for host in self._hosts for device in (host.cpu, *host.accelerators)]
            unmet = explain_unmatched_pin(everything, pins)
            return Problem("placement", unmet) if unmet else MUST_SPLIT
        if wants_gpu and not (seats := [seat for seat in seats if seat[1].kind == "gpu"]):
            return Problem(
                "resources", "No GPU could take this run. gpu, gpu_memory and precision: tf32 each need one."
            )
        if not (seats := [it for it in seats if (it[1].backends if backend == "auto" else backend in it[1].backends)]):
            needed = "has a back end that works" if backend == "auto" else f"supports {backend}"
            lacking = f"No device that could take this run {needed}. The Devices page says why."
            if backend == "fpga" and pins and any(it.board for host in self._hosts for it in host.accelerators):
                return Problem("backend", "fpga needs a board, and placement names none. Use backend: auto.")
            return Problem("backend", NO_BOARD if backend == "fpga" else lacking)
        refusals = [explain_unusable_board(device, need, is_asked=backend == "fpga") for _, device in seats]
        if not (seats := [seat for seat, refusal in zip(seats, refusals, strict=True) if not refusal]):
            return Problem("backend", refusals[0])
        seats = [seat for seat in seats if not seat[1].is_emulator] or seats

        usable = [seat for seat in seats if not seat[1].unavailable_reason] or seats
        # One step a launch suits a CPU better than an accelerator, and the kernel better than torch.
        kind = min({device.kind for _, device in usable}, key=("cpu", "gpu", "fpga").index)
        seats, usable = ([seat for seat in each if seat[1].kind == kind] for each in (seats, usable))
        return FeasibleDevices(
            kind,
            hosts=frozenset(host.id for host, _ in seats),
            devices=intern_devices(frozenset(device.id for _, device in seats)),
            preferred=intern_devices(frozenset(device.id for _, device in seats if "opencl" in device.backends)),
            max_cores=max(host.cores for host, _ in usable),
            max_online_memory=max(host.cpu.memory for host, _ in usable),
            max_memory=max(host.cpu.memory for host, _ in seats),
            bitstreams=frozenset(name for _, it in seats if it.board for name in it.board.matching_bitstreams(need)),
        )


def _has_environment(env: str, code_project: str | None, module_digest: str | None) -> _Requirement:
    if code_project:
        return lambda offer: code_project in offer.code_projects, "code", explain_code_not_allowed(code_project)
    if module_digest:
        message = (
            f"No worker has the code of {env} as it was at launch, snapshot {module_digest[:12]}. "
            "Start one whose --env-module has that code, or clone the experiment to use today's."
        )
        return lambda offer: module_digest in offer.module_snapshots, "env", message
    return lambda offer: env in offer.environments, "env", f"No worker has {env}."


@lru_cache(maxsize=256)
def intern_devices(devices: frozenset[int]) -> frozenset[int]:
    """A scheduler compares these thousands of times, which is quick only for the very same set."""
    return devices


def explain_unusable_board(device: PoolDevice, need: BitstreamRequirement, is_asked: bool) -> str:
    """Nothing for a device that is no board. `is_asked` says that the spec asks for an FPGA."""
    if device.is_emulator and not is_asked:
        return f"{device.name} is an emulator, which only a spec that asks for backend: fpga gets."
    return f"On {device.name}: {obstacle}" if device.board and (obstacle := device.board.refusal_reason(need)) else ""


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
