"""The limits that an operator sets on a worker: which part of the host it offers, to whose code, and for how long."""

import os
import re
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from triga.core.errors import BadInput, shorten
from triga.core.fields import parse_size
from triga.core.protocol import DeviceInfo
from triga.core.units import format_size, parse_duration
from triga.workers.daemon.devices.merging import usable_cores

_SHUTDOWN_SECONDS = 120.0  # the time to save and upload checkpoints; at most a fifth of the worker's time
T = TypeVar("T")


@dataclass(frozen=True)
class ResourceLimits:
    cores: int | None = None
    memory: int | None = None
    gpus: str | None = None  # a count, or names
    modules: Sequence[str] = ()
    code_projects: Sequence[str] = ()
    temporary: bool = False  # The pool forgets a temporary host once it has left.
    leave_at: float | None = None  # on the clock of time.monotonic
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
        time_limit: str | None = None,
        idle: str | None = None,
    ) -> "ResourceLimits":
        """Slurm's variables stand in for the flags that are not given."""
        if cores and cores > usable_cores():
            raise BadInput.at("--cores", f"This process may use only {usable_cores()}.")
        leave_at = _leave_at(time_limit)
        slurm_megabytes = _slurm_number("MEM_PER_NODE") or _slurm_number("MEM_PER_CPU") * usable_cores()
        return cls(
            cores=cores,
            memory=_parse_flag("--memory", parse_size, memory) or slurm_megabytes * 2**20 or None,
            gpus=gpus,
            modules=modules or (),
            code_projects=re.findall(r"[^\s,]+", ",".join(allow_code or ()).lower()),
            temporary=bool(time_limit or idle or _slurm_number("JOB_ID")),
            leave_at=leave_at,
            idle_seconds=_parse_flag("--idle", parse_duration, idle),
        )

    def with_links(self, address: str | None, ports: str | None) -> "ResourceLimits":
        if address and not re.fullmatch(r"[\w.:-]{1,200}", address, re.ASCII):
            raise BadInput.at("--link-address", f"Must be a host's name or address. It is {shorten(address)}.")
        link_ports = _parse_flag("--link-ports", _parse_port_range, ports)
        return replace(self, link_address=address or "", link_ports=link_ports or ())

    def offered_devices(self, devices: list[DeviceInfo]) -> list[DeviceInfo]:
        cpu, *accelerators = devices
        if self.memory and self.memory > cpu.memory:
            raise BadInput.at("--memory", f"This host has only {format_size(cpu.memory)}.")
        cpu = cpu.model_copy(update={"cores": self.cores or cpu.cores, "memory": self.memory or cpu.memory})
        working_first = sorted(accelerators, key=lambda device: not device.addresses)
        gpu_keys = self._choose_gpus([device.key for device in working_first if device.kind == "gpu"])
        return [cpu, *(device for device in accelerators if device.kind != "gpu" or device.key in gpu_keys)]

    def reason_to_leave(self, idle_since: float) -> str:
        """Returns why the worker must leave the pool now, or an empty string."""
        now = time.monotonic()
        if self.leave_at is not None and now >= self.leave_at:
            return "Its time is nearly up."
        if self.idle_seconds is not None and now - idle_since >= self.idle_seconds:
            return f"It has had no run for {self.idle_seconds:.0f} s."
        return ""

    def _choose_gpus(self, found: list[str]) -> list[str]:
        wanted = (self.gpus or "all").strip().lower()
        if wanted == "all":
            return found
        if wanted == "none":
            return []
        if re.fullmatch(r"\d{1,4}", wanted) and int(wanted) <= len(found):
            return found[: int(wanted)]
        names = re.split(r"[\s,]+", wanted)
        if set(names) <= set(found):
            return names
        raise BadInput.at("--gpus", f"Must be a count, or names. This host has {', '.join(found) or 'no GPU'}.")


def _leave_at(time_limit: str | None) -> float | None:
    seconds = _parse_flag("--time", parse_duration, time_limit)
    if seconds is None:
        job_end = _slurm_number("JOB_END_TIME")
        if not job_end:
            return None
        seconds = max(0.0, job_end - time.time())
    return time.monotonic() + seconds - min(_SHUTDOWN_SECONDS, seconds / 5)


def _parse_flag(flag: str, parse: Callable[[str], T], text: str | None) -> T | None:
    try:
        return None if text is None else parse(text)
    except ValueError as error:
        raise BadInput.at(flag, f"{error}. It is {shorten(text)}.") from None


def _parse_port_range(text: str) -> range:
    if match := re.fullmatch(r"([0-9]{1,5})-([0-9]{1,5})", text.strip()):
        first, last = int(match[1]), int(match[2])
        if 1 <= first <= last <= min(65_535, first + 999):
            return range(first, last + 1)
    raise ValueError("Must be a range of up to 1,000 ports, such as 20000-20099")


def _slurm_number(name: str) -> int:
    value = os.environ.get(f"SLURM_{name}", "")
    return int(value) if value.isdecimal() else 0
