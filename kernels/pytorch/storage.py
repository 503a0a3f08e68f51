"""Keeps transitions in an accelerator's memory."""

from typing import Any

import torch
from numpy.typing import NDArray

from triga.kernels.interfaces import Floats
from triga.kernels.pytorch.graphs import TensorUploader
from triga.kernels.replay.layout import Ring

_TRANSFER_BYTES = 2**26


class TensorStorage:
    """The storage of a replay shard whose transitions are only on the device."""

    def __init__(self, capacity: int, transition_size: int, device: str) -> None:
        self._rows = torch.empty((capacity, transition_size), device=device)

    def __setitem__(self, slots: slice, rows: Floats, /) -> None:
        self._rows[slots] = torch.as_tensor(rows, device=self._rows.device)

    def __getitem__(self, slots: NDArray[Any], /) -> Floats:
        return self._rows[torch.as_tensor(slots, device=self._rows.device)].cpu().numpy()


class DeviceMirror:
    """A copy of a host buffer's transitions on the learner's accelerator, so that a batch can be gathered there."""

    def __init__(self, rows: Floats, ring: Ring, uploader: TensorUploader) -> None:
        self._source = rows
        self._ring = ring
        self._uploader = uploader
        self._copied = ring.written - ring.filled  # the number of the first transition that is not copied yet
        self._loads = ring.loads
        self.rows = torch.zeros(rows.shape, device=uploader.device)

    def synchronise(self) -> None:
        """Uploads the transitions that are new, or all of them if the buffer has been loaded from a checkpoint."""
        ring, capacity = self._ring, len(self._source)
        if self._loads != ring.loads:
            self._copied = ring.written - ring.filled
            self._loads = ring.loads
        missing = min(ring.written - self._copied, ring.filled)
        self._copied = ring.written
        rows_per_transfer = max(1, _TRANSFER_BYTES // self._source[0].nbytes)
        first = (ring.position - missing) % capacity
        while missing:
            end = min(first + min(missing, rows_per_transfer), capacity)
            self.rows[first:end] = self._uploader.send(self._source[first:end])
            missing -= end - first
            first = end % capacity


def fits(size: int, device: torch.device) -> bool:
    """Tells whether this many bytes take at most half of the free memory. Other runs may share the device."""
    if device.type == "cuda":
        return 2 * size <= torch.cuda.mem_get_info(device)[0]
    if device.type == "mps":
        return 2 * size <= torch.mps.recommended_max_memory() - torch.mps.driver_allocated_memory()
    return True
