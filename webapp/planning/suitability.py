"""Which devices could run a spec, and what it would reserve there."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from triga.webapp.planning.views import WHOLE, Ask, Demand, DeviceView, HostView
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
    needs_torch = extractor or spec.algorithm not in ALGORITHMS
    backend = "opencl" if spec.native_env is True else "torch" if needs_torch else spec.backend
    wants_gpu = bool(spec.resources.gpu or spec.resources.gpu_memory)
    pins, wrappers, having = spec.pins, spec.wrapper_names, f"No worker that has {spec.env} has"
    seats = [(host, device) for host in hosts for device in (host.cpu, *host.accelerators)]
    everything = [device for _, device in seats]
    tests: list[tuple[Callable[[HostView, DeviceView], bool], str, str]] = [
        (lambda host, _: code_project in host.offer.code_projects, "code", no_code_from(code_project))
        if code_project
        else (lambda host, _: spec.env in host.offer.environments, "env", f"No worker has {spec.env}."),
        (lambda host, _: spec.algorithm in host.offer.algorithms, "algorithm", f"{having} {spec.algorithm}."),
        (
            lambda host, _: not extractor or str(extractor) in host.offer.extractors,
            "hyperparameters.features_extractor",
            f"{having} {extractor}.",
        ),
        (lambda host, _: host.offer.wrappers.issuperset(wrappers), "wrappers", f"{having} {' and '.join(wrappers)}."),
        (lambda _, device: all(_meets(device, pin) for pin in pins), "placement", ""),
        (lambda _, device: device.kind == "gpu" or not wants_gpu, "resources", "No GPU could take this run."),
        (
            lambda _, device: bool(device.backends) if backend == "auto" else backend in device.backends,
            "backend",
            f"No device that could take this run supports {backend}. The Devices page says why.",
        ),
    ]
    for test, field, message in tests:
        if not (seats := [seat for seat in seats if test(*seat)]):
            return Problem(field, message or _misplaced(everything, spec))
    return seats


def no_code_from(project: str | None) -> str:
    return f"No host takes code from {project}. An operator allows it with --allow-code {project}."


def ask_for(
    hosts: Sequence[HostView], spec: Spec, footprint: Footprint, code_project: str | None = None
) -> Ask | Problem:
    seats = suitable(hosts, spec, code_project)
    if isinstance(seats, Problem):
        return seats
    # One step a launch suits a CPU better than an accelerator, and the kernel better than torch.
    kind = min(seats, key=lambda seat: (bool(seat[1].obstacle), seat[1].kind != "cpu"))[1].kind
    seats = [seat for seat in seats if seat[1].kind == kind]
    preferred = frozenset(device.id for _, device in seats if "opencl" in device.backends)
    return Ask(_demand(spec, footprint, kind, seats), frozenset(device.id for _, device in seats), preferred)


def _demand(spec: Spec, footprint: Footprint, kind: str, seats: list[Seat]) -> Demand:
    """An estimate has slack, which is given up where that alone would keep the run off every host."""
    asked, least = spec.resources, footprint.replay + footprint.working
    cores = min(WHOLE * max(1, spec.env_processes), max(host.cores for host, _ in seats))
    memory = _PROCESS_BYTES + spec.env_processes * _ENV_PROCESS_BYTES + _DRIVER_BYTES * (kind != "cpu")
    memory += _REPLAY_COPIES * footprint.replay + 2 * footprint.working
    memory = max(least, min(memory, max(host.cpu.memory for host, _ in seats)))
    demand = Demand(round(WHOLE * asked.cores) if asked.cores else cores, asked.memory or memory)
    if kind == "cpu":
        return demand
    share = 1 if kind == "fpga" else asked.gpu or _SMALL_SHARE  # one process holds a board
    on_device = asked.gpu_memory or least + _CONTEXT_BYTES * (kind == "gpu")
    return demand._replace(kind=kind, units=1, share=round(WHOLE * share), accelerator_memory=on_device)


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
