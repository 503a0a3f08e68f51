"""Makes an environment from its id, with its wrappers."""

import contextlib
import importlib
import importlib.util
import sys
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import gymnasium

from triga.core.error_text import describe_exception
from triga.core.errors import BadInput, did_you_mean
from triga.core.merging import merged
from triga.core.spaces import id_with_velocities, is_atari_id
from triga.workers.envs import bit_flipping, camera_grasp
from triga.workers.envs.errors import user_traceback
from triga.workers.envs.user_code import env_factories
from triga.workers.envs.wrapper_stack.inspection import Env, Wrapper, wrappers_of
from triga.workers.envs.wrappers import atari_wrapper
from triga.workers.plugins import entry_points

gymnasium.register(
    camera_grasp.ENV_ID, f"{camera_grasp.__name__}:CameraGrasp", max_episode_steps=camera_grasp.EPISODE_STEPS
)
gymnasium.register(bit_flipping.ENV_ID, f"{bit_flipping.__name__}:BitFlipping")
gymnasium.register("triga/MixedCartPole-v0", f"{__package__}.classic_variants:MixedCartPole", max_episode_steps=500)
gymnasium.register("triga/NoisyPendulum-v0", f"{__package__}.classic_variants:NoisyPendulum", max_episode_steps=200)


class WrappedEnv(NamedTuple):
    env: Env
    spec_wrappers: list[Wrapper]  # Those of its wrappers that were not registered with it.


def register_atari() -> None:
    """Register the games of ale-py, if the atari extra is installed."""
    if importlib.util.find_spec("ale_py"):
        ale_py = importlib.import_module("ale_py")
        ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)


def register_minigrid() -> None:
    """Register MiniGrid's environments, if the minigrid extra is installed."""
    if importlib.util.find_spec("minigrid"):
        importlib.import_module("minigrid")


def is_atari(env: Env) -> bool:
    return "ale_py" in sys.modules and isinstance(env.unwrapped, sys.modules["ale_py"].AtariEnv)


def observes_atari_screen(env: Env) -> bool:
    """Whether it is an Atari game that observes the screen, and not the RAM."""
    return is_atari(env) and len(env.unwrapped.observation_space.shape or ()) > 1


def registered_ids() -> list[str]:
    register_atari()
    register_minigrid()
    return sorted(gymnasium.registry)


def override_kwargs(env_id: str, kwargs: Mapping[str, Any], *overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Merge each override in turn into the arguments that training has, which include the registered ones."""
    registered = getattr(gymnasium.registry.get(env_id.rpartition(":")[2]), "kwargs", {})
    result = dict(kwargs)
    for override in overrides:
        result = merged({key: registered[key] for key in override if key in registered} | result, override)
    return result


def make_env(env_id: str, kwargs: Mapping[str, Any], wrappers: Iterable[Mapping[str, Mapping[str, Any]]]) -> WrappedEnv:
    """An Atari game without wrappers gets the standard preprocessing."""
    factories = [
        (name, entry_points.load("wrappers", name, "wrappers"), arguments)
        for wrapper in wrappers
        for name, arguments in wrapper.items()
    ]
    env = _make_registered(env_id, kwargs)
    registered_wrappers = wrappers_of(env)
    if observes_atari_screen(env) and not factories and isinstance(env.action_space, gymnasium.spaces.Discrete):
        factories = [("AtariWrapper", atari_wrapper, {})]
    for name, factory, arguments in factories:
        try:
            wrapped = factory(env, **arguments)
            if not isinstance(wrapped, gymnasium.Env):
                raise TypeError(f"it must return an environment, not {type(wrapped).__name__}")
        except Exception as error:
            with contextlib.suppress(Exception):
                env.close()
            message = f"Wrapping {env_id} in {name} raised {describe_exception(error)}{user_traceback(error)}"
            raise BadInput.at("wrappers", message) from error
        env = wrapped
    return WrappedEnv(env, [wrapper for wrapper in wrappers_of(env) if wrapper not in registered_wrappers])


def _make_registered(env_id: str, kwargs: Mapping[str, Any]) -> Env:
    """An id of the form `module:Id` imports that module, so a caller that takes others' specs must refuse it first."""
    factory = env_factories.find(env_id)
    if not factory and env_id not in gymnasium.registry:
        register_atari()
        register_minigrid()
    if not factory and ":" not in env_id and env_id not in gymnasium.registry:
        if is_atari_id(env_id) and "ale_py" not in sys.modules:
            raise BadInput.at("env", f"{env_id} needs Triga's atari extra: pip install '.[atari]'")
        if env_id.startswith("MiniGrid-") and "minigrid" not in sys.modules:
            raise BadInput.at("env", f"{env_id} needs Triga's minigrid extra: pip install '.[minigrid]'")
        if base_id := id_with_velocities(env_id):
            raise BadInput.at("env", f"{env_id} is RL Zoo's id. Give {base_id}, with wrappers: [MaskVelocityWrapper].")
        hint = did_you_mean(env_id, gymnasium.registry) or " If it is your own, name its module with --env-module."
        raise BadInput.at("env", f"No environment is registered as {env_id!r}.{hint}")
    limit = kwargs.get("max_episode_steps")
    if isinstance(limit, float) and limit.is_integer():  # It was written in a form such as 1e3.
        kwargs = {**kwargs, "max_episode_steps": int(limit)}
    try:
        # The adapter checks every step, where Gymnasium's checker only warns about the first.
        return factory(**kwargs) if factory else gymnasium.make(env_id, **{**kwargs, "disable_env_checker": True})
    except (Exception, SystemExit) as error:
        if factory and isinstance(error, BadInput):
            raise
        field = "env_kwargs" if kwargs and isinstance(error, TypeError | ValueError | AssertionError) else "env"
        message = f"Making {env_id} raised {describe_exception(error)}{user_traceback(error)}"
        raise BadInput.at(field, message) from error
