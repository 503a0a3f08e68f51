"""Which waiting run starts on which device. It decides, and performs nothing."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from triga.workers.algorithms import ALGORITHMS
from triga.workers.problems import Problem, did_you_mean
from triga.workers.spec import Pin, Spec


@dataclass(frozen=True)
class DeviceView:
    id: int
    name: str  # host/key
    host: str
    kind: str
    slots: int
    used: int
    labels: frozenset[str]
    backends: frozenset[str]
    environments: frozenset[str]
    algorithms: frozenset[str]
    extractors: frozenset[str] = frozenset()
    wrappers: frozenset[str] = frozenset()
    online: bool = True
    enabled: bool = True


class Waiting(NamedTuple):
    run: int
    spec: Spec


class Decisions(NamedTuple):
    start: dict[int, int]  # run: device
    wait: dict[int, str]  # run: what for


class Scheduler(Protocol):
    def __call__(self, pool: Sequence[DeviceView], queue: Iterable[Waiting]) -> Decisions: ...


def suitable(pool: Sequence[DeviceView], spec: Spec) -> list[DeviceView] | Problem:
    """The devices that could run `spec` if they were online and free, or why there is none."""
    extractor = spec.hyperparameters.get("features_extractor")
    backend = (
        "opencl"
        if spec.native_env is True
        else "torch"
        if extractor or spec.algorithm not in ALGORITHMS
        else spec.backend
    )
    tests: list[tuple[Callable[[DeviceView], bool], Problem]] = [
        (lambda device: spec.env in device.environments, Problem("env", f"No worker has {spec.env}.")),
        (
            lambda device: spec.algorithm in device.algorithms,
            Problem("algorithm", f"No worker that has {spec.env} has {spec.algorithm}."),
        ),
        (
            lambda device: not extractor or str(extractor) in device.extractors,
            Problem("hyperparameters.features_extractor", f"No worker that has {spec.env} has {extractor}."),
        ),
        (
            lambda device: device.wrappers.issuperset(spec.wrapper_names),
            Problem("wrappers", f"No worker that has {spec.env} has {' and '.join(spec.wrapper_names)}."),
        ),
        (lambda device: all(_meets(device, pin) for pin in spec.pins), _misplaced(pool, spec)),
        (
            lambda device: bool(device.backends) if backend == "auto" else backend in device.backends,
            Problem("backend", f"No device that could take this run supports {backend}. The Devices page says why."),
        ),
    ]
    devices = list(pool)
    for test, problem in tests:
        if not (devices := list(filter(test, devices))):
            return problem
    return devices


def first_come_first_served(pool: Sequence[DeviceView], queue: Iterable[Waiting]) -> Decisions:
    """A run that cannot start holds up no other. Each takes a core of its host, and a slot of its GPU if it has one."""
    free = {device.id: device.slots - device.used for device in pool}
    free_cores: Counter[str] = Counter()
    for device in pool:
        free_cores[device.host] += device.slots * (device.kind == "cpu") - device.used

    decisions = Decisions({}, {})
    for run, spec in queue:
        devices = suitable(pool, spec)
        if isinstance(devices, Problem):
            decisions.wait[run] = devices.message
            continue
        usable = [device for device in devices if device.online and device.enabled]
        if available := [device for device in usable if free[device.id] > 0 and free_cores[device.host] > 0]:
            # One step a launch suits a CPU better than a GPU, and the kernel better than torch.
            best = max(available, key=lambda it: (it.kind == "cpu", "opencl" in it.backends, free_cores[it.host]))
            decisions.start[run] = best.id
            free[best.id] -= 1
            free_cores[best.host] -= 1
        else:
            decisions.wait[run] = _waiting_for(devices, usable)
    return decisions


def _meets(device: DeviceView, pin: Pin) -> bool:
    if isinstance(pin, list):
        return device.labels.issuperset(pin)
    return pin in (device.name, device.name.rpartition("/")[2])


def _misplaced(pool: Sequence[DeviceView], spec: Spec) -> Problem:
    for pin in spec.pins:
        if not any(_meets(device, pin) for device in pool):
            if isinstance(pin, list):
                return Problem(
                    "placement", f"No device carries the labels {', '.join(pin)}. Add them on the Devices page."
                )
            return Problem(
                "placement", f"There is no device {pin}.{did_you_mean(pin, (device.name for device in pool))}"
            )
    return Problem(
        "placement", f"A run's roles share one device, and none that has {spec.env} meets the whole placement."
    )


def _waiting_for(devices: list[DeviceView], usable: list[DeviceView]) -> str:
    def names(some: list[DeviceView]) -> str:
        return ", ".join(device.name for device in some[:3]) + (f" and {len(some) - 3} more" if len(some) > 3 else "")

    if usable:
        return f"Waiting for a free slot on {names(usable)}."
    if online := [device for device in devices if device.online]:
        return f"Waiting for {names(online)} to be enabled."
    return f"Waiting for {names(devices)} to come online."
