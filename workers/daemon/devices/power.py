"""Measures a device's power, where the host allows it: through RAPL for a CPU, and through NVML for a GPU."""

import contextlib
import os
import time
from collections.abc import Callable
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from triga.core.protocol import DeviceInfo
from triga.workers.daemon.devices import nvidia

POWERCAP = Path("/sys/class/powercap")
_READING_INTERVAL_SECONDS = 0.25
_READINGS = 8
_SETTLING_READINGS = 4  # These are discarded, because NVML averages over about a second.


class _EnergyReading(NamedTuple):
    time: float
    microjoules: list[int]  # for each package, or empty if they cannot be read


class Rapl:
    """Reads the energy counters of the CPU packages. Since Linux 5.10 that needs root, unless an operator allows it."""

    def __init__(self, folder: Path = POWERCAP, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._ranges: dict[Path, int] = {}  # the value at which each package's counter wraps
        with contextlib.suppress(OSError, ValueError):
            zones = [zone for zone in folder.glob("intel-rapl:*") if (zone / "name").read_text().startswith("package")]
            self._ranges = {zone / "energy_uj": int((zone / "max_energy_range_uj").read_text()) for zone in zones}
        self._last_reading = self._read()

    def watts(self) -> float | None:
        """Returns the mean power since the last call."""
        before, after = self._last_reading, self._read()
        self._last_reading = after
        if not (before.microjoules and after.microjoules and after.time > before.time):
            return None
        counters = zip(before.microjoules, after.microjoules, self._ranges.values(), strict=True)
        microjoules = sum((new - old) % counter_range for old, new, counter_range in counters)
        return microjoules / 1e6 / (after.time - before.time)

    def _read(self) -> _EnergyReading:
        try:
            return _EnergyReading(self._clock(), [int(path.read_text()) for path in self._ranges])
        except (OSError, ValueError):
            return _EnergyReading(self._clock(), [])


def measure_watts(device: DeviceInfo, work: Callable[[], None]) -> float | None:
    """Returns a GPU's power while it repeats `work`. For a CPU: what `work` adds, plus one core's share of the rest."""
    rapl = Rapl()

    def read_watts() -> float | None:
        if device.kind == "cpu":
            return rapl.watts()
        load = nvidia.load(device.uuid, ()) if device.kind == "gpu" else None
        return load.watts if load else None

    if read_watts() is None:
        return None
    time.sleep(_READING_INTERVAL_SECONDS)
    idle = read_watts() or 0
    began, readings = time.perf_counter(), []
    for number in range(1, _READINGS + 1):
        while time.perf_counter() - began < number * _READING_INTERVAL_SECONDS:
            work()
        readings.append(read_watts() or 0)
    busy = fmean(readings[_SETTLING_READINGS:])
    return busy if device.kind == "gpu" else max(0, busy - idle) + idle / (os.cpu_count() or 1)
