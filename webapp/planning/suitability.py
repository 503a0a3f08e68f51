"""Which devices could run a spec, and what it would reserve there."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from triga.webapp.planning.views import WHOLE, Ask, Demand, DeviceView, HostView, Offer
from triga.workers.algorithms import ALGORITHMS
from triga.workers.problems import Problem, did_you_mean
from triga.workers.spec import Pin, Spec

_PROCESS_BYTES = 1500 * 10**6  # Python, a back end and an ordinary environment
_ENV_PROCESS_BYTES = 500 * 10**6
_DRIVER_BYTES = 2 * 10**9  # of the host's memory, for an accelerator's runtime
_CONTEXT_BYTES = 10**9  # of the accelerator's
_REPLAY_COPIES = 4  # while a checkpoint is written or read
_SMALL_SHARE = 0.25


class Footprint(NamedTuple):
    """In bytes."""

    replay: int = 0
    working: int = 0


Seat = tuple[HostView, DeviceView]


def suitable(hosts: Sequence[HostView], spec: Spec, code_project: str | None = None) -> list[Seat] | Problem:
    """The devices that could run `spec` if they were online and free, or why there is none."""
    extractor = spec.hyperparameters.get("features_extractor")
    pins, wrappers, having = spec.pins, spec.wrapper_names, f"No worker that has {spec.env} has"
    software: list[tuple[Callable[[Offer], bool], str, str]] = [
        (lambda it: code_project in it.code_projects, "code", no_code_from(code_project))
        if code_project
        else (lambda it: spec.env in it.environments, "env", f"No worker has {spec.env}."),
        (lambda it: spec.algorithm in it.algorithms, "algorithm", f"{having} {spec.algorithm}."),
        (
            lambda it: not extractor or str(extractor) in it.extractors,
            "hyperparameters.features_extractor",
            f"{having} {extractor}.",
        ),
        (lambda it: it.wrappers.issuperset(wrappers), "wrappers", f"{having} {' and '.join(wrappers)}."),
    ]
    offers = {host.offer for host in hosts}
    for test, field, message in software:
        if not (offers := set(filter(test, offers))):
            return Problem(field, message)

    seats = [(host, device) for host in hosts if host.offer in offers for device in (host.cpu, *host.accelerators)]
    if pins and not (seats := [seat for seat in seats if all(_meets(seat[1], pin) for pin in pins)]):
        return Problem("placement", _misplaced([it for host in hosts for it in (host.cpu, *host.accelerators)], spec))
    wants_gpu = spec.resources.gpu or spec.resources.gpu_memory
    if wants_gpu and not (seats := [seat for seat in seats if seat[1].kind == "gpu"]):
        return Problem("resources", "No GPU could take this run.")
    needs_torch = extractor or spec.algorithm not in ALGORITHMS
    backend = "opencl" if spec.native_env is True else "torch" if needs_torch else spec.backend
    return [
        seat for seat in seats if (seat[1].backends if backend == "auto" else backend in seat[1].backends)
    ] or Problem("backend", f"No device that could take this run supports {backend}. The Devices page says why.")


def no_code_from(project: str | None) -> str:
    return f"No host takes code from {project}. An operator allows it with --allow-code {project}."


class Options:
    """Where a spec would go. Finding that reads the whole pool, so specs that differ only in size share it."""

    def __init__(self, spec: Spec, seats: list[Seat]) -> None:
        self._spec = spec
        usable = [seat for seat in seats if not seat[1].obstacle] or seats
        # One step a launch suits a CPU better than an accelerator, and the kernel better than torch.
        self._kind = kind = min({device.kind for _, device in usable}, key=("cpu", "gpu", "fpga").index)
        seats, usable = ([seat for seat in each if seat[1].kind == kind] for each in (seats, usable))
        self._devices = frozenset(device.id for _, device in seats)
        self._preferred = frozenset(device.id for _, device in seats if "opencl" in device.backends)
        self._most_cores = max(host.cores for host, _ in usable)
        self._most_memory_now, self._most_memory = (
            max(host.cpu.memory for host, _ in each) for each in (usable, seats)
        )

    def ask(self, footprint: Footprint) -> Ask:
        """An estimate has slack, which is given up where that alone would keep the run off every host."""
        spec, kind = self._spec, self._kind
        asked, least = spec.resources, footprint.replay + footprint.working
        cores = round(WHOLE * asked.cores) if asked.cores else min(WHOLE * max(1, spec.env_processes), self._most_cores)
        memory = _PROCESS_BYTES + spec.env_processes * _ENV_PROCESS_BYTES + _DRIVER_BYTES * (kind != "cpu")
        memory += round(_REPLAY_COPIES * footprint.replay + 2 * footprint.working, -8)  # like runs ask alike
        most = self._most_memory_now if self._most_memory_now >= 2 * least + _ENV_PROCESS_BYTES else self._most_memory
        demand = Demand(cores, asked.memory or max(least, min(memory, most)))
        if kind != "cpu":
            share = 1 if kind == "fpga" else asked.gpu or _SMALL_SHARE  # one process holds a board
            on_device = asked.gpu_memory or (round(least, -8) + _CONTEXT_BYTES if kind == "gpu" else least)
            demand = demand._replace(kind=kind, units=1, share=round(WHOLE * share), accelerator_memory=on_device)
        return Ask(demand, self._devices, self._preferred)


def options_for(hosts: Sequence[HostView], spec: Spec, code_project: str | None = None) -> Options | Problem:
    seats = suitable(hosts, spec, code_project)
    return seats if isinstance(seats, Problem) else Options(spec, seats)


def _meets(device: DeviceView, pin: Pin) -> bool:
    if isinstance(pin, list):
        return device.labels.issuperset(pin)
    return pin in (device.name, device.name.rpartition("/")[2])


def _misplaced(devices: list[DeviceView], spec: Spec) -> str:
    for pin in spec.pins:
        if not any(_meets(device, pin) for device in devices):
            if isinstance(pin, list):
                return f"No device carries the labels {', '.join(pin)}. Add them on the Devices page."
            return f"There is no device {pin}.{did_you_mean(pin, (device.name for device in devices))}"
    return f"A run's roles share one device, and none that has {spec.env} meets the whole placement."
