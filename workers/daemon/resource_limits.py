"""What an operator lends to the pool: which part of the host, to whose code, and for how long."""

import os
import re
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from triga.core.errors import BadInput, shorten
from triga.core.protocol import DeviceInfo
from triga.core.units import format_size, parse_duration, parse_size
from triga.workers.daemon.devices import detections

_LEAVING_SECONDS = 120.0  # to save and upload checkpoints, or a fifth of a short term
T = TypeVar("T")


@dataclass(frozen=True)
class ResourceLimits:
    cores: int | None = None
    memory: int | None = None
    gpus: str | None = None  # a count, or names
    modules: Sequence[str] = ()
    code_projects: Sequence[str] = ()
    temporary: bool = False  # the pool forgets it once it has left
    leave_at: float | None = None  # by time.monotonic
    idle_seconds: float | None = None
    link_address: str = ""
    link_ports: Sequence[int] = ()

    @classmethod
    def from_flags(
        cls,
        cores: int | None,
        memory: str | None,
        gpus: str | None,
        modules: Sequence[str] | None,
        allow_code: Sequence[str] | None,
        term: str | None = None,
        idle: str | None = None,
    ) -> "ResourceLimits":
        """Slurm's variables stand in for the flags that are not given."""
        if cores and cores > (usable := detections.usable_cores()):
            raise BadInput.at("--cores", f"This process may use only {usable}.")
        seconds = _read("--time", parse_duration, term)
        if seconds is None and (end := _slurm("JOB_END_TIME")):
            seconds = max(0.0, end - time.time())
        granted = _slurm("MEM_PER_NODE") or _slurm("MEM_PER_CPU") * detections.usable_cores()
        return cls(
            cores=cores,
            memory=_read("--memory", parse_size, memory) or granted * 2**20 or None,
            gpus=gpus,
            modules=modules or (),
            code_projects=[name.lower() for each in allow_code or () for name in re.findall(r"[^\s,]+", each)],
            temporary=bool(term or idle or _slurm("JOB_ID")),
            leave_at=None if seconds is None else time.monotonic() + seconds - min(_LEAVING_SECONDS, seconds / 5),
            idle_seconds=_read("--idle", parse_duration, idle),
        )

    def with_links(self, address: str | None, ports: str | None) -> "ResourceLimits":
        if address and not re.fullmatch(r"[\w.:-]{1,200}", address, re.ASCII):
            raise BadInput.at("--link-address", f"Must be a host's name or address. It is {shorten(address)}.")
        return replace(self, link_address=address or "", link_ports=_read("--link-ports", _port_range, ports) or ())

    def offered_devices(self, devices: list[DeviceInfo]) -> list[DeviceInfo]:
        cpu, *accelerators = devices
        if self.memory and self.memory > cpu.memory:
            raise BadInput.at("--memory", f"This host has only {format_size(cpu.memory)}.")
        lent = {"cores": self.cores or cpu.cores, "memory": self.memory or cpu.memory}
        working_first = sorted(accelerators, key=lambda device: not device.addresses)
        gpus = self._lent_gpus([device.key for device in working_first if device.kind == "gpu"])
        return [cpu.model_copy(update=lent), *(it for it in accelerators if it.kind != "gpu" or it.key in gpus)]

    def reason_to_leave(self, idle_since: float) -> str:
        """Why the worker must leave now, if it must."""
        now = time.monotonic()
        if self.leave_at is not None and now >= self.leave_at:
            return "Its time is nearly up."
        if self.idle_seconds is not None and now - idle_since >= self.idle_seconds:
            return f"It has had no run for {self.idle_seconds:.0f} s."
        return ""

    def _lent_gpus(self, found: list[str]) -> list[str]:
        wanted = (self.gpus or "all").strip().lower()
        if wanted in ("all", "none"):
            return found if wanted == "all" else []
        if re.fullmatch(r"\d{1,4}", wanted) and int(wanted) <= len(found):
            return found[: int(wanted)]
        if set(names := re.split(r"[\s,]+", wanted)) <= set(found):
            return names
        raise BadInput.at("--gpus", f"Must be a count, or names. This host has {', '.join(found) or 'no GPU'}.")


def _read(flag: str, reader: Callable[[str], T], text: str | None) -> T | None:
    try:
        return None if text is None else reader(text)
    except ValueError as error:
        raise BadInput.at(flag, f"{error}. It is {shorten(text)}.") from None


def _port_range(text: str) -> range:
    found = re.fullmatch(r"([0-9]{1,5})-([0-9]{1,5})", text.strip())
    if not (found and 1 <= int(found[1]) <= int(found[2]) <= min(65_535, int(found[1]) + 999)):
        raise ValueError("Must be a range of up to 1,000 ports, such as 20000-20099")
    return range(int(found[1]), int(found[2]) + 1)


def _slurm(name: str) -> int:
    value = os.environ.get(f"SLURM_{name}", "")
    return int(value) if value.isdecimal() else 0
