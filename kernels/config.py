"""The config that an agent is built from, on any back end. Each algorithm's settings.py has a subclass of it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, NamedTuple, Self, TypeAlias

import numpy as np

from triga.kernels import networks, transitions
from triga.kernels.encoders import CombinedShape, EncoderShape, branches
from triga.kernels.interfaces import Agent, Batch, Minibatch, SequenceMinibatch, StateDict
from triga.kernels.networks import CnnShape, MlpShape, RnnShape
from triga.kernels.optimisers import OptimiserConfig
from triga.kernels.replay.frames import FrameLayout, frame_layout_of
from triga.kernels.schedules import Schedule

# A part is what an optimiser trains: a network's shape, or the initial values of a vector or a matrix.
PartSpec: TypeAlias = MlpShape | EncoderShape | RnnShape | list[float] | list[list[float]]
Phases: TypeAlias = list[dict[str, PartSpec]]
Precision = Literal["float32", "tf32", "bfloat16"]
GoalSelectionStrategy = Literal["future", "final", "episode"]
FEATURES = "features"  # the name of the part between the observation and the dense networks
CRITIC_FEATURES = "critic_features"  # the same for Q networks, which share nothing with their actor
ACTOR_RNN, CRITIC_RNN = "actor_rnn", "critic_rnn"  # the names of the recurrent parts


class Normalisation(NamedTuple):
    """The limits to which observations and rewards are clipped after scaling. None leaves them unscaled."""

    observations: float | None = None
    rewards: float | None = None


class PrioritizedReplayConfig(NamedTuple):
    alpha: float
    beta: Schedule
    epsilon: float


class HindsightConfig(NamedTuple):
    sampled_goals: int  # the relabelled samples for each that keeps its goal
    strategy: GoalSelectionStrategy
    info_words: int  # the size of each transition's field `infos`, or zero without one


class ActionNoise(NamedTuple):
    """At each step, noise = decay * noise + scale * normal. A decay above zero gives Ornstein-Uhlenbeck noise."""

    scale: float
    decay: float = 0.0


class SdeConfig(NamedTuple):
    """State-dependent exploration samples its noise at the start of each round, and at intervals within a round."""

    round_length: int  # in steps of each environment
    sample_freq: int


class CompiledEnv(NamedTuple):
    """An environment that steps inside the OpenCL kernel."""

    source: str  # the name of its file in opencl/envs/
    time_limit: int


class FeatureExtractor(NamedTuple):
    """A plug-in's torch module between the observation and each network."""

    build: Callable[[], Any]
    width: int


