"""Gives a run as many environments as it needs from the one instance that a user passed, which stays theirs."""

import contextlib
import copy
import dis
import inspect
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium
from gymnasium.utils import EzPickle

from triga.core.error_text import describe_exception
from triga.core.errors import BadInput
from triga.workers.envs.wrapper_stack.inspection import Env, wrappers_of

# workers/envs/wrapper_stack/ sets these on an environment's layers, to read masks and raw returns and to normalise.
_REPLACED_METHODS = ("step", "reset", "close", "observation", "reward", "may_repeat")
_REPLACED_IN_WRAPPERS = ("_observation_space", "_update_running_mean")
_ADVICE = "Pass a function that makes a new environment."


class InstanceCopies:
    """Hands out deep copies of the instance as it was at the start.

    With `trains_on_instance`, the first is the instance itself. One that cannot be copied is handed out whenever the
    run has closed it, which only gives it back.
    """

    def __init__(self, instance: Env, trains_on_instance: bool, warn: Callable[[str], None]) -> None:
        self._instance = instance
        self._is_instance_next = trains_on_instance
        self._warn = warn
        self._lock = threading.Lock()  # Batched runs make their environments at once.
        self._give_back: Callable[[], None] | None = None
        self._has_warned = False
        self._original: Env | BadInput
        try:
            self._original = copy_env(instance)
        except BadInput as refusal:
            self._original = refusal

    def take(self) -> Env:
        with self._lock:
            if self._is_instance_next or (isinstance(self._original, BadInput) and not self._give_back):
                self._is_instance_next = False
                self._give_back = _remember_attributes(self._instance)
                vars(self._instance)["close"] = self._take_back
                return self._instance
            return self.portable()()

    def portable(self) -> Callable[[], Env]:
        """A function that makes only copies, and so can be sent to another process."""
        if isinstance(self._original, BadInput):
            raise self._original
        if isinstance(self._instance.unwrapped, EzPickle) and not self._has_warned:
            self._has_warned = True
            name = type(self._instance.unwrapped).__name__
            self._warn(f"A copy of {name} is made by its constructor, and lacks any change made to env after that.")
        return partial(copy.deepcopy, self._original)

    def close(self) -> None:
        self._take_back()
        if not isinstance(self._original, BadInput) and isinstance(self._original.unwrapped, EzPickle):
            with contextlib.suppress(Exception):  # Only such a copy has opened a simulator of its own.
                self._original.close()

    def _take_back(self) -> None:
        if self._give_back:
            self._give_back()
            self._give_back = None


def copy_env(env: Env) -> Env:
    """Raises BadInput unless the copy is independent of the original, as far as Python can tell."""
    layers = [*wrappers_of(env), env.unwrapped]
    functions = [value for layer in layers for value in vars(layer).values() if inspect.isfunction(value)]
    for function in functions:  # deepcopy does not copy a function, nor what that refers to.
        if any(other.unwrapped is env.unwrapped for other in captured_envs(function)):
            raise BadInput.at("env", f"A copy would share the state that {function.__qualname__} reads. {_ADVICE}")
    try:
        return copy.deepcopy(env)
    except Exception as error:
        raise BadInput.at("env", f"Copying env raised {describe_exception(error)} {_ADVICE}") from error


def captured_envs(function: Callable[..., Any]) -> list[Env]:
    """The environments that a function takes from the code around it, or from its defaults."""
    values: list[Any] = []
    if isinstance(function, partial):
        values = [*function.args, *function.keywords.values()]
    elif inspect.isfunction(function):
        names = (step.argval for step in dis.get_instructions(function) if step.opname == "LOAD_GLOBAL")
        values = [function.__globals__.get(name) for name in names]
        values += function.__defaults__ or ()
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError):  # The variable has no value yet.
                values.append(cell.cell_contents)
    return [value for value in values if isinstance(value, gymnasium.Env)]


def _remember_attributes(env: Env) -> Callable[[], None]:
    """Returns a function that undoes what a run sets on the layers. What stepping changed stays."""
    saved = [(layer, dict(vars(layer))) for layer in (*wrappers_of(env), env.unwrapped)]

    def restore() -> None:
        for layer, before in saved:
            names = [name for name in _REPLACED_METHODS if callable(vars(layer).get(name))]
            if isinstance(layer, gymnasium.Wrapper):
                names += _REPLACED_IN_WRAPPERS
            for name in names:
                if name in before:
                    vars(layer)[name] = before[name]
                else:
                    vars(layer).pop(name, None)

    return restore
