"""An environment's spaces as plain data, which the server can hold without Gymnasium."""

from typing import Literal

from pydantic import BaseModel, Field

ActionKind = Literal["Discrete", "MultiDiscrete", "MultiBinary", "Box"]
MaskSource = Literal["action_masks()", "info['action_mask']", "observation['action_mask']"]


class Spaces(BaseModel, frozen=True):
    observations: str = Field(max_length=500)  # as Gymnasium prints it
    features: int | None  # flattened; None where it is no vector
    pixels: bool = False
    actions: str = Field(max_length=500)
    action_kind: ActionKind | None
    choices: tuple[int, ...] = ()  # the options of each discrete action
    dimensions: int = 0  # of a Box
    bounded: bool = True
    masks: MaskSource | None = None


class Shapes(BaseModel, frozen=True):
    """What the composer needs to know of an algorithm on these spaces."""

    is_on_policy: bool
    takes_turns: bool  # acting and learning never overlap
    envs: int
    steps_per_round: int
    updates_per_step: float
    batch: int
    row_bytes: int
    policy_bytes: int
    parameter_bytes: int
    phases: int
    update_flops: float
    is_prioritized: bool
