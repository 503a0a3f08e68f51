"""A model's networks and optimisers, arranged as a Triga agent arranges its own."""

import copy
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, Self

import torch
from gymnasium import Space, spaces
from stable_baselines3.common.distributions import Distribution
from torch import Tensor, nn
from torch.optim import Optimizer

from triga.core.error_text import describe_exception
from triga.kernels.compiler.errors import CompileError
from triga.kernels.optimisers import OptimiserConfig
from triga.kernels.pytorch import optimisers


class Networks(NamedTuple):
    policy: Any
    online: nn.Module
    target: nn.Module
    phases: list[dict[str, nn.Parameter]]  # the parameters that each optimiser trains, by their names in `online`
    optimiser_configs: list[OptimiserConfig]
    uses_sde: bool

    def copy(self) -> Self:
        """Returns a deep copy, without the policy's optimisers and without what its last call left in it."""
        replacements: dict[int, Any] = {}
        for module in self.policy.modules():
            for value in vars(module).values():
                if isinstance(value, Optimizer):
                    replacements[id(value)] = None
                elif isinstance(value, Distribution):
                    replacements[id(value)] = _copy_distribution(value)
                elif isinstance(value, Space):
                    replacements[id(value)] = _copy_space(value)
        try:
            return copy.deepcopy(self, replacements)
        except (TypeError, RuntimeError) as error:  # It holds a file, a lock or a tensor that was computed.
            raise CompileError(f"The policy cannot be copied for tracing: {describe_exception(error)}") from error


def arrange_networks(
    model: Any, online: Mapping[str, Any], target: Mapping[str, Any], trained: Mapping[Optimizer, list[nn.Parameter]]
) -> Networks:
    """The result holds the model's own modules. Raises CompileError if the kernel cannot train them as torch would.

    `trained` has each phase's optimiser, with the parameters that it gets gradients for.
    """
    online_parts, target_parts = _container(online), _container(target)
    names = {parameter: name for name, parameter in online_parts.named_parameters()}
    all_trained = {parameter for parameters in trained.values() for parameter in parameters}
    if not all(trained.values()):
        raise CompileError("All the parameters of one optimiser are frozen.")
    if not all_trained <= names.keys():
        raise CompileError("An optimiser trains a parameter that is not in the policy's networks.")
    if any(parameter._backward_hooks or parameter._post_accumulate_grad_hooks for parameter in all_trained):
        raise CompileError("A parameter has a hook on its gradient, which the kernel cannot call.")
    if len(trained) == 1 and any(parameter.requires_grad for parameter in names.keys() - all_trained):
        raise CompileError("A parameter that is not in the optimiser has a gradient, which counts when clipping.")
    phases = [{names[parameter]: parameter for parameter in parameters} for parameters in trained.values()]
    configs = [describe_optimiser(optimiser) for optimiser in trained]
    return Networks(model.policy, online_parts, target_parts, phases, configs, bool(model.use_sde))


def describe_optimiser(optimiser: Optimizer) -> OptimiserConfig:
    if optimiser.defaults.get("fused"):  # torch's fused code would misread the moments, whose rows the kernel pads.
        raise CompileError("The optimiser has fused=True. Leave that out to use the kernel.")
    try:
        return optimisers.describe(optimiser)
    except ValueError as error:
        raise CompileError(str(error)) from error


def distributions_of(policy: nn.Module) -> Iterator[Distribution]:
    for module in policy.modules():
        yield from (value for value in vars(module).values() if isinstance(value, Distribution))


def forget_last_call(distribution: Distribution) -> None:
    """Removes the torch distributions that a distribution of Stable-Baselines3 keeps from its last call."""
    for name, value in list(vars(distribution).items()):
        items = value if isinstance(value, list) else [value]
        if all(isinstance(item, torch.distributions.Distribution) for item in items):
            delattr(distribution, name)


def _container(parts: Mapping[str, Any]) -> nn.Module:
    container = nn.Module()
    for name, part in parts.items():
        if isinstance(part, nn.Module):
            container.add_module(name, part)
        else:  # SAC's log_ent_coef is a plain tensor, which register_parameter would refuse.
            container._parameters[name] = part
    return container


def _copy_distribution(distribution: Distribution) -> Distribution:
    """torch refuses to copy a tensor that is the result of a computation with gradients."""
    result = copy.copy(distribution)
    forget_last_call(result)
    for name, value in vars(result).items():
        if isinstance(value, Tensor):
            setattr(result, name, value.detach().clone())
    return result


def _copy_space(space: Space[Any]) -> Space[Any]:
    """The copy has no generator, so that models which differ only in their seeds share a trace."""
    result = copy.deepcopy(space)
    for part in [result, *(result.values() if isinstance(result, spaces.Dict) else ())]:
        part._np_random = None
    return result
