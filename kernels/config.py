"""What an agent is built from, on any back end. Each algorithm's file adds its own part."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple, TypeAlias

import numpy as np

from triga.kernels import networks
from triga.kernels.interfaces import Agent, StateDict
from triga.kernels.networks import CnnShape, MlpShape
from triga.kernels.replay.frames import FrameLayout

PartSpec: TypeAlias = (
    MlpShape | CnnShape | list[float] | list[list[float]]
)  # a network, or a vector's or matrix's first values
Precision = Literal["float32", "tf32", "bfloat16"]
FEATURES = "features"  # the name of the part between the observation and the dense networks


class LinearSchedule(NamedTuple):
    first: float
    last: float

    def at(self, progress: float) -> float:
        return self.first + (self.last - self.first) * progress


class Normalisation(NamedTuple):
    """The limit of each after scaling, or None to leave it alone."""

    observations: float | None = None
    rewards: float | None = None


class PrioritizedReplayConfig(NamedTuple):
    alpha: float
    beta: LinearSchedule
    epsilon: float


class ActionNoise(NamedTuple):
    """noise = kept * noise + scale * normal. It is Ornstein and Uhlenbeck's where any is kept."""

    scale: float
    decay: float = 0.0


class SdeConfig(NamedTuple):
    """State-dependent exploration. Its noise is drawn again at each `round`, and `every` so many steps within one."""

    round_length: int
    sample_freq: int


class CompiledEnv(NamedTuple):
    """An environment inside the kernel."""

    source: str  # its name in opencl/envs/
    time_limit: int


class FeatureExtractor(NamedTuple):
    """A torch module between the observation and each network."""

    build: Callable[[], Any]
    width: int


@dataclass(frozen=True, kw_only=True)
class AgentConfig:
    algorithm: ClassVar[str] = ""  # its file in pytorch/ and opencl/; none for a plug-in
    squashed: ClassVar[bool]  # whether a box's actions lie in [-1, 1]

    seed: int
    features: int  # with a `cnn`, the words that hold a picture's bytes
    choices: tuple[int, ...] = ()  # the options of each discrete action
    dimensions: int = 0  # of a box of actions
    masked: bool = False
    envs: int = 1
    capacity: int  # a multiple of envs
    batch_size: int
    gamma: float = 0.99
    learning_rate: LinearSchedule
    max_grad_norm: float = math.inf
    normalisation: Normalisation = Normalisation()  # noqa: RUF009
    sde: SdeConfig | None = None
    cnn: CnnShape | None = None
    extractor: FeatureExtractor | None = None
    precision: Precision = "float32"
    plugin: Callable[[Any, str], Agent] | None = None  # makes the agent from this and a torch device
    partial_batches: bool = False  # whether `gradients` may be given a part of a batch

    @property
    def inputs(self) -> int:
        """Of a network."""
        front = self.cnn or self.extractor
        return front.width if front else self.features

    @property
    def observation_size(self) -> int:
        return self.features + self.masked * sum(self.choices)

    @property
    def action_size(self) -> int:
        return len(self.choices) or self.dimensions

    @property
    def mean_limit(self) -> float | None:
        """Where a box's means are clipped before they are squashed."""
        return 2.0 if self.sde and self.squashed else None

    @property
    def transition_size(self) -> int:
        return 2 * self.observation_size + self.action_size + 3

    @property
    def frame_layout(self) -> FrameLayout | None:
        if not self.cnn:
            return None
        planes, height, width, _ = self.cnn.image
        return FrameLayout(planes, height * width, self.observation_size, self.transition_size)

    @property
    def stored_transition_bytes(self) -> int:
        """With each frame counted once, as a replay keeps a row and a link sends it."""
        return (
            self.frame_layout.stored_bytes(self.cnn.image.new_planes)
            if self.frame_layout and self.cnn
            else 4 * self.transition_size
        )

    @property
    def replay_bytes(self) -> int:
        return 4 * self.capacity * self.transition_size

    @property
    def phases(self) -> list[dict[str, PartSpec]]:
        """What each optimiser trains, by name."""
        return []

    @property
    def parts(self) -> dict[str, PartSpec]:
        return {name: part for phase in self.phases for name, part in phase.items()}

    @property
    def networks(self) -> dict[str, MlpShape]:
        """The one that acts is called actor."""
        return {name: part for name, part in self.parts.items() if isinstance(part, MlpShape)}

    @property
    def targets(self) -> list[str]:
        """The networks that have a target copy."""
        return []

    @property
    def acting_parts(self) -> list[str]:
        return [name for name in self.parts if not name.startswith("critic")]

    def is_due(self, phase: int, updates: int) -> bool:
        """`updates` counts this one, once its first phase is done."""
        return True

    @property
    def update_flops(self) -> int:
        """Those of its matrix products, on average."""
        return 0

    @property
    def working_bytes(self) -> int:
        """About what five copies of the networks and three of a batch's activations take."""
        shapes = self.networks.values()
        floats = sum(5 * net.multiply_adds + 3 * self.batch_size * sum(net.widths) for net in shapes)
        return 4 * (floats + (5 * self.cnn.parameters + 3 * self.batch_size * self.cnn.units if self.cnn else 0))

    def initial_state(self) -> StateDict:
        state: StateDict = {networks.STEPS: np.zeros(len(self.phases), np.int64)}
        for number, (name, part) in enumerate(self.parts.items()):
            if isinstance(part, MlpShape | CnnShape):
                weights = networks.with_prefix(name, part.initial_weights(self.seed, number))
            else:
                weights = {name: np.array(part, np.float32)}
            zeros = {key: np.zeros_like(array) for key, array in weights.items()}
            copies = (weights, weights if name in self.targets else {}, zeros, zeros)
            for copy, arrays in zip(networks.COPIES, copies, strict=True):
                state |= networks.with_prefix(copy, arrays)
        return state


@dataclass(frozen=True, kw_only=True)
class OffPolicyConfig(AgentConfig):
    squashed: ClassVar[bool] = True

    tau: float
    n_steps: int = 1
    priorities: PrioritizedReplayConfig | None = None
    noise: ActionNoise | None = None
    external_batches: bool = False  # its batches come from a replay elsewhere, `capacity` rows at most at a time

    @property
    def replay_bytes(self) -> int:
        return self.capacity * self.stored_transition_bytes


@dataclass(frozen=True, kw_only=True)
class OnPolicyConfig(AgentConfig):
    """`capacity` is one rollout."""

    squashed: ClassVar[bool] = False

    gae_lambda: float
    epochs: int = 1
    normalize_advantage: bool = False

    @property
    def minibatches(self) -> int:
        return math.ceil(self.capacity / self.batch_size)
