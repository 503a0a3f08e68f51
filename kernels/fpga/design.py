"""What goes into a bitstream, and whether it can serve a run. This loads no driver."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache
from importlib.resources import files
from typing import Literal, NamedTuple, cast, get_args

from triga.kernels.algorithms import registry
from triga.kernels.algorithms.common.configs import CriticsConfig
from triga.kernels.config import AgentConfig, OffPolicyConfig

Service = Literal["a3c", "dqn", "ddpg", "sac", "replay"]
SERVICES: tuple[Service, ...] = get_args(Service)
GRADIENT_DEPTH = 4096  # rows, in the channel to the optimiser
_SHARED = ("lanes.cl", "maths.cl", "draws.cl", "sum_tree.cl")
_LEARNER = ("array.cl", "losses.cl", "learner.cl")


class Maxima(NamedTuple):
    """Each is the size of a buffer on the chip."""

    inputs: int = 4096  # of one unit of a layer, padded to 16
    outputs: int = 256  # of an actor
    batch: int = 1024  # off-policy


_MEANINGS = Maxima._make(("inputs to one unit of a layer", "outputs of the actor", "samples in a batch"))


@dataclass(frozen=True)
class BitstreamRequirement:
    """What a role asks of a bitstream."""

    services: tuple[Service, ...] = ()
    inputs: int = 0
    outputs: int = 0
    batch: int = 0
    obstacle: str = ""  # why none could serve it

    @classmethod
    def for_config(cls, config: AgentConfig) -> "BitstreamRequirement":
        """For its learner, with the sum tree if that is inside."""
        if obstacle := _obstacle(config):
            return cls(obstacle=obstacle)
        widths = [width for network in config.networks.values() for width in network.widths[:-1]]
        widths += [layer.depth for layer in config.cnn.layers] if config.cnn else []
        widths += [padded(config.inputs) + config.dimensions] * isinstance(config, CriticsConfig)
        has_tree = isinstance(config, OffPolicyConfig) and config.priorities
        algorithm = registry.algorithm_of(config)
        assert algorithm
        services: tuple[Service, ...] = (cast(Service, algorithm.fpga_service), "replay")
        batch = config.batch_size * isinstance(config, OffPolicyConfig)
        return cls(services[: 2 if has_tree else 1], padded(max(widths)), config.networks["actor"].widths[-1], batch)

    @property
    def without_replay(self) -> "BitstreamRequirement":
        return replace(self, services=tuple(name for name in self.services if name != "replay"))


REPLAY_REQUIREMENT = BitstreamRequirement(("replay",))


@dataclass(frozen=True)
class Design:
    services: tuple[Service, ...] = SERVICES
    maxima: Maxima = Maxima()  # noqa: RUF009

    @property
    def has_learner(self) -> bool:
        return bool(set(self.services) - {"replay"})

    @property
    def kernels(self) -> list[str]:
        learner = ["infer", "train", "optimise"] * self.has_learner
        return ["identify", *learner, *["manage_replay"] * ("replay" in self.services)]

    @property
    def identity(self) -> int:
        """What the kernel `identify` answers."""
        what = (sorted(self.services), tuple(self.maxima), source_hash())
        return int.from_bytes(hashlib.sha256(repr(what).encode()).digest()[:8])

    def source(self) -> str:
        """One file, which a maker's compiler takes with no options."""
        defines: dict[str, object] = {"VEC": 16, "LANES": 1, "GRADIENT_DEPTH": GRADIENT_DEPTH}
        defines |= {f"SERVES_{name.upper()}": int(name in self.services) for name in SERVICES}
        defines |= {f"MOST_{name.upper()}": most for name, most in self.maxima._asdict().items()}
        defines["IDENTITY_WORD"] = f"{self.identity}UL"
        own = ["board.cl", *_LEARNER * self.has_learner, *["replay.cl"] * ("replay" in self.services)]
        return "".join(f"#define {name} {value}\n" for name, value in defines.items()) + _text(own)

    def describe_mismatch(self, need: BitstreamRequirement) -> str:
        """Why it cannot serve that, or nothing."""
        if missing := [name for name in need.services if name not in self.services]:
            return f"was built without {' and '.join(missing)}"
        for name, most, meaning in zip(Maxima._fields, self.maxima, _MEANINGS, strict=True):
            if (wanted := getattr(need, name)) > most:
                return f"takes up to {most:,} {meaning} (its limit `{name}`), and this needs {wanted:,}"
        return ""


def padded(floats: int) -> int:
    return -(-floats // 16) * 16


@cache
def source_hash() -> str:
    return hashlib.sha256(f"{GRADIENT_DEPTH}{_text(['board.cl', *_LEARNER, 'replay.cl'])}".encode()).hexdigest()


def _text(own: Iterable[str]) -> str:
    paths = [*(f"opencl/{name}" for name in _SHARED), *(f"fpga/{name}" for name in own)]
    return "".join(f'#line 1 "{path}"\n{(files("triga.kernels") / path).read_text("utf-8")}' for path in paths)


def _obstacle(config: AgentConfig) -> str:
    if config.plugin or config.extractor:
        return "A plug-in's algorithm or features_extractor runs only on torch."
    algorithm = registry.algorithm_of(config)
    if algorithm is None:
        return registry.describe_missing_implementation(config, "fpga")
    if "fpga" not in algorithm.implementations:
        return f"The FPGA kernels train a3c, dqn, ddpg, td3 and sac, and not {algorithm.name}."
    if config.precision != "float32":
        return f"The FPGA kernels are in float32, and precision is {config.precision}."
    return "The FPGA kernels have no state-dependent exploration (use_sde)." if config.sde else ""
