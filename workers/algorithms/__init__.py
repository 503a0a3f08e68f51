"""One file for each algorithm: its settings, and what it needs of the roles. None loads a back end."""

from triga.workers import plugins
from triga.workers.algorithms.a2c import A2cSettings
from triga.workers.algorithms.a3c import A3cSettings
from triga.workers.algorithms.common import Settings
from triga.workers.algorithms.dqn import DqnSettings
from triga.workers.algorithms.ppo import PpoSettings
from triga.workers.algorithms.sac import SacSettings
from triga.workers.algorithms.td3 import DdpgSettings, Td3Settings
from triga.workers.problems import BadInput

ALGORITHMS: dict[str, type[Settings]] = {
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
    return {name.lower(): name for name in plugins.names("algorithms") if name.lower() not in ALGORITHMS}


def settings_of(algorithm: str) -> type[Settings]:
    """Imports the package of one that is not built in."""
    if algorithm in ALGORITHMS:
        return ALGORITHMS[algorithm]
    settings = plugins.load("algorithms", plugin_names().get(algorithm, algorithm), "algorithm")
    if not (isinstance(settings, type) and issubclass(settings, Settings) and hasattr(settings, "agent")):
        raise BadInput.at(
            "algorithm", f"{algorithm} must name a class of triga.extend's settings, with an agent method."
        )
    return settings


def require_kin(theirs: str, ours: str) -> None:
    """For init_from: one algorithm's weights must mean the same to the other."""
    families = {"ddpg": "td3", "a2c": "ppo", "a3c": "ppo"}
    if families.get(theirs, theirs) != families.get(ours, ours):
        raise BadInput.at("init_from", f"Those are weights of {theirs}, which {ours} cannot use.")
