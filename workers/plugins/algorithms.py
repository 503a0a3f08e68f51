"""Imports plug-in algorithms and adds them to the registry."""

from typing import Any

from triga.core.errors import BadInput
from triga.core.spec import Spec, parse_spec, read_algorithm_name
from triga.kernels.algorithms import registry
from triga.kernels.algorithms.common.on_policy import OnPolicySettings
from triga.kernels.algorithms.common.settings import AlgorithmSettings
from triga.kernels.algorithms.entry import Algorithm, AlgorithmTraits
from triga.kernels.algorithms.registry import BUILT_IN_ALGORITHMS
from triga.workers.plugins import entry_points

_FORMERLY_FREE_NAMES = ("ppo_lstm", "tqc", "crossq")  # A plug-in for release 0.1.0 may have one of these.


def plugin_names() -> dict[str, str]:
    """Maps each installed plug-in's name in a spec to its entry point's name. A plug-in cannot replace a built-in."""
    return {name.lower(): name for name in entry_points.names("algorithms") if name.lower() not in BUILT_IN_ALGORITHMS}


def describe_shadowed_plugins() -> list[str]:
    return [
        f"{name} is the name of a built-in algorithm, so this plug-in is left out. Rename its entry point."
        for name in entry_points.names("algorithms")
        if name.lower() in BUILT_IN_ALGORITHMS
    ]


def load_algorithm(name: str) -> Algorithm:
    """Returns an algorithm's entry, after importing and registering it if it is a plug-in. Raises BadInput.

    A process that is given a finished spec must call this before it reads `spec.settings`.
    """
    if name in BUILT_IN_ALGORITHMS:
        return BUILT_IN_ALGORITHMS[name]
    settings = entry_points.load("algorithms", plugin_names().get(name, name), "algorithm")
    if not (isinstance(settings, type) and issubclass(settings, AlgorithmSettings) and hasattr(settings, "agent")):
        raise BadInput.at("algorithm", f"{name} must name a class of triga.extend's settings, with an agent method.")
    traits = AlgorithmTraits(is_on_policy=issubclass(settings, OnPolicySettings), weights_family=name)
    algorithm = Algorithm(name=name, settings=settings, traits=traits, implementations={})
    registry.register_plugin(algorithm)
    return algorithm


def parse_local_spec(document: Any) -> Spec:
    """Parses a spec as `parse_spec` does, and also checks the settings of a plug-in that is installed here."""
    name = read_algorithm_name(document)
    if name in _FORMERLY_FREE_NAMES and name in map(str.lower, entry_points.names("algorithms")):
        cause = f"{name} is built in, and an installed plug-in has that name too"
        raise BadInput.at("algorithm", f"{cause}. Rename the plug-in's entry point, or uninstall it.")
    if name in BUILT_IN_ALGORITHMS:
        return parse_spec(document)  # Listing the plug-ins would read the metadata of every installed package.
    return parse_spec(document, plugin_names(), load_algorithm)
