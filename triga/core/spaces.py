"""An environment's spaces as plain data, which the server can hold without Gymnasium."""

import re
from typing import Any, Literal

from pydantic import BaseModel, Field

ActionKind = Literal["Discrete", "MultiDiscrete", "MultiBinary", "Box", "Dict", "Tuple"]
SpaceDescription = dict[str, Any]  # as workers/envs/encoding/space_json.py writes it
KeyPath = tuple[str, ...]  # the keys, as text, that lead to a part of nested Dicts
MaskSource = Literal["action_masks()", "info['action_mask']", "observation['action_mask']"]

MAX_DICT_PARTS = 1024


class Preprocessing(BaseModel, frozen=True):
    """What Triga does to an environment's values, beyond what the spec says. It stays the same for a whole run."""

    # The limits after scaling. Each is set where the normaliser replaces one of Gymnasium's Normalize wrappers.
    observation_clip: float | None = None
    reward_clip: float | None = None
    offsets: dict[int, float] = {}  # what is subtracted from a flattened feature before it is rounded to float32


class ImagePart(BaseModel, frozen=True):
    """An image in a Dict or Tuple."""

    start: int = Field(ge=0)  # its first column in a flattened observation
    shape: tuple[int, int, int]  # planes, height and width


class DictPart(BaseModel, frozen=True):
    """A part of a Dict observation that is no Dict itself."""

    path: KeyPath
    start: int = Field(ge=0)  # its first column in a flattened observation
    size: int = Field(ge=0)

    @property
    def names(self) -> list[str]:
        """The names of the Dicts that hold it, and then its own. A dot joins the keys of nested Dicts."""
        return [".".join(self.path[:length]) for length in range(1, len(self.path) + 1)]


class Spaces(BaseModel, frozen=True, populate_by_name=True, serialize_by_alias=True):
    """Checkpoints and policies store these. An alias is the key under which a field is stored."""

    observations: str = Field(max_length=500)  # as Gymnasium prints the space
    features: int | None  # the size of a flattened observation, or None if it cannot be flattened
    pixels: bool = False  # whether any part of an observation is an image
    image_shape: tuple[int, int, int] | None = Field(None, alias="picture")  # planes, height and width, for one image
    image_parts: tuple[ImagePart, ...] = ()
    dict_parts: tuple[DictPart, ...] = ()  # none if there are over MAX_DICT_PARTS
    stack: int = Field(1, ge=1)  # the frames in an observation, of which only the last is new
    actions: str = Field(max_length=500)
    action_kind: ActionKind | None
    choices: tuple[int, ...] = ()  # the number of options of each discrete action
    dimensions: int = 0  # the size of a Box action, or of all the Box parts of a Dict or Tuple
    bounded: bool = True
    masks: MaskSource | None = None
    preprocessing: Preprocessing | None = None  # None for weights from 0.1.0, whose Normalize wrappers keep running

    @property
    def offsets(self) -> dict[int, float]:
        return self.preprocessing.offsets if self.preprocessing else {}


def subspaces(space: SpaceDescription) -> list[tuple[Any, SpaceDescription]]:
    """The parts of a Dict or Tuple, each with its key or index. Any other space has none."""
    return list(space["parts"] if space["kind"] == "Dict" else enumerate(space.get("parts", ())))


def named_leaves(space: SpaceDescription, name: str) -> list[tuple[str, SpaceDescription]]:
    """Returns the spaces that have no parts. Each is called `name`, followed by the keys that lead to it."""
    if "parts" not in space:
        return [(name, space)]
    return [leaf for key, part in subspaces(space) for leaf in named_leaves(part, f"{name}.{key}")]


def id_with_velocities(env_id: str) -> str | None:
    """Returns CartPole-v1 for RL Zoo's CartPoleNoVel-v1, and so on. Any other id gives None."""
    match = re.fullmatch(r"(CartPole|Pendulum|(?:MountainCar|LunarLander)(?:Continuous)?)NoVel(-v\d+)", env_id)
    return match[1] + match[2] if match else None


def is_atari_id(env: str) -> bool:
    return env.startswith("ALE/") or "NoFrameskip" in env


def planes_first(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Returns the order of an image's axes that ends with height and width.

    The last axis is taken for the channels only if it is shorter than the two before it.
    """
    axes = tuple(range(len(shape)))
    if len(shape) > 2 and shape[-1] < min(shape[-3:-1]):
        return *axes[:-3], axes[-1], *axes[-3:-1]
    return axes


def stored_bound(values: Any) -> Any:
    """A Box's bound is stored as one value if all of its values are the same. JSON has no infinity, so that is text."""
    plain = values.astype(object)
    for text in ("inf", "-inf"):
        plain[values == float(text)] = text
    return plain.flat[0] if values.size and (values == values.flat[0]).all() else plain.tolist()
