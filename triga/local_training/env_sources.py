"""Turns the `env` of `triga.train` into a name for the spec, and a function that makes each instance of the run."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, cast

import gymnasium
from gymnasium.envs.registration import EnvCreator, EnvSpec, load_env_creator
from gymnasium.wrappers import TimeLimit

from triga.core.errors import BadInput, shorten
from triga.core.spec import Spec
from triga.local_training.env_instance import InstanceCopies, captured_envs, copy_env
from triga.workers.envs.user_code.env_factories import EnvFactory
from triga.workers.envs.wrapper_stack.inspection import Env, wrappers_of

EnvSource = str | Env | Callable[..., Env]
_TIME_LIMIT = "max_episode_steps"
_MAX_NAME_LENGTH = 120


def name_of(env: EnvSource, in_spec: Any) -> Any:
    """The spec's `env`. It is a registered id only for that environment, since the commands make one from it."""
    if isinstance(env, str):
        return env
    if not (isinstance(env, gymnasium.Env) or callable(env)):
        raise BadInput.at("env", f"Must be an id, an environment or a function that makes one. {_describe(env)}")
    if isinstance(env, gymnasium.Env) and env.spec and _is_as_registered(env.spec):
        return env.spec.id
    if in_spec and not (isinstance(in_spec, str) and in_spec.rpartition(":")[2] in gymnasium.registry):
        return in_spec
    named = type(env.unwrapped) if isinstance(env, gymnasium.Env) else getattr(env, "func", env)
    name = getattr(named, "__name__", "")
    return name[:_MAX_NAME_LENGTH] if name.isidentifier() else "custom"


@contextlib.contextmanager
def open_factory(env: EnvSource | None, spec: Spec, warn: Callable[[str], None]) -> Iterator[EnvFactory | None]:
    """Yields None where Gymnasium's registry is enough."""
    if isinstance(env, gymnasium.Env):
        for field, kwargs in (("env_kwargs", spec.env_kwargs), ("evaluation.env_kwargs", spec.evaluation.env_kwargs)):
            if kwargs.keys() - {_TIME_LIMIT}:
                message = f"An instance is made already, and takes only {_TIME_LIMIT}. Pass its class or a function."
                raise BadInput.at(field, message)
        # Seeds must start from the same state, and a curriculum would leave its last value in the user's instance.
        trains_on_instance = len(spec.seeds) == 1 and not (spec.curriculum or spec.env_processes)
        with contextlib.closing(InstanceCopies(env, trains_on_instance, warn)) as copies:
            yield partial(_make, copies.portable() if spec.env_processes else copies.take)
    elif callable(env):
        yield partial(_make, env)
    elif spec.env_processes and spec.env in gymnasium.registry:  # Only this process may have registered it.
        yield partial(_make_registered, _with_loaded_entry_point(gymnasium.registry[spec.env]))
    else:
        yield None


def _make(function: Callable[..., Env], /, **kwargs: Any) -> Env:
    limit = kwargs.pop(_TIME_LIMIT, None)
    existing = captured_envs(function)
    env = function(**kwargs)
    if not isinstance(env, gymnasium.Env):
        raise BadInput.at("env", f"The function must return a gymnasium.Env. {_describe(env)}")
    if any(env.unwrapped is other.unwrapped for other in existing):  # as `lambda: env` does
        env = copy_env(env)
    try:
        return env if limit is None else _with_time_limit(env, limit)
    except BadInput:
        env.close()
        raise


def _with_time_limit(env: Env, limit: Any) -> Env:
    if type(limit) is not int or limit < 1:
        raise BadInput.at("env_kwargs", f"{_TIME_LIMIT} must be a whole number above 0, not {shorten(limit)}.")
    for wrapper in wrappers_of(env):
        if isinstance(wrapper, TimeLimit) and wrapper._max_episode_steps < limit:
            message = f"{_TIME_LIMIT} would have no effect: env has a limit of {wrapper._max_episode_steps:,} already."
            raise BadInput.at("env_kwargs", message)
    return TimeLimit(env, limit)


def _make_registered(registered: EnvSpec, /, **kwargs: Any) -> Env:
    return gymnasium.make(registered, **kwargs | {"disable_env_checker": True})


def _with_loaded_entry_point(registered: EnvSpec) -> EnvSpec:
    """Another process has another `__main__`."""
    if isinstance(registered.entry_point, str) and registered.entry_point.startswith("__main__:"):
        return replace(registered, entry_point=cast(EnvCreator, load_env_creator(registered.entry_point)))
    return registered


def _is_as_registered(made: EnvSpec) -> bool:
    registered = gymnasium.registry.get(made.id)
    fields = ("kwargs", "max_episode_steps", "additional_wrappers")
    # The arguments may be arrays, which == cannot compare.
    return bool(registered) and all(repr(getattr(made, name)) == repr(getattr(registered, name)) for name in fields)


def _describe(value: Any) -> str:
    hint = " For several copies, give one environment and hyperparameters.n_envs." if hasattr(value, "num_envs") else ""
    return f"It is {shorten(value)}.{hint}"
