"""Converts between torch's optimisers and `OptimiserConfig`, and between their state and the shared state format."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import nn

from triga.kernels import networks
from triga.kernels.interfaces import StateDict
from triga.kernels.optimisers import ARGUMENTS, OptimiserConfig, OptimiserName
from triga.kernels.pytorch.networks import to_arrays

_SB3_TF_LIKE = "stable_baselines3.common.sb2_compat.rmsprop_tf_like.RMSpropTFLike"
_FURTHER_STATE = "optimiser_state"  # the prefix for what a plug-in's optimiser keeps beyond two moments


class RmsProp(torch.optim.RMSprop):
    """An RMSprop whose learning rate may be a tensor on any device, which a CUDA graph needs."""

    initial_square_average = 0.0

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        parameters, alpha = group["params"], group["alpha"]
        gradients = [parameter.grad for parameter in parameters]
        if group["weight_decay"]:
            torch._foreach_add_(gradients, parameters, alpha=group["weight_decay"])
        variances = self._state_of("square_avg", self.initial_square_average)
        torch._foreach_mul_(variances, alpha)
        torch._foreach_addcmul_(variances, gradients, gradients, 1 - alpha)
        if group["centered"]:
            means = self._state_of("grad_avg")
            torch._foreach_lerp_(means, gradients, 1 - alpha)
            variances = torch._foreach_addcmul(variances, means, means, -1)
        divisors = self._divisors(variances, group["eps"])
        if group["momentum"]:
            velocities = self._state_of("momentum_buffer")
            torch._foreach_mul_(velocities, group["momentum"])
            torch._foreach_addcdiv_(velocities, gradients, divisors)
            torch._foreach_sub_(parameters, torch._foreach_mul(velocities, group["lr"]))
        else:
            torch._foreach_mul_(gradients, group["lr"])
            torch._foreach_addcdiv_(parameters, gradients, divisors, -1)

    def _divisors(self, variances: Any, eps: float) -> Any:
        divisors = torch._foreach_sqrt(variances)
        torch._foreach_add_(divisors, eps)
        return divisors

    def _state_of(self, key: str, initial: float = 0.0) -> Any:
        """Returns this entry of each parameter's state, and creates it in the first step."""
        parameters = self.param_groups[0]["params"]
        for parameter in parameters:
            if key not in self.state[parameter]:
                self.state[parameter][key] = torch.full_like(parameter, initial)
        return [self.state[parameter][key] for parameter in parameters]


class RmsPropTfLike(RmsProp):
    """TensorFlow's form of RMSprop, as in Stable-Baselines3's RMSpropTFLike."""

    initial_square_average = 1.0

    def _divisors(self, variances: Any, eps: float) -> Any:
        return torch._foreach_sqrt(torch._foreach_add(variances, eps))


_CLASSES: dict[OptimiserName, Any] = {
    "adam": torch.optim.Adam,
    "adamw": torch.optim.AdamW,
    "rmsprop": RmsProp,
    "rmsprop_tf_like": RmsPropTfLike,
    "sgd": torch.optim.SGD,
}
_NAMES: dict[type, OptimiserName] = {cls: name for name, cls in _CLASSES.items()} | {torch.optim.RMSprop: "rmsprop"}


def create(config: OptimiserConfig, parameters: Iterable[nn.Parameter]) -> torch.optim.Optimizer:
    """The fused forms are used because their learning rate may be a tensor on the device."""
    cls = _CLASSES[config.name]
    fused = {} if issubclass(cls, RmsProp) else {"fused": True}
    optimiser: torch.optim.Optimizer = cls(parameters, **config.arguments(), **fused)
    return optimiser


