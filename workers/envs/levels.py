"""Gives an instance of an environment the value of a curriculum's level."""

import copy
import inspect
from typing import Any

import gymnasium
import numpy as np

from triga.core.curriculum_settings import CurriculumSettings
from triga.core.error_text import describe_exception
from triga.core.errors import BadInput, did_you_mean, shorten
from triga.workers.envs.errors import EnvError, user_traceback
from triga.workers.envs.wrapper_stack.inspection import Env, wrappers_of

_GYMNASIUM_NAMES = {*dir(gymnasium.Wrapper), "env"}
_NUMBER_TYPES = (int, float, np.integer, np.floating, np.bool_)
_PLAIN_TYPES = (*_NUMBER_TYPES, str, list, tuple, dict, np.ndarray, type(None))
_MISSING = object()


class LevelSetter:
    """Finds the curriculum's attribute or method in the outermost layer that defines it. It never creates one."""

    def __init__(self, env: Env, env_id: str, curriculum: CurriculumSettings) -> None:
        """Raises BadInput if the environment cannot take the curriculum's values."""
        self.curriculum = curriculum
        self._env = env
        self._env_id = env_id
        self._field = "curriculum.attribute" if curriculum.attribute else "curriculum.method"
        self._layer = self._find_layer()
        current = self.read()
        if curriculum.method:
            self._require_one_argument(current)
            self._values: list[Any] = curriculum.values
        else:
            self._require_plain_attribute(current)
            self._values = [self._like(current, value) for value in curriculum.values]

    def read(self) -> Any:
        try:
            return getattr(self._layer, self.curriculum.name)
        except Exception as error:
            raise BadInput.at(self._field, f"Reading it raised {describe_exception(error)}") from error

    def apply(self, level: int, at_startup: bool) -> None:
        """Raises EnvError if the environment raises, or changes its spaces."""
        name, value = self.curriculum.name, copy.deepcopy(self._values[level])
        spaces = self._spaces()
        when = f"At the curriculum's level {level + 1}, {self.curriculum.describe(level)}"
        try:
            if self.curriculum.method:
                getattr(self._layer, name)(value)
            else:
                setattr(self._layer, name, value)
        except (Exception, SystemExit) as error:
            trace = user_traceback(error) if at_startup else ""
            message = f"{when}, the environment {self._env_id} raised {describe_exception(error)}{trace}"
            raise EnvError(message, at_startup) from error
        if self._spaces() != spaces:
            message = f"{when}, the environment {self._env_id} changed its spaces. One policy must fit every level."
            raise EnvError(message, at_startup)

    def _spaces(self) -> list[tuple[Any, Any]]:
        """The bounds of observations may change, as no policy reads them."""
        layers = (self._env, self._env.unwrapped)
        return [
            (_shapes_of(getattr(env, "observation_space", None)), getattr(env, "action_space", None)) for env in layers
        ]

    def _find_layer(self) -> Env:
        name, layers = self.curriculum.name, [*wrappers_of(self._env), self._env.unwrapped]
        if name in _GYMNASIUM_NAMES:
            raise BadInput.at(self._field, f"{name} is part of Gymnasium's interface. Name the environment's own.")
        for layer in layers:
            # hasattr would also be true of a wrapper that only forwards reads, where a write would create the name.
            if inspect.getattr_static(layer, name, _MISSING) is not _MISSING:
                return layer
        public = {other for layer in layers for other in dir(layer) if not other.startswith("_")} - _GYMNASIUM_NAMES
        kind = self._field.partition(".")[2]
        hint = did_you_mean(name, public) or " It must exist once the environment has been made."
        raise BadInput.at(self._field, f"Neither {self._env_id} nor a wrapper of it has the {kind} {name!r}.{hint}")

    def _require_one_argument(self, method: Any) -> None:
        name = self.curriculum.name
        if not inspect.isroutine(method):
            raise BadInput.at(self._field, f"{name} is not a method. Give it as curriculum.attribute.")
        try:
            inspect.signature(method).bind(None)
        except TypeError as error:
            raise BadInput.at(
                self._field, f"{name} must take the level's value as its one argument: {error}."
            ) from None
        except ValueError:  # A method that is not written in Python may have no signature.
            return

    def _require_plain_attribute(self, current: Any) -> None:
        name = self.curriculum.name
        if callable(current):
            raise BadInput.at(self._field, f"{name} is a method. Give it as curriculum.method.")
        if not isinstance(current, _PLAIN_TYPES):
            cause = f"{name} holds a {type(current).__name__}, and a spec has only plain values."
            raise BadInput.at(self._field, f"{cause} Give curriculum.method a method that sets it.")

    def _like(self, current: Any, value: Any) -> Any:
        """Returns the value in the form that the attribute has. YAML has no tuples or arrays."""
        is_number, is_list = isinstance(value, int | float), isinstance(value, list)
        if isinstance(current, np.ndarray) and (is_number or is_list):
            try:
                array = np.array(value, current.dtype)
                if array.shape == current.shape and (current.dtype.kind == "f" or np.array_equal(array, value)):
                    return array
            except (ValueError, TypeError, OverflowError):
                pass
        elif isinstance(current, tuple) and is_list:
            return tuple(value)
        elif current is None or value is None or isinstance(current, _NUMBER_TYPES if is_number else type(value)):
            return value
        message = f"{shorten(value)} cannot take the place of {self.curriculum.name}, which is {shorten(current)}."
        raise BadInput.at("curriculum.values", message)


def _shapes_of(space: Any) -> Any:
    if isinstance(space, gymnasium.spaces.Dict):
        return {key: _shapes_of(part) for key, part in space.items()}
    if isinstance(space, gymnasium.spaces.Tuple):
        return [_shapes_of(part) for part in space]
    return space.shape if isinstance(space, gymnasium.spaces.Box) else space
