"""Builds objects from a file's records, by an allow-list.

No module is imported, and no function is called, because a file names it. A class is looked up among the modules that
are already imported, and must derive from the class that its place requires.
"""

import enum
import functools
import inspect
import pathlib
import sys
from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np
import stable_baselines3.common.sb2_compat.rmsprop_tf_like  # noqa: F401  # so that its optimiser can be looked up
import torch
from gymnasium import spaces
from stable_baselines3.common.buffers import BaseBuffer
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.type_aliases import TrainFreq

from triga.core.errors import BadInput, shorten
from triga.interop.sb3.records import Name, PickledFunction, Record, Unreadable
from triga.interop.sb3.torch_files import read_pickled_tensor

# The keys whose values Stable-Baselines3 calls, with the class that each must derive from.
_REQUIRED_BASES: dict[str, type] = {
    "policy_class": BasePolicy,
    "replay_buffer_class": BaseBuffer,
    "rollout_buffer_class": BaseBuffer,
    "features_extractor_class": BaseFeaturesExtractor,
    "activation_fn": torch.nn.Module,
    "optimizer_class": torch.optim.Optimizer,
}
_RESTORED_FROM_STATE = (ActionNoise, BaseBuffer, spaces.Space)
_NUMBER_TYPES = (bool, int, float, np.bool_, np.number)
_PARTIAL_MODULES = ("torch.nn.modules.activation", "torch.optim.")
_PATH_CLASSES = ("Path", "PosixPath", "WindowsPath", "PurePosixPath", "PureWindowsPath")


class NotRebuilt(Exception):
    """A value is not on the allow-list. The message is a whole sentence."""


