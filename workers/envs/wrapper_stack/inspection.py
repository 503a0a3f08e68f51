"""Inspects the layers of an environment: its wrappers, and the unwrapped environment beneath them."""

import copy
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from numpy.typing import NDArray

Env = gymnasium.Env[Any, Any]
Wrapper = gymnasium.Wrapper[Any, Any, Any, Any]


def wrappers_of(env: Env) -> list[Wrapper]:
    """The wrappers around an environment, from the outermost to the innermost."""
    wrappers = []
    while isinstance(env, gymnasium.Wrapper):
        wrappers.append(env)
        env = env.env
    return wrappers


def name_of(wrapper: Wrapper) -> str:
    return type(wrapper).__name__


def has_custom_step(wrapper: Wrapper) -> bool:
    """Whether its step or reset is neither Gymnasium's nor Triga's, and so may change anything."""
    modules = [getattr(method, "__module__", None) or "" for method in (type(wrapper).step, type(wrapper).reset)]
    return not all(module.startswith(("gymnasium.", "triga.workers.")) for module in modules)


def add_listener(env: Env, listener: Callable[[Any, Any], None]) -> Callable[[], None]:
    """Call `listener(observation, info)` after each step and reset of this layer. Returns a function that undoes it.

    A result of the wrong form skips the listener, and is left for the adapter to report.
    """

    def with_listener(method: Callable[..., Any], result_length: int) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            result = method(*args, **kwargs)
            if isinstance(result, tuple | list) and len(result) == result_length:
                listener(result[0], result[-1])
            return result

        return call

    def remove_listener() -> None:
        layer.step, layer.reset = step, reset

    layer: Any = env
    step, reset = env.step, env.reset
    layer.step, layer.reset = with_listener(step, 5), with_listener(reset, 2)
    return remove_listener


def try_transform(
    wrapper: Wrapper, method: str, inputs: list[Any], without_env: bool = False
) -> NDArray[np.float64] | None:
    """What the wrapper's `reward` or `observation` gives for each input, or None if it cannot take them.

    It calls a copy of the wrapper, so that one with a state of its own is not disturbed. `without_env` removes the
    environment from that copy, so that a method which reads it fails.
    """
    beneath = (*wrappers_of(wrapper.env), wrapper.unwrapped)
    # deepcopy puts the objects in this memo in the place of those layers, instead of copying them.
    memo = {id(layer): None if without_env else layer for layer in beneath}
    try:
        transform = getattr(copy.deepcopy(wrapper, memo), method)
        with np.errstate(all="ignore"):
            return np.array([transform(copy.copy(value)) for value in inputs], np.float64).reshape(np.shape(inputs))
    except Exception:
        return None
