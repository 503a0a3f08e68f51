"""One file for each algorithm: its settings, and what it needs of the roles. None loads a back end."""

from triga.core.errors import BadInput
from triga.kernels.algorithms.a2c.settings import A2cSettings
from triga.kernels.algorithms.a3c.settings import A3cSettings
from triga.kernels.algorithms.common.settings import AlgorithmSettings
from triga.kernels.algorithms.dqn.settings import DqnSettings
from triga.kernels.algorithms.ppo.settings import PpoSettings
from triga.kernels.algorithms.sac.settings import SacSettings
from triga.kernels.algorithms.td3.settings import DdpgSettings, Td3Settings
from triga.workers.plugins import entry_points

BUILT_IN_ALGORITHMS: dict[str, type[AlgorithmSettings]] = {
    "dqn": DqnSettings,
    "ddpg": DdpgSettings,
    "td3": Td3Settings,
    "sac": SacSettings,
    "ppo": PpoSettings,
    "a2c": A2cSettings,
    "a3c": A3cSettings,
}


def plugin_names() -> dict[str, str]:
    """As specs write them, and as they are registered. A built-in name stays built in."""
    return {name.lower(): name for name in entry_points.names("algorithms") if name.lower() not in BUILT_IN_ALGORITHMS}


def settings_of(algorithm: str) -> type[AlgorithmSettings]:
    """Imports the package of one that is not built in."""
    if algorithm in BUILT_IN_ALGORITHMS:
        return BUILT_IN_ALGORITHMS[algorithm]
    settings = entry_points.load("algorithms", plugin_names().get(algorithm, algorithm), "algorithm")
    if not (isinstance(settings, type) and issubclass(settings, AlgorithmSettings) and hasattr(settings, "agent")):
        raise BadInput.at(
            "algorithm", f"{algorithm} must name a class of triga.extend's settings, with an agent method."
        )
    return settings


def require_compatible_weights(theirs: str, ours: str) -> None:
    """For init_from: one algorithm's weights must mean the same to the other."""
    families = {"ddpg": "td3", "a2c": "ppo", "a3c": "ppo"}
    if families.get(theirs, theirs) != families.get(ours, ours):
        raise BadInput.at("init_from", f"Those are weights of {theirs}, which {ours} cannot use.")
