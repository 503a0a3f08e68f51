"""What a device draws, where the host lets us read it: RAPL for a CPU, and NVML for a GPU."""

import contextlib
import os
import time
from collections.abc import Callable
from pathlib import Path
from statistics import fmean

from triga.core.protocol import DeviceInfo
from triga.workers.daemon.devices import nvidia

POWERCAP = Path("/sys/class/powercap")
_SECONDS = 1.0  # NVML averages over about as long


class Rapl:
    """The processors' packages. Since Linux 5.10 only root may read them, unless an operator opens them up."""

    def __init__(self, folder: Path | None = None, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._ranges: dict[Path, int] = {}
        with contextlib.suppress(OSError, ValueError):
            zones = [
                it for it in (folder or POWERCAP).glob("intel-rapl:*") if (it / "name").read_text()[:7] == "package"
            ]
            self._ranges = {zone / "energy_uj": int((zone / "max_energy_range_uj").read_text()) for zone in zones}
        self._last = self._read()

    def watts(self) -> float | None:
        """Since the last call. The counters wrap round."""
        (then, before), (now, after) = self._last, (reading := self._read())
        self._last = reading
        if not (before and after and now > then):
            return None
        used = sum((new - old) % limit for old, new, limit in zip(before, after, self._ranges.values(), strict=True))
        return used / 1e6 / (now - then)

    def _read(self) -> tuple[float, list[int]]:
        try:
            return self._clock(), [int(path.read_text()) for path in self._ranges]
        except (OSError, ValueError):
            return self._clock(), []


def while_working(device: DeviceInfo, work: Callable[[], None]) -> float | None:
    """A GPU's watts. For a CPU, what the work adds and one core's part of the rest."""
    rapl, readings = Rapl(), []

    def read() -> float | None:
        load = nvidia.load(device.uuid, ()) if device.kind == "gpu" else None
        return rapl.watts() if device.kind == "cpu" else load.watts if load else None

    if read() is None:
        return None
    time.sleep(_SECONDS / 4)
    idle, began = read() or 0, time.perf_counter()
    for part in range(1, 9):
        while time.perf_counter() - began < 2 * _SECONDS * part / 8:
            work()
        readings.append(read() or 0)
    busy = fmean(readings[4:])
    return busy if device.kind == "gpu" else max(0, busy - idle) + idle / (os.cpu_count() or 1)
