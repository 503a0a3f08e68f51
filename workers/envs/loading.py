"""Importing an operator's environment modules, and making an environment."""

import contextlib
import importlib
import importlib.util
import os
import sys
import traceback
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import gymnasium

from triga.workers import plugins
from triga.workers.envs.faults import describe_exception
from triga.workers.envs.wrappers import atari_wrapper
from triga.workers.problems import BadInput, did_you_mean
from triga.workers.protocol import Code
from triga.workers.spaces import is_atari_id

imported: list[str] = []  # for subprocesses to import too


def import_code(code: Code | None, modules: Iterable[str]) -> None:
    """A project's snapshot, or else the operator's modules. Never both: those may be an older copy of it."""
    if code:
        assert code.folder
        os.chdir(code.folder)
        roots = [str(root) for root in (code.folder, code.folder / "src") if root.is_dir()]
        sys.path[:0] = roots  # ahead of an installed copy
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [*roots, os.environ.get("PYTHONPATH")]))
    import_modules(code.modules if code else modules)


def import_modules(modules: Iterable[str]) -> None:
    """Each is a module's name or a .py file. Import them in a fresh process to see an edit."""
    # Cached bytecode is checked by size and by time to the second, so it can hide a quick edit.
    writes_bytecode, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    importlib.invalidate_caches()
    try:
        for module in modules:
            _import_module(module)
            imported.append(str(Path(module).expanduser().absolute()) if module.endswith(".py") else module)
    finally:
        sys.dont_write_bytecode = writes_bytecode


def _import_module(module: str) -> None:
    is_file = module.endswith(".py")
    path = Path(module).expanduser().absolute()
    if is_file and not path.is_file():
        raise BadInput.at("--env-module", f"There is no file {path}.")
    folder = str(path.parent if is_file else Path.cwd())
    if folder not in sys.path:
        sys.path.append(folder)  # last, so that a user's random.py or torch.py shadows nothing
    try:
        if is_file:
            _import_file(path)
        else:
            importlib.import_module(module)
    except (Exception, SystemExit) as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if "importlib" not in frame.filename]
        place = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames[-1].filename != __file__ else ""
        raise BadInput.at("--env-module", f"Importing {module} raised {describe_exception(error)}{place}") from error


def _import_file(path: Path) -> None:
    """Under its own name where that is free, so that an entry point such as "my_env:MyEnv" finds it."""
    name = path.stem
    found = importlib.util.find_spec(name) if name.isidentifier() and name != "__main__" else None
    if found and found.origin and Path(found.origin) == path:
        importlib.import_module(name)
        return
    name = f"_triga_env_{len(sys.modules)}"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec
    assert spec.loader
    sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[name])


def register_atari() -> None:
    """Where the atari extra is installed."""
    if importlib.util.find_spec("ale_py"):
        ale_py = importlib.import_module("ale_py")
        ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)


def is_atari(env: gymnasium.Env[Any, Any]) -> bool:
    return "ale_py" in sys.modules and isinstance(env.unwrapped, sys.modules["ale_py"].AtariEnv)


def is_a_screen(env: gymnasium.Env[Any, Any]) -> bool:
    """Of Atari, and not its RAM."""
    return is_atari(env) and len(env.unwrapped.observation_space.shape or ()) > 1


def registered_ids() -> list[str]:
    register_atari()
    return sorted(gymnasium.registry)


def make(
    env_id: str, kwargs: Mapping[str, Any], wrappers: Iterable[Mapping[str, Mapping[str, Any]]]
) -> gymnasium.Env[Any, Any]:
    kinds = [(name, plugins.load("wrappers", name, "wrappers"), own) for each in wrappers for name, own in each.items()]
    env = _make_bare(env_id, kwargs)
    if is_a_screen(env) and not kinds and isinstance(env.action_space, gymnasium.spaces.Discrete):
        kinds = [("AtariWrapper", atari_wrapper, {})]
    for name, kind, own in kinds:
        try:
            env = kind(inner := env, **own)
            if not isinstance(env, gymnasium.Env):
                raise TypeError(f"it must return an environment, not {type(env).__name__}")
        except Exception as error:
            with contextlib.suppress(Exception):
                inner.close()
            raise BadInput.at("wrappers", f"Wrapping {env_id} in {name} raised {describe_exception(error)}") from error
    return env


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
        raise BadInput.at(field, f"Making {env_id} raised {describe_exception(error)}") from error
