"""Converts the batch renormalisation of CrossQ's networks between sb3-contrib's arrays and Triga's."""

from collections.abc import Callable
from typing import Any

import numpy as np

from triga.core.errors import BadInput
from triga.kernels.config import AgentConfig
from triga.kernels.interfaces import StateDict
from triga.kernels.networks import BatchRenormShape, MlpShape, with_prefix

_FLOAT_NAMES = {"weight": "scale", "bias": "bias", "running_mean": "ra_mean", "running_var": "ra_var"}  # by Triga's
_MAX_STEPS = 2**62
BUFFERS = (".ra_mean", ".ra_var", ".steps")  # the ends of sb3-contrib's names that no optimiser has
TRAINING_SETTINGS = ("batch_norm_momentum", "renorm_warmup_steps")


def shape_in(config: AgentConfig) -> BatchRenormShape | None:
    return next((network.batch_renorm for network in config.networks.values() if network.batch_renorm), None)


def is_in(state: dict[Any, Any]) -> bool:
    """Tells whether a policy's state dict has any. An actor without hidden layers has none, so this asks a critic."""
    return "critic.qf0.0.ra_mean" in state


def read_layer(module: str, take_floats: Callable[[str], Any], steps: Any) -> StateDict:
    arrays = {ours: take_floats(f"{module}.{theirs}") for ours, theirs in _FLOAT_NAMES.items()}
    if (arrays["running_var"] < 0).any():
        raise BadInput.at("policy.pth", f"{module}.ra_var holds a negative variance.")
    is_integer = isinstance(steps, np.ndarray) and steps.dtype.kind in "iu" and steps.size == 1
    if not (is_integer and 0 <= steps.item() <= _MAX_STEPS):
        raise BadInput.at("policy.pth", f"It has no count of batches named {module}.steps.")
    return arrays | {"steps": np.array(steps.item(), np.int64)}


def write_layer(module: str, arrays: StateDict) -> StateDict:
    renamed = {theirs: arrays[ours] for ours, theirs in _FLOAT_NAMES.items()}
    return with_prefix(module, renamed | {"steps": arrays["steps"]})


def array_shapes(network: str, shape: MlpShape) -> dict[str, tuple[int, ...]]:
    widths = shape.widths[:-1] if shape.batch_renorm else ()
    return {f"{network}.{layer}.renorm.{name}": (width,) for layer, width in enumerate(widths) for name in _FLOAT_NAMES}


def input_arrays(arrays: StateDict, weight: str) -> list[str]:
    """Returns the names of the arrays that have a number for each input of the layer with this weight."""
    names = (f"{weight.removesuffix('weight')}renorm.{name}" for name in _FLOAT_NAMES)
    return [name for name in names if name in arrays]


def fold(arrays: StateDict, weight: str, columns: slice, scale: Any, shift: Any, renorm: BatchRenormShape) -> None:
    """Makes the normalisation before a layer give for `x` what it gave for `scale * x + shift`."""
    names = input_arrays(arrays, weight)
    gain, _, mean, variance = values = [arrays[name].astype(np.float64) for name in names]
    scaled_variance = variance[columns] / np.square(scale)
    gain[columns] *= scale * np.sqrt((scaled_variance + renorm.eps) / (variance[columns] + renorm.eps))
    mean[columns], variance[columns] = (mean[columns] - shift) / scale, scaled_variance
    arrays |= {name: array.astype(np.float32) for name, array in zip(names, values, strict=True)}
