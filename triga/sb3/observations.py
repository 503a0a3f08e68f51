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
    is_discrete: bool


class ObservationLayout:
    """A row holds an observation's own numbers. The policy does the one-hot encoding and the scaling of images."""

    def __init__(self, space: Space[Any]) -> None:
        subspaces: dict[Any, Space[Any]] = dict(space.spaces) if isinstance(space, spaces.Dict) else {None: space}
        self.size = 0
        self._parts: list[_Part] = []
        for key, subspace in subspaces.items():
            shape: Any = get_obs_shape(subspace)
            columns = slice(self.size, self.size + math.prod(shape))
            self._parts.append(_Part(key, columns, shape, isinstance(subspace, spaces.Discrete | spaces.MultiDiscrete)))
            self.size = columns.stop

    def write(self, observations: Any, rows: Floats) -> None:
        """Fills the first columns of `rows` from an array or a tensor, or from a dict of them."""
        for key, columns, _, _ in self._parts:
            values = observations if key is None else observations[key]
            if not isinstance(values, np.ndarray):
                values = values.numpy(force=True)
            rows[:, columns] = values if values.ndim == 2 else values.reshape(len(rows), -1)

    def read(self, rows: Tensor) -> Any:
        """Returns a batch in the form that a policy takes."""
        tensors = {}
        for key, columns, shape, is_discrete in self._parts:
            tensor = rows[:, columns].reshape(len(rows), *shape)
            tensors[key] = tensor.long() if is_discrete else tensor
        return tensors.get(None, tensors)
