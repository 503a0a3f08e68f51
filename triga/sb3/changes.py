"""Notices the changes to a policy that a compiled kernel would miss, such as a layer that a callback freezes."""

import sys
from collections.abc import Callable, Iterable
from operator import attrgetter
from pathlib import Path
from types import FunctionType, SimpleNamespace
from typing import Any

import numpy as np
import sb3_contrib
import stable_baselines3
import torch
from gymnasium import Space
from stable_baselines3.common.distributions import Distribution
from torch import nn

from triga.kernels.compiler.tracing import origins, python_state
from triga.sb3.networks import distributions_of

_MODULE_DICTIONARIES = (
    "_parameters", "_buffers", "_modules", "_forward_hooks", "_forward_pre_hooks", "_backward_hooks",
    "_backward_pre_hooks",
)  # fmt: skip
_TORCH_ATTRIBUTES = frozenset(vars(nn.Module()))
_gradient_settings = attrgetter("requires_grad", "_backward_hooks", "_post_accumulate_grad_hooks")
_METHODS_OF_THE_KERNEL = (
    "collect_rollouts",
    "train",
    "_sample_action",
    "_store_transition",
    "_update_learning_rate",
    "_update_info_buffer",
    "_update_current_progress_remaining",
)
_LIBRARY_FOLDERS = (*stable_baselines3.__path__, *sb3_contrib.__path__)
_TRAINING_FOLDERS = (*_LIBRARY_FOLDERS, str(Path(__file__).parent))


class DictionaryWatch:
    """Compares dictionaries with shallow copies of them. That is quick, because the same object is always equal."""

    def __init__(self, dictionaries: Iterable[dict[Any, Any]]) -> None:
        dictionaries = list(dictionaries)
        self._empty = [dictionary for dictionary in dictionaries if not dictionary]
        self._dictionaries = [dictionary for dictionary in dictionaries if dictionary]
        self._copies = [dict(dictionary) for dictionary in self._dictionaries]

    def accept(self, index: int, key: str) -> None:
        """Takes this entry's current value as unchanged."""
        self._copies[index][key] = self._dictionaries[index][key]

    def has_changed(self) -> bool:
        try:
            return any(self._empty) or self._dictionaries != self._copies
        except (RuntimeError, ValueError):  # A tensor or an array was replaced, and has no single truth value.
            return True


class NoticedAttribute:
    """An ordinary attribute of a model, which also tells the model when the user's code reads or writes it."""

    def __init__(self, name: str, notice: Callable[[Any], None]) -> None:
        self._name, self._notice = name, notice

    def __get__(self, model: Any, owner: type | None = None) -> Any:
        if model is None or self._name not in vars(model):
            raise AttributeError(self._name)
        self._notice_users_code(model)
        return vars(model)[self._name]

    def __set__(self, model: Any, value: Any) -> None:
        self._notice_users_code(model)
        vars(model)[self._name] = value

    def __delete__(self, model: Any) -> None:
        self._notice_users_code(model)
        del vars(model)[self._name]

    def _notice_users_code(self, model: Any) -> None:
        if not sys._getframe(2).f_code.co_filename.startswith(_TRAINING_FOLDERS):
            self._notice(model)


class PolicyWatch:
    """The policy must be in evaluation mode whenever this is made or asked."""

    def __init__(self, policy: nn.Module) -> None:
        self._policy, self._parameters = policy, list(policy.parameters())
        modules = list(policy.modules())
        dictionaries = [vars(module) for module in modules]
        dictionaries += [getattr(module, name) for module in modules for name in _MODULE_DICTIONARIES]
        self._gradient_settings = list(map(_gradient_settings, self._parameters))
        dictionaries += [hooks for _, *each in self._gradient_settings for hooks in each if hooks is not None]
        self._attributes = DictionaryWatch(dictionaries)
        self._distribution_settings = [
            (distribution, name, value)
            for distribution in distributions_of(policy)
            for name, value in vars(distribution).items()
            if isinstance(value, int | float | str | np.generic)
        ]
        self._snapshot = snapshot_users_code(policy)

    def has_changed(self) -> bool:
        """Tells whether an attribute, a layer or a hook was set, or a parameter was frozen or unfrozen."""
        return (
            list(map(_gradient_settings, self._parameters)) != self._gradient_settings
            or self._attributes.has_changed()
            or any(getattr(distribution, name) != value for distribution, name, value in self._distribution_settings)
        )

    def has_changed_deeply(self) -> bool:
        """Tells whether anything changed that the user's own modules can reach, such as a global. This is slow."""
        return snapshot_users_code(self._policy) != self._snapshot


def snapshot_users_code(policy: nn.Module) -> python_state.Snapshot:
    """Describes all that the user's modules and the policy's hooks can reach, apart from the weights."""
    weights = {id(tensor) for tensor in policy.state_dict(keep_vars=True).values()}
    parts = SimpleNamespace()
    for name, module in policy.named_modules(prefix="policy"):
        functions = {key: value for key, value in vars(module).items() if isinstance(value, FunctionType)}
        own = _own_attributes(module) if origins.is_users(type(module).__module__) else functions
        hooks = [*module._forward_pre_hooks.values(), *module._forward_hooks.values()]
        setattr(parts, name, SimpleNamespace(**own, _class=type(module), _hooks=hooks))
    return python_state.take_snapshot(parts, lambda tensor: id(tensor) in weights)


def find_replaced_method(model: Any) -> str | None:
    """Returns the name of a method that Triga's classes would skip, although it is not Stable-Baselines3's own."""
    bases = type(model).__mro__
    first_of_triga = next(index for index, base in enumerate(bases) if base.__module__.startswith("triga."))
    for base in bases[first_of_triga:]:
        for name in () if base.__module__.startswith("triga.") else _METHODS_OF_THE_KERNEL:
            if name in vars(base) and not is_from_stable_baselines3(vars(base)[name]):
                return f"{base.__name__}.{name}"
    return None


def is_from_stable_baselines3(function: Any) -> bool:
    """This reads where the code is, since a wrapper may have taken the function's name and module."""
    code = getattr(function, "__code__", None)
    return code is not None and code.co_filename.startswith(_LIBRARY_FOLDERS)


def has_users_methods(instance: object) -> bool:
    is_replaced = any(callable(getattr(type(instance), name, None)) for name in vars(instance))
    return is_replaced or origins.is_users(type(instance).__module__)


def _own_attributes(module: nn.Module) -> dict[str, Any]:
    """Leaves out what changes as a model trains, and what torch keeps for itself, apart from the buffers."""
    changing = (torch.optim.Optimizer, Distribution, Space)
    attributes = {name: value for name, value in vars(module).items() if name not in _TORCH_ATTRIBUTES}
    return {name: value for name, value in attributes.items() if not isinstance(value, changing)} | module._buffers
