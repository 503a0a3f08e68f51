"""Converts between Stable-Baselines3's batches of observations and the flat rows that a kernel takes."""

import math
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space, spaces
from stable_baselines3.common.preprocessing import get_obs_shape
from torch import Tensor

from triga.kernels.interfaces import Floats


class _Part(NamedTuple):
    key: str | None  # None where the space is not a Dict
    columns: slice
    shape: tuple[int, ...]
    counts: Any  # of the values that each number can have, or None if the space is not discrete


class ObservationLayout:
    """A row holds an observation's own numbers. The policy does the one-hot encoding and the scaling of images."""

    def __init__(self, space: Space[Any]) -> None:
        subspaces: dict[Any, Space[Any]] = dict(space.spaces) if isinstance(space, spaces.Dict) else {None: space}
        self.size = 0
        self._parts: list[_Part] = []
        for key, subspace in subspaces.items():
            shape: Any = get_obs_shape(subspace)
            columns = slice(self.size, self.size + math.prod(shape))
            self._parts.append(_Part(key, columns, shape, _count_values(subspace)))
            self.size = columns.stop

    def write(self, observations: Any, rows: Floats) -> None:
        """Fills the first columns of `rows` from an array or a tensor, or from a dict of them."""
        for key, columns, _, counts in self._parts:
            values = observations if key is None else observations[key]
            if not isinstance(values, np.ndarray):
                values = values.numpy(force=True)
            rows[:, columns] = values if values.ndim == 2 else values.reshape(len(rows), -1)
            if counts is not None and ((rows[:, columns] < 0) | (rows[:, columns] >= counts)).any():
                raise ValueError(
                    f"A discrete observation must be at least 0 and below {counts}. These are not: {values}"
                )

    def read(self, rows: Tensor) -> Any:
        """Returns a batch in the form that a policy takes."""
        tensors = {}
        for key, columns, shape, counts in self._parts:
            tensor = rows[:, columns].reshape(len(rows), *shape)
            tensors[key] = tensor if counts is None else tensor.long()
        return tensors.get(None, tensors)


def _count_values(space: Space[Any]) -> Any:
    if isinstance(space, spaces.MultiDiscrete):
        return space.nvec.ravel()
    return space.n if isinstance(space, spaces.Discrete) else None
