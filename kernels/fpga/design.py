"""What goes into a bitstream, and whether it can serve a run. This module loads no driver."""

import hashlib
from dataclasses import dataclass, replace
from functools import cache
from typing import Literal, NamedTuple, cast, get_args

from triga.kernels.algorithms import registry
from triga.kernels.config import AgentConfig, OffPolicyConfig
from triga.kernels.networks import CnnShape
from triga.kernels.optimisers import OptimiserConfig
from triga.kernels.sources import BASE_SOURCES, read_sources

Service = Literal["a3c", "dqn", "ddpg", "sac", "replay"]
SERVICES: tuple[Service, ...] = get_args(Service)
GRADIENT_DEPTH = 4096  # rows, in the channel to the optimiser

_COMMON_SOURCES = (*BASE_SOURCES, "opencl/blocks/sum_tree.cl", "fpga/source/board.cl")
_LEARNER_SOURCES = ("fpga/source/array.cl", "fpga/source/losses.cl", "fpga/source/learner.cl")
_REPLAY_SOURCES = ("fpga/source/replay.cl",)

# A bitstream takes hours to build, so it should outlive an edit that changes only names and comments. This maps the
# digest of the source after such an edit to the hash in the existing manifests. Any other edit gives a new hash.
_EQUIVALENT_HASHES = {
    "60bc50b194b2c68ef2a5c1c740bdc29a550cbba242d853332ca8e87770497a15": (
        "8288e8c32cde73867fb51ffc9474db83258a88c89c9c989f132efbb368ff95d9"  # release 0.1.0
    )
}


class Maxima(NamedTuple):
    """The largest shapes that a bitstream takes. Each is the size of a buffer on the chip."""

    inputs: int = 4096  # of one unit of a layer, padded to 16
    outputs: int = 256  # of an actor
    batch: int = 1024  # off-policy only


_MAXIMA_DESCRIPTIONS = ("inputs to one unit of a layer", "outputs of the actor", "samples in a batch")


@dataclass(frozen=True)
class BitstreamRequirement:
    """What a role needs of a bitstream. The database stores these fields by name."""

    services: tuple[Service, ...] = ()
    inputs: int = 0
    outputs: int = 0
    batch: int = 0
    obstacle: str = ""  # why no bitstream could serve the role

    @classmethod
    def for_config(cls, config: AgentConfig) -> "BitstreamRequirement":
        """Returns the requirement of an agent's learner, with its sum tree if its replay is prioritized."""
        if obstacle := _find_obstacle(config):
            return cls(obstacle=obstacle)
        algorithm = registry.algorithm_of(config)
        assert algorithm
        services = [cast(Service, algorithm.fpga_service)]
        if isinstance(config, OffPolicyConfig) and config.priorities:
            services.append("replay")
        batch = config.batch_size if isinstance(config, OffPolicyConfig) else 0
        return cls(tuple(services), _widest_input(config), config.networks["actor"].widths[-1], batch)

    @property
    def without_replay(self) -> "BitstreamRequirement":
        return replace(self, services=tuple(name for name in self.services if name != "replay"))


REPLAY_REQUIREMENT = BitstreamRequirement(("replay",))


@dataclass(frozen=True)
class Design:
    """The choices that are compiled into a bitstream."""

    services: tuple[Service, ...] = SERVICES
    maxima: Maxima = Maxima()  # noqa: RUF009

    @property
    def has_learner(self) -> bool:
        return any(service != "replay" for service in self.services)

    @property
    def kernels(self) -> list[str]:
        names = ["identify"]
        if self.has_learner:
            names += ["infer", "train", "optimise"]
        if "replay" in self.services:
            names.append("manage_replay")
        return names

    @property
    def identity(self) -> int:
        """The number that the kernel `identify` answers with."""
        description = (sorted(self.services), tuple(self.maxima), source_hash())
        return int.from_bytes(hashlib.sha256(repr(description).encode()).digest()[:8])

    def source(self) -> str:
        """Returns the source as one file, which a vendor's compiler takes with no options."""
        defines: dict[str, object] = {"VEC": 16, "LANES": 1, "GRADIENT_DEPTH": GRADIENT_DEPTH}
        defines |= {f"SERVES_{name.upper()}": int(name in self.services) for name in SERVICES}
        defines |= {f"MAX_{name.upper()}": maximum for name, maximum in self.maxima._asdict().items()}
        defines["IDENTITY_WORD"] = f"{self.identity}UL"
        sources = list(_COMMON_SOURCES)
        if self.has_learner:
            sources += _LEARNER_SOURCES
        if "replay" in self.services:
            sources += _REPLAY_SOURCES
        return "".join(f"#define {name} {value}\n" for name, value in defines.items()) + read_sources(sources)

    def describe_mismatch(self, requirement: BitstreamRequirement) -> str:
        """Completes "The bitstream ..." with why it fails the requirement. It is empty if the requirement is met."""
        if missing := [name for name in requirement.services if name not in self.services]:
            return f"was built without {' and '.join(missing)}"
        for name, maximum, description in zip(Maxima._fields, self.maxima, _MAXIMA_DESCRIPTIONS, strict=True):
            needed = getattr(requirement, name)
            if needed > maximum:
                return f"takes up to {maximum:,} {description} (its limit `{name}`), and this needs {needed:,}"
        return ""