class Rebuilder:
    def __init__(self, custom_objects: dict[str, Any] | None = None, arrays_as_tensors: bool = False) -> None:
        """`custom_objects` can give a class by its name, or by its key, such as `features_extractor_class`."""
        self._custom_objects = custom_objects or {}
        self._arrays_as_tensors = arrays_as_tensors

    def rebuild(self, key: str, value: Any) -> Any:
        """Returns the object for the attribute `key`, or raises NotRebuilt."""
        try:
            return self._entry(key, value, in_network=key == "policy_kwargs")
        except (
            ValueError,
            TypeError,
            LookupError,
            AttributeError,
            AssertionError,
            RuntimeError,
            OverflowError,
        ) as error:
            raise NotRebuilt(f"It is damaged: {shorten(error, 200)}.") from error
        except BadInput as error:
            raise NotRebuilt(str(error)) from error

    def _entry(self, key: Any, value: Any, in_network: bool) -> Any:
        base = _REQUIRED_BASES.get(key) if isinstance(key, str) else None
        if base is None or value is None:
            return self._value(value, in_network)
        if key in self._custom_objects:
            return self._custom_objects[key]
        if isinstance(value, Name):
            return self._find_class(value, base)
        if isinstance(value, Record) and str(value.type) == "functools.partial":
            return self._partial(value, base)
        if isinstance(value, Unreadable):
            raise NotRebuilt(value.reason)
        raise NotRebuilt(f'Its {key} is {_describe(value)}, and not a class. Give "{key}" in custom_objects.')

    def _value(self, value: Any, in_network: bool = False) -> Any:
        match value:
            case dict():
                entries = ((self._value(key), self._entry(key, item, in_network)) for key, item in value.items())
                return type(value)(entries)
            case deque():
                return deque((self._value(item, in_network) for item in value), value.maxlen)
            case list() | tuple() | set() | frozenset():
                return type(value)(self._value(item, in_network) for item in value)
            case np.ndarray() if value.dtype.hasobject:
                return np.fromiter(map(self._value, value.flat), object, value.size).reshape(value.shape)
            case np.ndarray() if self._arrays_as_tensors:
                return torch.from_numpy(value.copy())
            case np.generic() if self._arrays_as_tensors:  # such as a learning rate that a schedule computed
                return value.item()
            case Name():
                return self._named(value, in_network)
            case Record():
                return self._object(value)
            case PickledFunction():
                raise NotRebuilt(f"It holds {_describe(value)}, which Triga does not run.")
            case Unreadable():
                raise NotRebuilt(value.reason)
        return value

    def _named(self, name: Name, in_network: bool) -> Any:
        """Outside the keys of _REQUIRED_BASES, a name can be a type of numbers, or a layer in `policy_kwargs`."""
        found = _look_up(name)
        is_number_type = isinstance(found, type) and issubclass(found, _NUMBER_TYPES)
        if isinstance(found, torch.dtype) or (is_number_type and found.__module__ in ("builtins", "numpy")):
            return found
        if not in_network:
            raise NotRebuilt(f"It holds {_describe(name)}, which is not on Triga's allow-list.")
        return self._find_class(name, torch.nn.Module)

    def _find_class(self, name: Name, *bases: type) -> Any:
        short_name = name.qualname.rpartition(".")[2]
        found = self._custom_objects.get(str(name), self._custom_objects.get(short_name, _look_up(name)))
        if found is None and name.by_value:  # It may have been defined inside a function.
            candidates = {cls for base in bases for cls in _subclasses(base)}
            matches = [cls for cls in candidates if (cls.__module__, cls.__name__) == (name.module, name.qualname)]
            found = matches[0] if len(matches) == 1 else None
        if found is None:
            remedy = "Define the class" if name.module == "__main__" else f"Import {name.module}"
            raise NotRebuilt(
                f"It needs {name}, and Triga runs no code from a file. "
                f'{remedy} before loading, or pass custom_objects={{"{short_name}": {short_name}}}.'
            )
        if not (isinstance(found, type) and issubclass(found, bases)):
            raise NotRebuilt(f"It holds {name}, which is not on Triga's allow-list in that place.")
        return found

    def _partial(self, record: Record, base: type) -> Any:
        name, args, kwargs, _ = record.state
        if not isinstance(name, Name):
            raise NotRebuilt(f"It holds {_describe(name)}, which Triga does not run.")
        cls = self._find_class(name, base)
        if not cls.__module__.startswith(_PARTIAL_MODULES):
            raise NotRebuilt(f"It gives arguments to {name}, which is not one of torch's activations or optimisers.")
        return functools.partial(cls, *self._value(args), **self._value(kwargs or {}))

    def _object(self, record: Record) -> Any:
        name, args = record.type, record.args
        if name.module.startswith(("gym.spaces.", "gymnasium.spaces.")):
            return self._space(name.qualname, record.state)
        if name.module in ("pathlib", "pathlib._local") and name.qualname in _PATH_CLASSES:
            return pathlib.Path(*args)
        match str(name):
            case "torch.device":
                return torch.device(*args)
            case "torch.Size":
                return torch.Size(*args)
            case "torch._utils._rebuild_tensor_v2":
                return torch.from_numpy(read_pickled_tensor(record))
            case "builtins.slice":
                return slice(*self._value(args))
            case "stable_baselines3.common.type_aliases.TrainFreq":
                return TrainFreq(*self._value(args))
            case "builtins.getattr" if isinstance(args[0], Name):  # an enumeration's member, in early Python 3.11
                return self._find_class(args[0], enum.Enum).__members__[args[1]]
        cls = self._find_class(name, enum.Enum, *_RESTORED_FROM_STATE)
        if issubclass(cls, enum.Enum):
            return {member.value: member for member in cls}[self._value(args[0])]
        if not record.new or args or record.kwargs:
            raise NotRebuilt(f"It calls {name}, which Triga does not do.")
        return self._from_state(cls, record.state or {})

    def _from_state(self, cls: type, stored: dict[str, Any]) -> Any:
        if any(replaces_code(cls, key) for key in stored):
            raise NotRebuilt(f"It replaces a method of {cls.__name__}.")
        if issubclass(cls, spaces.Space):
            stored = stored | {"_np_random": None}
        instance: Any = object.__new__(cls)
        state = self._value(stored)
        if hasattr(cls, "__setstate__"):
            instance.__setstate__(state)
        else:
            vars(instance).update(state)
        return instance

    def _space(self, kind: str, state: dict[str, Any]) -> spaces.Space[Any]:
        """Gym's spaces become Gymnasium's. The state of a space's random numbers is not restored."""
        match kind:
            case "Box":
                low, high = (np.asarray(state[bound], state["dtype"]) for bound in ("low", "high"))
                return spaces.Box(low, high, low.shape, state["dtype"])
            case "Discrete":
                discrete: Any = spaces.Discrete(int(state["n"]), start=int(state.get("start", 0)))
                discrete.dtype = np.dtype(state.get("dtype", np.int64))  # an argument only in later versions
                return discrete  # type: ignore[no-any-return]
            case "MultiDiscrete":
                return spaces.MultiDiscrete(state["nvec"], state["dtype"], start=state.get("start"))
            case "MultiBinary":
                return spaces.MultiBinary(state["n"])
            case "Dict":
                return spaces.Dict(list(self._value(state["spaces"]).items()))  # A list keeps its order.
            case "Tuple":
                return spaces.Tuple(self._value(state["spaces"]))
        raise NotRebuilt(f"It holds a space of the kind {kind}, which Stable-Baselines3 does not train on.")


def replaces_code(cls: type, attribute: str) -> bool:
    """Says whether an instance's attribute of this name would hide a method, or one of Python's own attributes."""
    return attribute.startswith("__") or inspect.isroutine(inspect.getattr_static(cls, attribute, None))


def _look_up(name: Name) -> Any:
    """Uses no `getattr`, with which a module could import another."""
    found: Any = sys.modules.get(name.module)
    for part in name.qualname.split("."):
        if found is None:
            break
        found = inspect.getattr_static(found, part, None)
    return found


def _subclasses(base: type) -> Iterator[type]:
    children: list[type] = type.__subclasses__(base)
    for cls in children:
        yield cls
        yield from _subclasses(cls)


def _describe(value: Any) -> str:
    match value:
        case Name():
            return str(value)
        case PickledFunction():
            return f"the pickled function {value.name}"
        case Record():
            return f"an object made by {value.type}"
    return f"a {type(value).__name__}"
