"""Describes a model for the dashboard: its algorithm, its environment and its settings, as plain data."""

import enum
import inspect
import math
import re
from typing import Any

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.noise import ActionNoise, VectorizedActionNoise
from stable_baselines3.common.utils import ConstantSchedule, FloatSchedule, LinearSchedule
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv

from triga.core.experiment_names import automatic_name
from triga.interop.sb3.algorithms import logged_name

_LIBRARIES = ("stable_baselines3.", "sb3_contrib.")
_NOT_SETTINGS = ("self", "policy", "env", "seed", "device", "verbose", "tensorboard_log", "_init_setup_model")
_MAX_NAME_LENGTH = 120
_MAX_TEXT_LENGTH = 200
_MAX_ITEMS = 32
_MAX_DEPTH = 4
_MAX_SETTING_LENGTH = 2000
_UNSEEDED = 0


def describe(model: BaseAlgorithm, log_name: str) -> dict[str, Any]:
    """Returns the body that opens a logged run, without its steps. `log_name` is `learn`'s `tb_log_name`."""
    library_class = next(cls for cls in type(model).__mro__ if cls.__module__.startswith(_LIBRARIES))
    algorithm = logged_name(library_class.__name__)
    env = _clean(_environment_name(model.env), _MAX_NAME_LENGTH) if model.env else ""
    settings = {"policy": _plain(model.policy_class), "n_envs": _plain(model.n_envs)}
    for name in inspect.signature(library_class.__init__).parameters:  # type: ignore[misc]
        if name not in _NOT_SETTINGS and hasattr(model, name):
            value = _plain(getattr(model, name))
            settings[name] = value if len(str(value)) <= _MAX_SETTING_LENGTH else _clean(str(value))
    if normaliser := model.get_vec_normalize_env():
        settings["normalize"] = _plain({"norm_obs": normaliser.norm_obs, "norm_reward": normaliser.norm_reward})
    seed = _plain(model.seed)
    if not (isinstance(seed, int) and 0 <= seed < 2**32):
        settings["seed"], seed = seed, _UNSEEDED
    is_default_name = log_name in ("run", library_class.__name__)
    name = "" if is_default_name else _clean(str(log_name), _MAX_NAME_LENGTH).strip()
    about = {"name": name or automatic_name(env, algorithm), "env": env, "algorithm": algorithm}
    return about | {"seed": seed, "hyperparameters": settings}


def _environment_name(env: VecEnv) -> str:
    """Returns the id, or the class's name if the environment was never registered."""
    inner = env.unwrapped
    if isinstance(inner, DummyVecEnv):
        first = inner.envs[0].unwrapped
        return first.spec.id if first.spec else type(first).__name__
    if isinstance(inner, SubprocVecEnv):
        # Asking for `spec` would end a process whose spec holds a lambda. The text is like <Monitor<Env<Id-v1>>>.
        text = inner.env_method("__str__", indices=0)[0]
        if match := re.search(r"<([^<>]+?)(?: instance)?>+$", text):
            return match[1]
    return type(inner).__name__


def _plain(value: Any, depth: int = 0) -> Any:
    """No schedule is called, since a call could change it."""
    match value:
        case None | bool() | int():
            return value
        case float():
            return float(value) if math.isfinite(value) else str(value)
        case str():
            return _clean(value)
        case np.generic() | np.ndarray() if value.size <= _MAX_ITEMS and value.dtype.kind in "biuf":
            return _plain(value.tolist(), depth)
        case enum.Enum():
            return value.name.lower()
        case FloatSchedule():
            return _plain(value.value_schedule, depth)
        case ConstantSchedule():
            return _plain(value.val, depth)
        case VectorizedActionNoise():
            return _plain(value.base_noise, depth)
        case LinearSchedule() | ActionNoise() if type(value).__module__.startswith(_LIBRARIES):
            return _clean(repr(value))
        case dict() | list() | tuple() if depth >= _MAX_DEPTH or len(value) > _MAX_ITEMS:
            return f"{type(value).__name__} of {len(value)} items"
        case dict():
            return {_clean(str(key)): _plain(item, depth + 1) for key, item in value.items()}
        case list() | tuple():
            return [_plain(item, depth + 1) for item in value]
    # A repr could hold an address, which would keep the seeds of one script from making one experiment.
    return _clean(str(getattr(value, "__qualname__", None) or getattr(value, "__name__", type(value).__name__)))


def _clean(text: str, limit: int = _MAX_TEXT_LENGTH) -> str:
    """Returns what a database can store."""
    text = text.replace("\0", " ").encode(errors="replace").decode()
    return text if len(text) <= limit else text[: limit - 1] + "…"