def padded(floats: int) -> int:
    """Rounds up to whole vectors of 16 floats."""
    return (floats + 15) // 16 * 16


@cache
def source_hash() -> str:
    """Identifies the kernels' source. A bitstream whose manifest has another hash is not used."""
    source = read_sources((*_COMMON_SOURCES, *_LEARNER_SOURCES, *_REPLAY_SOURCES))
    digest = hashlib.sha256(f"{GRADIENT_DEPTH}{source}".encode()).hexdigest()
    return _EQUIVALENT_HASHES.get(digest, digest)


def _widest_input(config: AgentConfig) -> int:
    """Returns the most inputs that one unit of any layer has, padded."""
    widths = [layer.depth for layer in config.cnn.layers] if isinstance(config.cnn, CnnShape) else []
    for network in config.networks.values():
        actions = network.widths[0] - config.inputs  # a critic's actions start at a new vector
        widths += [padded(config.inputs) + actions, *network.widths[1:-1]]
    return padded(max(widths))


def _find_obstacle(config: AgentConfig) -> str:
    if config.plugin or config.extractor:
        return "A plug-in's algorithm or features_extractor runs only on opencl or torch."
    algorithm = registry.algorithm_of(config)
    if not algorithm:
        return str(registry.missing_implementation(config, "fpga"))
    if not algorithm.fpga_service:
        *names, last = sorted(name for name, entry in registry.BUILT_IN_ALGORITHMS.items() if entry.fpga_service)
        return f"The FPGA kernels train {', '.join(names)} and {last}, and not {algorithm.name}."
    if config.precision != "float32":
        return f"The FPGA kernels are in float32, and precision is {config.precision}."
    if config.choices and config.dimensions:
        return "The FPGA kernels have no actions with both discrete and Box parts."
    if isinstance(config, OffPolicyConfig) and config.hindsight:
        return "HER runs only on opencl or torch."
    if config.critic_only:
        return "The FPGA kernels give the actor and the critics the same inputs, so they have no critic_only_keys."
    if config.sde:
        return "The FPGA kernels have no state-dependent exploration (use_sde)."
    return _find_network_obstacle(config) or _find_optimiser_obstacle(config.optimiser)


def _find_network_obstacle(config: AgentConfig) -> str:
    if config.cnn and not isinstance(config.cnn, CnnShape):
        return "The FPGA kernels have no network for an image in a Dict or Tuple. cnn: none flattens it."
    if len(config.encoders) > 1:
        return "The FPGA kernels have no convolutional network in front of critics. cnn: none flattens the image."
    if isinstance(config.cnn, CnnShape) and config.cnn.output_dim:
        return "The FPGA kernels have no cnn_output_dim."
    for network in config.networks.values():
        if network.activation not in ("relu", "tanh"):
            return f"The FPGA kernels have relu and tanh, and activation_fn is {network.activation}."
        if network.layer_norm:
            return "The FPGA kernels have no layer_norm."
    return "" if config.dropout is None else "The FPGA kernels have no dropout (dropout_rate)."


def _find_optimiser_obstacle(optimiser: OptimiserConfig) -> str:
    if optimiser.name not in ("adam", "rmsprop"):
        return f"The FPGA kernels have adam and rmsprop, and optimizer_class is {optimiser.name}."
    defaults = OptimiserConfig(optimiser.name, eps=optimiser.eps).arguments()
    if changed := [name for name, value in optimiser.arguments().items() if value != defaults[name]]:
        return f"The FPGA kernels take only eps in optimizer_kwargs, and not {' or '.join(changed)}."
    return ""
