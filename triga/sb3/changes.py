"""Notices the changes to a policy that a compiled kernel would miss, such as a layer that a callback freezes."""

from collections.abc import Iterable
from operator import attrgetter
from typing import Any

import torch
from gymnasium import Space
from stable_baselines3.common.callbacks import BaseCallback, ConvertCallback
from stable_baselines3.common.distributions import Distribution
from torch import nn

from triga.kernels.compiler.tracing import origins, python_state

_MODULE_DICTIONARIES = (
    "_parameters", "_buffers", "_modules", "_forward_hooks", "_forward_pre_hooks", "_backward_hooks",
    "_backward_pre_hooks",
)  # fmt: skip
_TORCH_ATTRIBUTES = frozenset(vars(nn.Module()))
_gradient_settings = attrgetter("requires_grad", "_backward_hooks")


class DictionaryWatch:
    """Compares dictionaries with shallow copies of them. That is quick, because the same object is always equal."""

    def __init__(self, dictionaries: Iterable[dict[Any, Any]]) -> None:
        self._dictionaries = list(dictionaries)
        self._copies = [dict(dictionary) for dictionary in self._dictionaries]

    def accept(self, index: int, key: str) -> None:
        """Takes this entry's current value as unchanged."""
        self._copies[index][key] = self._dictionaries[index][key]

    def has_changed(self) -> bool:
        try:
            return self._dictionaries != self._copies
        except (RuntimeError, ValueError):  # A tensor or an array was replaced, and has no single truth value.
            return True


class PolicyWatch:
    """The policy must be in evaluation mode whenever this is made or asked."""

    def __init__(self, policy: nn.Module) -> None:
        self._modules, self._parameters = list(policy.modules()), list(policy.parameters())
        dictionaries = [vars(module) for module in self._modules]
        dictionaries += [getattr(module, name) for module in self._modules for name in _MODULE_DICTIONARIES]
        self._attributes = DictionaryWatch(dictionaries)
        self._gradient_settings = list(map(_gradient_settings, self._parameters))
        self._users_modules = [module for module in self._modules if origins.is_users(type(module).__module__)]
        self._weights = {id(tensor) for tensor in policy.state_dict(keep_vars=True).values()}
        self._snapshot = self._take_snapshot()

    def has_changed(self) -> bool:
        """Tells whether a module's attribute, layer or hook was set, or a parameter was frozen or unfrozen."""
        gradient_settings = list(map(_gradient_settings, self._parameters))
        return gradient_settings != self._gradient_settings or self._attributes.has_changed()

    def has_changed_deeply(self) -> bool:
        """Tells whether anything changed that the user's own modules can reach, such as a global. This is slow."""
        return self._take_snapshot() != self._snapshot

    def _take_snapshot(self) -> python_state.Snapshot:
        reachable = [(type(module), _own_attributes(module)) for module in self._users_modules]
        return python_state.take_snapshot(reachable, lambda tensor: id(tensor) in self._weights)


def users_code_gets_model(model: Any, callback: BaseCallback) -> bool:
    """Tells whether `learn` will call a method of the user's on the model, or give the model to one."""
    return _has_users_methods(model) or _has_users_callback(callback)


def _has_users_callback(callback: BaseCallback) -> bool:
    values = [item for value in vars(callback).values() for item in (value if isinstance(value, list) else [value])]
    children = [value for value in values if isinstance(value, BaseCallback) and value is not callback.parent]
    has_function = isinstance(callback, ConvertCallback) and callback.callback is not None
    return has_function or _has_users_methods(callback) or any(map(_has_users_callback, children))


def _has_users_methods(instance: object) -> bool:
    is_replaced = any(callable(getattr(type(instance), name, None)) for name in vars(instance))
    return is_replaced or origins.is_users(type(instance).__module__)


def _own_attributes(module: nn.Module) -> dict[str, Any]:
    """Leaves out what changes as a model trains, and what torch keeps for itself, apart from the buffers."""
    changing = (torch.optim.Optimizer, Distribution, Space)
    attributes = {name: value for name, value in vars(module).items() if name not in _TORCH_ATTRIBUTES}
    return {name: value for name, value in attributes.items() if not isinstance(value, changing)} | module._buffers
