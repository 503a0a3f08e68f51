"""Keeps transitions in an accelerator's memory."""

import math
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from triga.kernels.pytorch.graphs import TensorUploader
from triga.kernels.replay.layout import Ring
from triga.kernels.transitions import (
    TransitionDtype,
    Transitions,
    as_words,
    fields_of,
    flat_dtype,
    from_words,
    offset_of,
    word_count,
)

_TRANSFER_BYTES = 2**26


class TensorStorage:
    """The storage of a replay shard whose transitions are only on the device."""

    def __init__(self, capacity: int, dtype: TransitionDtype, device: str) -> None:
        self._dtype = dtype
        self._words = torch.empty((capacity, word_count(dtype)), device=device)

    def __setitem__(self, slots: slice, transitions: Transitions, /) -> None:
        self._words[slots] = torch.as_tensor(as_words(transitions), device=self._words.device)

    def __getitem__(self, slots: NDArray[Any], /) -> Transitions:
        return from_words(self._words[torch.as_tensor(slots, device=self._words.device)].cpu().numpy(), self._dtype)


class DeviceMirror:
    """A copy of a host buffer's transitions on the learner's accelerator, so that a batch can be gathered there."""

    def __init__(self, transitions: Transitions, ring: Ring, uploader: TensorUploader) -> None:
        self._source = as_words(transitions)
        self._flat_dtype = flat_dtype(transitions.dtype)
        self._ring = ring
        self._uploader = uploader
        self._copied = ring.written - ring.filled  # the number of the first transition that is not copied yet
        self._loads = ring.loads
        self._words = torch.zeros(self._source.shape, device=uploader.device)
        self.fields = self._fields_in(self._words)

    def gather(self, slots: Tensor) -> dict[str, Tensor]:
        """Returns the fields of a copy of the transitions in these slots."""
        return self._fields_in(self._words.index_select(0, slots))

    def synchronise(self) -> None:
        """Uploads the transitions that are new, or all of them if the buffer has been loaded from a checkpoint."""
        ring, capacity = self._ring, len(self._source)
        if self._loads != ring.loads:
            self._copied = ring.written - ring.filled
            self._loads = ring.loads
        missing = min(ring.written - self._copied, ring.filled)
        self._copied = ring.written
        per_transfer = max(1, _TRANSFER_BYTES // self._source[0].nbytes)
        first = (ring.position - missing) % capacity
        while missing:
            end = min(first + min(missing, per_transfer), capacity)
            self._words[first:end] = self._uploader.send(self._source[first:end])
            missing -= end - first
            first = end % capacity

    def _fields_in(self, words: Tensor) -> dict[str, Tensor]:
        """Returns a view of each field, as [transitions, size]. Observations are flat."""
        return {
            name: words.narrow(1, offset_of(self._flat_dtype, name) // words.element_size(), math.prod(shape))
            for name, _, shape in fields_of(self._flat_dtype)
        }


def fits(size: int, device: torch.device) -> bool:
    """Tells whether this many bytes take at most half of the free memory. Other runs may share the device."""
    if device.type == "cuda":
        return 2 * size <= torch.cuda.mem_get_info(device)[0]
    if device.type == "mps":
        return 2 * size <= torch.mps.recommended_max_memory() - torch.mps.driver_allocated_memory()
    return True
