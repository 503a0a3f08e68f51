"""Loads a plug-in's torch feature extractor. It gets observations in their own shapes, as in Stable-Baselines3."""

from collections.abc import Mapping
from typing import Any

import torch
from gymnasium import spaces
from torch import Tensor, nn

from triga.core.error_text import describe_exception
from triga.core.errors import BadInput
from triga.kernels.config import FeatureExtractor
from triga.kernels.torch_lock import TORCH_LOCK
from triga.workers.plugins import entry_points

_FIELD = "hyperparameters.features_extractor"


class _UnflatteningExtractor(nn.Module):
    def __init__(self, space: spaces.Space[Any], module: nn.Module) -> None:
        super().__init__()
        self.space = space
        self.module = module  # Checkpoints name the extractor's tensors after this attribute.

    def forward(self, flat: Tensor) -> Tensor:
        features: Tensor = self.module(_unflatten(self.space, flat))
        return features


def _unflatten(space: spaces.Space[Any], flat: Tensor) -> Any:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        subspaces = list(space.values() if isinstance(space, spaces.Dict) else space)
        columns = flat.split([spaces.flatdim(subspace) for subspace in subspaces], 1)
        parts = map(_unflatten, subspaces, columns)
        return dict(zip(space, parts, strict=True)) if isinstance(space, spaces.Dict) else tuple(parts)
    return flat.reshape(-1, *space.shape) if isinstance(space, spaces.Box | spaces.MultiBinary) else flat


def load(name: str, kwargs: Mapping[str, Any], space: spaces.Space[Any]) -> FeatureExtractor:
    """Imports the extractor, and tries it on a batch to find its width. Raises BadInput."""
    module_class = entry_points.load("extractors", name, _FIELD)

    def build() -> nn.Module:
        return _UnflatteningExtractor(space, module_class(space, **kwargs))

    try:
        with TORCH_LOCK, torch.random.fork_rng([]), torch.no_grad():
            shape = tuple(build().eval()(torch.zeros(2, spaces.flatdim(space))).shape)
    except Exception as error:
        raise BadInput.at(_FIELD, f"Trying {name} raised {describe_exception(error)}") from error
    if len(shape) != 2 or shape[0] != 2:
        raise BadInput.at(_FIELD, f"{name} must return [batch, features]. For a batch of 2 it returned {shape}.")
    return FeatureExtractor(build, shape[1])
