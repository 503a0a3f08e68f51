"""Converts the unusual forms that `reset` and `step` may return, and rejects the invalid ones."""

import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from triga.core.errors import shorten
from triga.workers.envs.errors import OLD_INTERFACE, InvalidEnvValue

_STEP_RESULT = "(observation, reward, terminated, truncated, info)"


def require_reset_result(result: Any) -> None:
    if not (isinstance(result, tuple | list) and len(result) == 2 and isinstance(result[1], Mapping | None)):
        raise InvalidEnvValue(f"returned {shorten(result)} from reset. {OLD_INTERFACE}")


def require_five_values(result: Any) -> None:
    count = len(result) if isinstance(result, tuple | list) else None
    if count == 4:
        raise InvalidEnvValue(f"returned four values from step. {OLD_INTERFACE}")
    if count != 5:
        raise InvalidEnvValue(f"returned {shorten(result)} from step, which must return {_STEP_RESULT}.")


def as_reward(value: Any) -> float:
    reward = _single_number(value)
    if reward is None:
        raise _invalid("a reward that is not one number", value)
    return float(reward)


def as_flag(value: Any, name: str) -> bool:
    flag = False if value is None else _single_number(value)
    if flag not in (0, 1):
        raise _invalid(f"a {name} flag that is not True or False", value)
    return bool(flag)


def as_info(info: Any) -> Mapping[Any, Any]:
    if not isinstance(info, Mapping | None):
        raise _invalid("an info that is not a dict", info)
    return info or {}


def _single_number(value: Any) -> Any:
    """The one number in a scalar, an array or a list. It is None for anything else."""
    if isinstance(value, int | float | np.integer | np.floating | np.bool_):
        return value
    with contextlib.suppress(TypeError, ValueError, RuntimeError):
        array = np.asarray(value)
        if array.size == 1 and array.dtype.kind in "biuf":
            return array.item()
    return None


def _invalid(description: str, value: Any) -> InvalidEnvValue:
    return InvalidEnvValue(f"returned {description}: {shorten(value)}. step must return {_STEP_RESULT}.")
