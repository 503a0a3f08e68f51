"""Loads a plug-in's torch feature extractor. It gets observations in their own shapes, as in Stable-Baselines3."""

from collections.abc import Mapping, Sequence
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
    """The module takes only the actor's parts. Any `critic_only` columns follow its outputs as they are."""

    def __init__(self, space: spaces.Space[Any], module: nn.Module, critic_only: Sequence[range]) -> None:
        super().__init__()
        self.space = space
        self.edges = [edge for span in critic_only for edge in (span.start, span.stop)]
        self.module = module  # Checkpoints name the extractor's tensors after this attribute.

    def forward(self, flat: Tensor) -> Tensor:
        if not self.edges:
            features: Tensor = self.module(_unflatten(self.space, flat))
            return features
        # The pieces alternate between the actor's columns and the critics'.
        pieces = flat.tensor_split(self.edges, 1)
        features = self.module(_unflatten(self.space, torch.cat(pieces[::2], 1)))
        return torch.cat((features, *pieces[1::2]), 1)


def _unflatten(space: spaces.Space[Any], flat: Tensor) -> Any:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        subspaces = list(space.values() if isinstance(space, spaces.Dict) else space)
        columns = flat.split([spaces.flatdim(subspace) for subspace in subspaces], 1)
        parts = map(_unflatten, subspaces, columns)
        return dict(zip(space, parts, strict=True)) if isinstance(space, spaces.Dict) else tuple(parts)
    return flat.reshape(-1, *space.shape) if isinstance(space, spaces.Box | spaces.MultiBinary) else flat


def load(
    name: str, kwargs: Mapping[str, Any], space: spaces.Space[Any], critic_only: Sequence[range] = ()
) -> FeatureExtractor:
    """Imports the extractor, and tries it on a batch to find its width. Raises BadInput.

    `space` is what the actor takes, and `critic_only` has the columns of a flat observation that are not in it.
    """
    module_class = entry_points.load("extractors", name, _FIELD)

    def build() -> nn.Module:
        return _UnflatteningExtractor(space, module_class(space, **kwargs), critic_only)

    try:
        with TORCH_LOCK, torch.random.fork_rng([]), torch.no_grad():
            on_actors_parts = _UnflatteningExtractor(space, module_class(space, **kwargs), ())
            shape = tuple(on_actors_parts.eval()(torch.zeros(2, spaces.flatdim(space))).shape)
    except Exception as error:
        context = " on the observation without critic_only_keys" if critic_only else ""
        raise BadInput.at(_FIELD, f"Trying {name}{context} raised {describe_exception(error)}") from error
    if len(shape) != 2 or shape[0] != 2:
        raise BadInput.at(_FIELD, f"{name} must return [batch, features]. For a batch of 2 it returned {shape}.")
    return FeatureExtractor(build, shape[1] + sum(map(len, critic_only)))
