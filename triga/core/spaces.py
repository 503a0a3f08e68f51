"""An environment's spaces as plain data, which the server can hold without Gymnasium."""

from typing import Literal

from pydantic import BaseModel, Field

from triga.kernels.fpga.design import BitstreamRequirement

ActionKind = Literal["Discrete", "MultiDiscrete", "MultiBinary", "Box"]
MaskSource = Literal["action_masks()", "info['action_mask']", "observation['action_mask']"]


class Preprocessing(BaseModel, frozen=True):
    """What Triga does to an environment's values, beyond what the spec says. It stays the same for all of a run."""

    # Each is set where the normaliser replaces one of Gymnasium's Normalize wrappers: the limit after scaling.
    observation_clip: float | None = None
    reward_clip: float | None = None
    offsets: dict[int, float] = {}  # by flattened feature: what is subtracted before it is rounded to float32

    def clips(self, observations: float | None, rewards: float | None) -> list[float | None]:
        """The normaliser's two limits, given those of the spec's normalize. None leaves the values alone."""
        pairs = (observations, self.observation_clip), (rewards, self.reward_clip)
        return [min(filter(None, pair), default=None) for pair in pairs]


class Spaces(BaseModel, frozen=True):
    observations: str = Field(max_length=500)  # as Gymnasium prints it
    features: int | None  # flattened; None where it is no vector
    pixels: bool = False  # whether any part is an image
    image_shape: tuple[int, int, int] | None = None  # planes, height and width, where all of it is one
    stack: int = Field(1, ge=1)  # frames in it, of which only the last is new
    actions: str = Field(max_length=500)
    action_kind: ActionKind | None
    choices: tuple[int, ...] = ()  # the options of each discrete action
    dimensions: int = 0  # of a Box
    bounded: bool = True
    masks: MaskSource | None = None
    preprocessing: Preprocessing | None = None  # None for weights from 0.1.0, whose Normalize wrappers keep running

    @property
    def offsets(self) -> dict[int, float]:
        return self.preprocessing.offsets if self.preprocessing else {}


def is_atari_id(env: str) -> bool:
    return env.startswith("ALE/") or "NoFrameskip" in env


def planes_first(shape: tuple[int, ...]) -> tuple[int, ...]:
    """The order of a picture's axes that ends with height and width. Channels come last only if they are fewest."""
    axes = tuple(range(len(shape)))
    if len(shape) > 2 and shape[-1] < min(shape[-3:-1]):
        return *axes[:-3], axes[-1], *axes[-3:-1]
    return axes


class AlgorithmShapes(BaseModel, frozen=True):
    """What the composer needs to know of an algorithm on these spaces."""

    is_on_policy: bool
    takes_turns: bool  # acting and learning never overlap
    envs: int
    steps_per_round: int
    updates_per_step: float
    batch: int
    transition_bytes: int  # as a replay keeps it
    sample_bytes: int = 0  # as a batch has it, where that is more
    policy_bytes: int
    parameter_bytes: int
    phases: int
    update_flops: float
    cnn_flops: float = 0  # of one picture's pass
    is_prioritized: bool
    fpga_requirements: BitstreamRequirement = BitstreamRequirement(
        obstacle="It was admitted before there were FPGA kernels."
    )  # of a board