def describe(optimiser: torch.optim.Optimizer) -> OptimiserConfig:
    """Returns the config that takes the same steps. Raises ValueError, with the cause, if there is none."""
    cls = type(optimiser)
    title = cls.__name__
    name = "rmsprop_tf_like" if f"{cls.__module__}.{title}" == _SB3_TF_LIKE else _NAMES.get(cls)
    if name is None:
        if base := next((base for base in cls.__mro__ if base in _NAMES), None):
            raise ValueError(f"The optimiser {title} is a subclass of {base.__name__}, and may take other steps.")
        raise ValueError(f"The optimiser is {title}, and the kernel has Adam, AdamW, RMSprop, RMSpropTFLike and SGD.")
    if len(optimiser.param_groups) > 1:
        groups = len(optimiser.param_groups)
        raise ValueError(f"The optimiser {title} has {groups} parameter groups, and the kernel has one for each phase.")
    # A scheduler from torch.optim.lr_scheduler replaces the instance's `step`.
    if "step" in vars(optimiser) or optimiser._optimizer_step_pre_hooks or optimiser._optimizer_step_post_hooks:
        raise ValueError(f"The optimiser {title} has a hook or a scheduler on its step, which the kernel cannot call.")
    (group,) = optimiser.param_groups
    if group.get("maximize"):
        raise ValueError(f"The optimiser {title} has maximize=True, and the kernel only minimises.")
    if group.get("amsgrad") or (group.get("centered") and group["momentum"]):
        option = "amsgrad=True" if group.get("amsgrad") else "both centered=True and momentum"
        raise ValueError(f"The optimiser {title} has {option}, which needs a third moment. The kernel keeps two.")
    if group.get("decoupled_weight_decay"):
        name = "adamw"
    return OptimiserConfig(name, **{argument: _to_python(group[argument]) for argument in ARGUMENTS[name]})


def state_of(optimiser: torch.optim.Optimizer, parameters: Mapping[str, nn.Parameter]) -> StateDict:
    """Returns both moments of each parameter. One that the optimiser lacks, or has not created yet, is zeros."""
    keys, tensors = moment_keys(optimiser), {}
    for name, parameter in parameters.items():
        entries = {key: value for key, value in optimiser.state.get(parameter, {}).items() if value is not None}
        entries.pop("step", None)
        for moment in (networks.FIRST_MOMENT, networks.SECOND_MOMENT):
            tensors[f"{moment}.{name}"] = entries.pop(keys.get(moment), torch.zeros_like(parameter))
        tensors |= {f"{_FURTHER_STATE}.{name}.{key}": torch.as_tensor(value) for key, value in entries.items()}
    return to_arrays(tensors)


def load_state(
    optimiser: torch.optim.Optimizer, parameters: Mapping[str, nn.Parameter], state: StateDict, steps: int
) -> None:
    for name, parameter in parameters.items():
        arrays: dict[str, Any] = networks.under_prefix(f"{_FURTHER_STATE}.{name}", state)
        if steps or arrays:  # Otherwise the first step creates the state, which need not start at zero.
            arrays |= {key: state[f"{moment}.{name}"] for moment, key in moment_keys(optimiser).items()}
            arrays["step"] = steps
        optimiser.state[parameter] = {
            key: torch.tensor(array, dtype=torch.float32, device=parameter.device) for key, array in arrays.items()
        }


def moment_keys(optimiser: torch.optim.Optimizer) -> dict[str, str]:
    """Maps the name of each moment in a state dict to its key in the optimiser's state."""
    group = optimiser.param_groups[0]
    keys = {networks.FIRST_MOMENT: "momentum_buffer"} if group.get("momentum") else {}
    if isinstance(optimiser, torch.optim.SGD):
        return keys
    if "centered" in group:  # Every form of RMSprop has this argument.
        if group["centered"]:
            keys.setdefault(networks.FIRST_MOMENT, "grad_avg")
        return keys | {networks.SECOND_MOMENT: "square_avg"}
    return {networks.FIRST_MOMENT: "exp_avg", networks.SECOND_MOMENT: "exp_avg_sq"}


def _to_python(value: Any) -> Any:
    """torch allows a tensor in place of a number."""
    if isinstance(value, tuple | list):
        return tuple(map(float, value))
    return value if isinstance(value, bool) else float(value)
