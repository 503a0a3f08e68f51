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
