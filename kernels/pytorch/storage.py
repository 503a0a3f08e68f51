"""A replay's rows in an accelerator's memory."""

from typing import Any

import torch
from numpy.typing import NDArray

from triga.kernels.interfaces import Floats
from triga.kernels.pytorch.graphs import TensorUploader
from triga.kernels.replay.layout import Ring

_TRANSFER_BYTES = 2**26


class TensorStorage:
    def __init__(self, capacity: int, row_size: int, device: str) -> None:
        self._rows = torch.empty((capacity, row_size), device=device)

    def __setitem__(self, slots: slice, rows: Floats, /) -> None:
        self._rows[slots] = torch.as_tensor(rows, device=self._rows.device)

    def __getitem__(self, slots: NDArray[Any], /) -> Floats:
        return self._rows[torch.as_tensor(slots, device=self._rows.device)].cpu().numpy()


class DeviceMirror:
    """A copy of a ring's rows on the learner's accelerator, so that a batch is gathered there."""

    def __init__(self, rows: Floats, ring: Ring, uplink: TensorUploader) -> None:
        self._source, self._ring, self._uplink = rows, ring, uplink
        self._copied, self._loads = ring.written - ring.filled, ring.loads
        self.rows = torch.zeros(rows.shape, device=uplink.device)

    def catch_up(self) -> None:
        ring, capacity = self._ring, len(self._source)
        if self._loads != ring.loads:
            self._copied, self._loads = ring.written - ring.filled, ring.loads
        missing, self._copied = min(ring.written - self._copied, ring.filled), ring.written
        at_once, first = max(1, _TRANSFER_BYTES // self._source[0].nbytes), (ring.position - missing) % capacity
        while missing:
            end = min(first + min(missing, at_once), capacity)
            self.rows[first:end] = self._uplink.send(self._source[first:end])
            missing, first = missing - (end - first), end % capacity


def fits(size: int, device: torch.device) -> bool:
    """In half of what is free, since other runs may share the device."""
    if device.type == "cuda":
        return 2 * size <= torch.cuda.mem_get_info(device)[0]
    return device.type != "mps" or 2 * size <= torch.mps.recommended_max_memory() - torch.mps.driver_allocated_memory()
