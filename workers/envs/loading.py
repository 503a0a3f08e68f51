"""Making an environment, with its wrappers."""

import contextlib
import importlib
import importlib.util
import sys
from collections.abc import Iterable, Mapping
from typing import Any

import gymnasium

from triga.core.error_text import describe_exception
from triga.core.errors import BadInput, did_you_mean
from triga.core.merging import merged
from triga.core.spaces import is_atari_id
from triga.workers.envs.errors import user_traceback
from triga.workers.envs.wrapper_stack.layers import Wrapper, wrappers_of
from triga.workers.envs.wrappers import atari_wrapper
from triga.workers.plugins import entry_points


def register_atari() -> None:
    """Where the atari extra is installed."""
    if importlib.util.find_spec("ale_py"):
        ale_py = importlib.import_module("ale_py")
        ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)


def is_atari(env: gymnasium.Env[Any, Any]) -> bool:
    return "ale_py" in sys.modules and isinstance(env.unwrapped, sys.modules["ale_py"].AtariEnv)


def observes_atari_screen(env: gymnasium.Env[Any, Any]) -> bool:
    """Of Atari, and not its RAM."""
    return is_atari(env) and len(env.unwrapped.observation_space.shape or ()) > 1


def registered_ids() -> list[str]:
    register_atari()
    return sorted(gymnasium.registry)


def override_kwargs(env_id: str, kwargs: Mapping[str, Any], *overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Lay each of the overrides over the arguments that training has, which include the registered ones."""
    registered = getattr(gymnasium.registry.get(env_id.rpartition(":")[2]), "kwargs", {})
    result = dict(kwargs)
    for override in overrides:
        result = merged({key: registered[key] for key in override if key in registered} | result, override)
    return result


def make_env(
    env_id: str, kwargs: Mapping[str, Any], wrappers: Iterable[Mapping[str, Mapping[str, Any]]]
) -> tuple[gymnasium.Env[Any, Any], list[Wrapper]]:
    """Returns the environment, and those of its wrappers that were not registered with it."""
    kinds = [
        (name, entry_points.load("wrappers", name, "wrappers"), own) for each in wrappers for name, own in each.items()
    ]
    env = _make_bare(env_id, kwargs)
    registered = wrappers_of(env)
    if observes_atari_screen(env) and not kinds and isinstance(env.action_space, gymnasium.spaces.Discrete):
        kinds = [("AtariWrapper", atari_wrapper, {})]
    for name, kind, own in kinds:
        try:
            env = kind(inner := env, **own)
            if not isinstance(env, gymnasium.Env):
                raise TypeError(f"it must return an environment, not {type(env).__name__}")
        except Exception as error:
            with contextlib.suppress(Exception):
                inner.close()
            message = f"Wrapping {env_id} in {name} raised {describe_exception(error)}{user_traceback(error)}"
            raise BadInput.at("wrappers", message) from error
    return env, [wrapper for wrapper in wrappers_of(env) if wrapper not in registered]


def _make_bare(env_id: str, kwargs: Mapping[str, Any]) -> gymnasium.Env[Any, Any]:
    """`module:Id` imports that module. Callers that take specs from others must refuse it first."""
    if env_id not in gymnasium.registry:
        register_atari()
    if ":" not in env_id and env_id not in gymnasium.registry:
        if is_atari_id(env_id) and "ale_py" not in sys.modules:
            raise BadInput.at("env", f"{env_id} needs Triga's atari extra: pip install '.[atari]'")
        hint = did_you_mean(env_id, gymnasium.registry) or " If it is your own, name its module with --env-module."
        raise BadInput.at("env", f"No environment is registered as {env_id!r}.{hint}")
    if isinstance(limit := kwargs.get("max_episode_steps"), float) and limit.is_integer():  # written as 1e3
        kwargs = {**kwargs, "max_episode_steps": int(limit)}
    try:
        # The adapter checks every step, where Gymnasium's checker only warns about the first.
        return gymnasium.make(env_id, **{**kwargs, "disable_env_checker": True})
    except (Exception, SystemExit) as error:
        field = "env_kwargs" if kwargs and isinstance(error, TypeError | ValueError | AssertionError) else "env"
        message = f"Making {env_id} raised {describe_exception(error)}{user_traceback(error)}"
        raise BadInput.at(field, message) from error
