"""An environment's spaces as plain data, which the server can hold without Gymnasium."""

from pydantic import BaseModel, Field


class Spaces(BaseModel, frozen=True):
    observations: str = Field(max_length=500)  # as Gymnasium prints it
    observation_size: int | None  # flattened; None where it is no vector
    pixels: bool = False
    actions: str = Field(max_length=500)
    action_count: int | None  # None unless Discrete
    action_start: int = 0
