"""The registry of algorithms. Other code asks an entry for its traits, and never which algorithm it has.

Importing this module loads each built-in algorithm's settings, and no back end.
"""

import importlib
import pkgutil
from typing import Any

from triga.core.errors import BadInput
from triga.kernels.algorithms.entry import Algorithm
from triga.kernels.config import AgentConfig

# Each is a folder beside this file, whose __init__.py defines ALGORITHM. The Launch page lists them in this order.
_FOLDERS = ("dqn", "ddpg", "td3", "sac", "tqc", "crossq", "ppo", "ppo_lstm", "a2c", "a3c")


def _load_built_ins() -> dict[str, Algorithm]:
    algorithms: dict[str, Algorithm] = {}
    for folder in _FOLDERS:
        algorithm = importlib.import_module(f"{__package__}.{folder}").ALGORITHM
        for other in algorithms.values():
            if other.settings.config_class is algorithm.settings.config_class:
                raise TypeError(f"{algorithm.name} has the config class of {other.name}. Give it a class of its own.")
        algorithms[algorithm.name] = algorithm
    return algorithms


BUILT_IN_ALGORITHMS = _load_built_ins()
_plugins: dict[str, Algorithm] = {}


def register_plugin(algorithm: Algorithm) -> None:
    """Adds a plug-in that this process has imported. Only workers/plugins calls this, so the server has none."""
    _plugins[algorithm.name] = algorithm


def get_algorithm(name: str) -> Algorithm:
    """Returns the entry of a built-in algorithm, or of a plug-in that this process has registered."""
    if algorithm := BUILT_IN_ALGORITHMS.get(name) or _plugins.get(name):
        return algorithm
    raise LookupError(f"The algorithm {name} is not built in, and this process has not loaded it as a plug-in.")


def algorithm_title(name: str) -> str:
    """Returns the name that pages show. A plug-in's name, or that of another tool's algorithm, is put in capitals."""
    algorithm = BUILT_IN_ALGORITHMS.get(name.lower())
    return algorithm.settings.title if algorithm else name.upper()


def algorithm_of(config: AgentConfig) -> Algorithm | None:
    """Returns the built-in algorithm whose config this is, or None for a plug-in or an unregistered class.

    The class must match exactly. A subclass may change the networks or the loss, which its parent's kernel would miss.
    """
    for algorithm in BUILT_IN_ALGORITHMS.values():
        if type(config) is algorithm.settings.config_class and not config.plugin:
            return algorithm
    return None


def is_asynchronous(config: AgentConfig) -> bool:
    algorithm = algorithm_of(config)
    return algorithm is not None and algorithm.traits.is_asynchronous


def missing_implementation(config: AgentConfig, backend: str) -> str | None:
    """Returns why the back end has no code for this config's algorithm, or None if it has."""
    if backend == "opencl":  # It compiles the torch agent.
        backend = "torch"
    if config.plugin:
        return None if backend == "torch" else "The algorithm is a plug-in, written in torch."
    algorithm = algorithm_of(config)
    if algorithm is None:
        return f"No registered algorithm has the config class {type(config).__name__}."
    if backend not in algorithm.implementations:
        return f"{algorithm.settings.title} has no implementation for {backend}."
    return None


def load_implementation(config: AgentConfig, backend: str) -> Any:
    """Imports and returns the back end's code for this config's algorithm. Raises BadInput if there is none."""
    if reason := missing_implementation(config, backend):
        raise BadInput.at("backend", reason)
    algorithm = algorithm_of(config)
    return pkgutil.resolve_name(f"{__package__}.{algorithm.implementations[backend]}") if algorithm else config.plugin


def load_image_agent(config: AgentConfig) -> Any:
    """Imports and returns the class of the OpenCL agent for a config that has a CNN."""
    algorithm = algorithm_of(config)
    if not (algorithm and algorithm.opencl_image_agent):
        raise BadInput.at("backend", "The algorithm has no OpenCL agent for Triga's convolutional networks.")
    return pkgutil.resolve_name(f"triga.kernels.{algorithm.opencl_image_agent}")


def require_compatible_weights(source: str, target: str) -> None:
    """Raises BadInput unless a run of the `target` algorithm can start from weights that `source` trained."""
    if _weights_family(source) != _weights_family(target):
        raise BadInput.at("init_from", f"Those are weights of {source}, which {target} cannot use.")


def _weights_family(name: str) -> str:
    """A plug-in is a family of its own, so this needs only its name and works on the server."""
    return BUILT_IN_ALGORITHMS[name].traits.weights_family if name in BUILT_IN_ALGORITHMS else name