@dataclass(frozen=True, kw_only=True)
class AgentConfig:
    squashed: ClassVar[bool]  # whether the agent's Box actions lie in [-1, 1]
    # A kernel reads these fields at run time, as it does every float and schedule, so changing one compiles nothing.
    run_time_integers: ClassVar[tuple[str, ...]] = ()
    # These fields are a float or a schedule. Within `loss` and `stepped`, the agent's config has their current values.
    numbers_with_schedules: ClassVar[tuple[str, ...]] = ()

    seed: int
    features: int  # the size of an observation without its mask; with a `cnn`, the 32-bit words that hold its bytes
    choices: tuple[int, ...] = ()  # the number of options of each discrete action
    dimensions: int = 0  # the size of a Box action, or of all the Box parts of a mixed action
    masked: bool = False
    envs: int = 1
    capacity: int  # the transitions in the replay or rollout, which are a multiple of envs
    batch_size: int
    gamma: float = 0.99
    learning_rate: Schedule
    optimiser: OptimiserConfig = OptimiserConfig()  # noqa: RUF009
    dropout: float | None = None  # its rate in the value networks, within losses only
    max_grad_norm: float = math.inf
    normalisation: Normalisation = Normalisation()  # noqa: RUF009
    sde: SdeConfig | None = None
    cnn: EncoderShape | None = None
    extractor: FeatureExtractor | None = None
    critic_only: tuple[tuple[str, ...], ...] = ()  # the keys that lead to each part that the actor does not see
    actor_columns: tuple[tuple[int, int], ...] = ()  # with `critic_only`, the ranges of `inputs` that the actor takes
    precision: Precision = "float32"
    plugin: Callable[[Any, str], Agent] | None = None  # makes a plug-in's agent from this config and a torch device
    partial_batches: bool = False  # whether `gradients` may be given a part of a batch
    external_loop: bool = False  # whether the caller owns the loop and the buffers, and sets the settings as it goes

    @property
    def schedules(self) -> dict[str, Schedule]:
        """The fields that hold a schedule, by name."""
        return {name: value for name, value in vars(self).items() if isinstance(value, Schedule)}

    @property
    def scheduled_numbers(self) -> list[str]:
        """The names of the fields that a loss reads as numbers, and that hold a schedule in this config."""
        return [name for name in self.numbers_with_schedules if isinstance(getattr(self, name), Schedule)]

    @property
    def inputs(self) -> int:
        """The input width of the dense networks, which follow any CNN or feature extractor."""
        encoder = self.cnn or self.extractor
        return encoder.width if encoder else self.features

    @property
    def actor_inputs(self) -> int:
        return sum(end - first for first, end in self.actor_columns) or self.inputs

    @property
    def vector_size(self) -> int:
        """The floats with which an observation begins, before the bytes of any images and before any mask."""
        return self.cnn.vector_size if self.cnn else self.features

    @property
    def heads(self) -> Self:
        """The config of the networks that follow the CNN, whose observations are its features."""
        return replace(self, cnn=None, features=self.inputs) if self.cnn else self

    @property
    def observation_size(self) -> int:
        """The floats in an observation, with its action mask."""
        return self.features + sum(self.choices) if self.masked else self.features

    @property
    def action_size(self) -> int:
        """An action has the index of each choice's option, and then any Box values."""
        return len(self.choices) + self.dimensions

    @property
    def mean_limit(self) -> float | None:
        """The limit to which the means of Box actions are clipped before they are squashed."""
        return 2.0 if self.sde and self.squashed else None

    @property
    def transition_dtype(self) -> transitions.TransitionDtype:
        mask_size = sum(self.choices) if self.masked else 0
        shapes = tuple(branch.cnn.image[:3] for branch in branches(self.cnn))
        image_shape, part_shapes = (shapes[0], ()) if isinstance(self.cnn, CnnShape) else (None, shapes)
        return transitions.transition_dtype(
            self.vector_size, self.action_size, mask_size, image_shape, self.state_size, part_shapes
        )

    @property
    def frame_layout(self) -> FrameLayout | None:
        return frame_layout_of(self.transition_dtype)

    @property
    def stored_transition_bytes(self) -> int:
        """The bytes of a transition in a replay or on a link, where each frame of a stack is stored once."""
        if self.frame_layout:
            return self.frame_layout.stored_bytes([branch.cnn.image for branch in branches(self.cnn)])
        return self.transition_dtype.itemsize

    @property
    def replay_bytes(self) -> int:
        return self.capacity * self.transition_dtype.itemsize

    @property
    def phases(self) -> Phases:
        """The parts that each optimiser trains, by name. An update has one phase for each optimiser."""
        return []

    @property
    def parts(self) -> dict[str, PartSpec]:
        return {name: part for phase in self.phases for name, part in phase.items()}

    @property
    def networks(self) -> dict[str, MlpShape]:
        """The dense networks by name. The one that acts is named `actor`."""
        return {name: part for name, part in self.parts.items() if isinstance(part, MlpShape)}

    @property
    def rnns(self) -> dict[str, RnnShape]:
        """The recurrent networks by name, with the actor's first."""
        return {name: part for name, part in self.parts.items() if isinstance(part, RnnShape)}

    @property
    def state_size(self) -> int:
        """The floats in one environment's recurrent state, which has that of each of `rnns` in turn."""
        return sum(rnn.state_size for rnn in self.rnns.values())

    @property
    def batch_type(self) -> Any:
        """The class of the batches that a loss takes."""
        return Batch

    @property
    def has_dropout(self) -> bool:
        return self.dropout is not None

    @property
    def encoders(self) -> dict[str, EncoderShape]:
        """The parts that take images, by name."""
        return {name: part for name, part in self.parts.items() if isinstance(part, CnnShape | CombinedShape)}

    @property
    def targets(self) -> list[str]:
        """The names of the networks that have a target copy."""
        return []

    @property
    def acting_parts(self) -> list[str]:
        return [name for name in self.parts if not name.startswith("critic")]

    def acting_weights(self, weights: StateDict) -> StateDict:
        """Leaves out the critics. A plug-in keeps all, since it might act with a part that is named as a critic."""
        return {name: array for name, array in weights.items() if self.plugin or not name.startswith("critic")}

    @property
    def snapshots(self) -> int:
        """The number of copies of the weights that an asynchronous algorithm keeps for its agents."""
        return 0

    @property
    def kl_limit(self) -> float:
        """A round of updates ends early once a batch's approximate KL divergence is above this."""
        return math.inf

    def without_early_stopping(self) -> Self:
        """Returns this config without a `kl_limit`."""
        return self

    def is_due(self, phase: int, updates: int) -> bool:
        """Tells whether an update has this phase. `updates` includes the update once its first phase is done."""
        return True

    def moves_target_after(self, phase: int, updates: int) -> bool:
        """Tells whether this phase ends by updating the target networks. The step plan may also update them."""
        return False

    @property
    def update_flops(self) -> int:
        """The mean FLOPs of an update's matmuls."""
        return 0

    @property
    def working_bytes(self) -> int:
        """An estimate of the memory for five copies of the networks and three of a batch's activations."""
        floats = sum(5 * mlp.multiply_adds + 3 * self.batch_size * sum(mlp.widths) for mlp in self.networks.values())
        # A recurrent layer keeps about ten times its state for the backward pass.
        floats += sum(7 * rnn.multiply_adds + 10 * self.batch_size * rnn.state_size for rnn in self.rnns.values())
        floats += sum(5 * cnn.parameters + 3 * self.batch_size * cnn.units for cnn in self.encoders.values())
        return 4 * floats

    def initial_state(self) -> StateDict:
        state: StateDict = {networks.STEPS: np.zeros(len(self.phases), np.int64)}
        for number, (name, part) in enumerate(self.parts.items()):
            if isinstance(part, MlpShape | CnnShape | CombinedShape | RnnShape):
                weights = networks.with_prefix(name, part.initial_weights(self.seed, number))
            else:
                weights = {name: np.array(part, np.float32)}
            zeros = {key: np.zeros_like(array) for key, array in weights.items() if not networks.is_buffer(key)}
            state |= networks.with_prefix(networks.ONLINE, weights)
            if name in self.targets:
                state |= networks.with_prefix(networks.TARGET, weights)
            state |= networks.with_prefix(networks.FIRST_MOMENT, zeros)
            state |= networks.with_prefix(networks.SECOND_MOMENT, zeros)
        return state


