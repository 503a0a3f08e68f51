"""The functions that make the environments which `triga.train` was given, in place of Gymnasium's registry."""

import base64
import contextlib
import pickle
import sys
from collections.abc import Callable, Iterator
from typing import Any

import cloudpickle
import gymnasium

from triga.core.error_text import describe_exception
from triga.core.errors import BadInput

EnvFactory = Callable[..., gymnasium.Env[Any, Any]]  # It takes the spec's env_kwargs.
_factories: dict[str, EnvFactory | None] = {}


@contextlib.contextmanager
def provide(env_id: str, factory: EnvFactory | None) -> Iterator[None]:
    """Meanwhile, the factory makes each instance of this id. With None, Gymnasium does."""
    earlier, _factories[env_id] = find(env_id), factory
    try:
        yield
    finally:
        _factories[env_id] = earlier


def find(env_id: str) -> EnvFactory | None:
    return _factories.get(env_id)


def pack(env_id: str) -> dict[str, Any] | None:
    """The JSON that gives a subprocess the id's factory, if it has one. A class from a notebook travels as code."""
    factory = find(env_id)
    if not factory:
        return None
    try:
        pickled = cloudpickle.dumps(factory)
    except Exception as error:
        message = f"{env_id} cannot be sent to another process. Pickling it raised {describe_exception(error)}"
        raise BadInput.at("env_processes", message) from error
    return {"path": [str(folder) for folder in sys.path], "pickle": base64.b64encode(pickled).decode()}


def unpack(env_id: str, packed: dict[str, Any] | None) -> None:
    if not packed:
        return
    sys.path[:] = packed["path"]
    try:
        _factories[env_id] = pickle.loads(base64.b64decode(packed["pickle"]))  # noqa: S301, as the parent wrote it
    except Exception as error:
        message = f"Another process cannot load {env_id}. Unpickling it raised {describe_exception(error)}"
        raise BadInput.at("env_processes", message) from error
