"""A replay's rows in an accelerator's memory."""

from typing import Any

import torch
from numpy.typing import NDArray

from triga.kernels.interfaces import Floats


class TensorStorage:
    def __init__(self, capacity: int, row_size: int, device: str) -> None:
        self._rows = torch.empty((capacity, row_size), device=device)

    def __setitem__(self, slots: slice, rows: Floats, /) -> None:
        self._rows[slots] = torch.as_tensor(rows, device=self._rows.device)

    def __getitem__(self, slots: NDArray[Any], /) -> Floats:
        return self._rows[torch.as_tensor(slots, device=self._rows.device)].cpu().numpy()
