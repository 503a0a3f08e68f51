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
_FOLDERS = ("dqn", "ddpg", "td3", "sac", "ppo", "a2c", "a3c")


def _load_built_ins() -> dict[str, Algorithm]:
    algorithms: dict[str, Algorithm] = {}
    for folder in _FOLDERS:
        algorithm = importlib.import_module(f"triga.kernels.algorithms.{folder}").ALGORITHM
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
    algorithm = BUILT_IN_ALGORITHMS.get(name) or _plugins.get(name)
    if algorithm is None:
        raise LookupError(f"The algorithm {name} is not built in, and this process has not loaded it as a plug-in.")
    return algorithm


def algorithm_of(config: AgentConfig) -> Algorithm | None:
    """Returns the built-in algorithm whose config this is, or None for a plug-in or an unregistered class.

    The class must match exactly. A subclass may change the networks or the loss, which its parent's kernel would miss.
    """
    if config.plugin:
        return None
    for algorithm in BUILT_IN_ALGORITHMS.values():
        if type(config) is algorithm.settings.config_class:
            return algorithm
    return None


def is_asynchronous(config: AgentConfig) -> bool:
    algorithm = algorithm_of(config)
    return algorithm is not None and algorithm.traits.is_asynchronous


def has_implementation(config: AgentConfig, backend: str) -> bool:
    if config.plugin:
        return backend == "torch"
    algorithm = algorithm_of(config)
    return algorithm is not None and backend in algorithm.implementations


def load_implementation(config: AgentConfig, backend: str) -> Any:
    """Imports and returns the back end's code for this config's algorithm. Raises BadInput if there is none."""
    if config.plugin and backend == "torch":
        return config.plugin
    algorithm = algorithm_of(config)
    if algorithm is None or backend not in algorithm.implementations:
        raise BadInput.at("backend", describe_missing_implementation(config, backend))
    return pkgutil.resolve_name(algorithm.implementations[backend])


def describe_missing_implementation(config: AgentConfig, backend: str) -> str:
    if config.plugin:
        return "The algorithm is a plug-in, written in torch."
    algorithm = algorithm_of(config)
    if algorithm is None:
        return f"No registered algorithm has the config class {type(config).__name__}."
    return f"{algorithm.settings.title} has no implementation for {backend}."


def require_compatible_weights(source: str, target: str) -> None:
    """Raises BadInput unless a run of the `target` algorithm can start from weights that `source` trained."""
    if _weights_family(source) != _weights_family(target):
        raise BadInput.at("init_from", f"Those are weights of {source}, which {target} cannot use.")


def _weights_family(name: str) -> str:
    """A plug-in is a family of its own, so this needs only its name and works on the server."""
    if name in BUILT_IN_ALGORITHMS:
        return BUILT_IN_ALGORITHMS[name].traits.weights_family
    return name