@dataclass(frozen=True, kw_only=True)
class OffPolicyConfig(AgentConfig):
    """The config of an agent that learns from a replay."""

    squashed: ClassVar[bool] = True

    tau: float
    n_steps: int = 1
    priorities: PrioritizedReplayConfig | None = None
    noise: ActionNoise | None = None
    hindsight: HindsightConfig | None = None  # A driver acts on this, by putting the agent inside a HindsightAgent.
    external_batches: bool = False  # another replay sends the batches, at most `capacity` transitions at a time

    @property
    def transition_dtype(self) -> transitions.TransitionDtype:
        dtype = super().transition_dtype
        if not (self.hindsight and self.hindsight.info_words):
            return dtype
        infos = transitions.Field("infos", np.float32, (self.hindsight.info_words,))
        return transitions.struct_of([*transitions.fields_of(dtype), infos])

    @property
    def replay_bytes(self) -> int:
        index_bytes = 8 if self.hindsight else 0  # HER records each transition's place in its episode.
        return self.capacity * (self.stored_transition_bytes + index_bytes)


@dataclass(frozen=True, kw_only=True)
class OnPolicyConfig(AgentConfig):
    """The config of an agent that learns from rollouts of `capacity` transitions."""

    squashed: ClassVar[bool] = False

    gae_lambda: float
    epochs: int = 1
    normalize_advantage: bool = False

    @property
    def batch_type(self) -> Any:
        return SequenceMinibatch if self.state_size else Minibatch

    @property
    def minibatches(self) -> int:
        return math.ceil(self.capacity / self.batch_size)
