"""Converts between Gymnasium's spaces as Stable-Baselines3 pickles them, and the documents that a policy stores."""

import math
from typing import Any, NamedTuple

import numpy as np

from triga.core.errors import BadInput, shorten
from triga.core.spaces import ImagePart, Spaces, planes_first, stored_bound
from triga.interop.sb3.records import Name, Record, Unreadable

SpaceDocument = dict[str, Any]  # as workers/envs/encoding/space_json.py writes it
MAX_SIZE = 2**24  # of a flattened space
_UNBOUNDED = 1e30
_MODULES = {
    "Box": "box",
    "Discrete": "discrete",
    "MultiDiscrete": "multi_discrete",
    "MultiBinary": "multi_binary",
    "Dict": "dict",
}


class Leaf(NamedTuple):
    """A part of a Dict, or the whole of any other space."""

    key: str | None
    space: SpaceDocument
    columns: slice  # its place in a flattened observation


def leaves(space: SpaceDocument) -> list[Leaf]:
    found, first = [], 0
    for key, part in space["parts"] if space["kind"] == "Dict" else [(None, space)]:
        found.append(Leaf(key, part, slice(first, first + flat_size(part))))
        first += flat_size(part)
    return found


def flat_size(space: SpaceDocument) -> int:
    if space["kind"] == "Dict":
        return sum(flat_size(part) for _, part in space["parts"])
    return sum(np.ravel(space["n"]).tolist()) if "n" in space else math.prod(space["shape"])


def is_nested(space: SpaceDocument) -> bool:
    """Whether it is or holds a space that Stable-Baselines3 does not take: a Tuple, or a Dict inside a Dict."""
    return space["kind"] == "Tuple" or any("parts" in part for _, part in space.get("parts", ()))


def is_image(space: SpaceDocument) -> bool:
    """Both libraries divide such an observation by 255."""
    return _holds_bytes(space) and len(space["shape"]) == 3


def is_channels_last(space: SpaceDocument) -> bool:
    """Whether Stable-Baselines3 puts this observation through VecTransposeImage."""
    return is_image(space) and int(np.argmin(space["shape"])) != 0


def channels_first(space: SpaceDocument) -> SpaceDocument:
    height, width, channels = space["shape"]
    return space | {"shape": [channels, height, width]}


def image_shape(space: SpaceDocument) -> tuple[int, int, int] | None:
    """Returns the planes, height and width that Triga's convolutional networks would take."""
    if not (_holds_bytes(space) and 2 <= len(space["shape"]) <= 4):
        return None
    *planes, height, width = (space["shape"][axis] for axis in planes_first(tuple(space["shape"])))
    return math.prod(planes), height, width


def image_parts(space: SpaceDocument) -> tuple[ImagePart, ...]:
    """Returns the parts of a Dict that Triga takes for images."""
    shapes = {leaf.columns.start: image_shape(leaf.space) for leaf in leaves(space) if leaf.key is not None}
    return tuple(ImagePart(start=start, shape=shape) for start, shape in shapes.items() if shape)


def _holds_bytes(space: SpaceDocument) -> bool:
    return (space["kind"], space.get("dtype"), space.get("low"), space.get("high")) == ("Box", "uint8", 0, 255)


def bounds(box: SpaceDocument) -> tuple[Any, Any]:
    low, high = (np.broadcast_to(np.array(box[side], object).astype(float), box["shape"]) for side in ("low", "high"))
    return low, high


def has_start(space: SpaceDocument) -> bool:
    return bool(np.any(space.get("start", 0)))


def from_zero(space: SpaceDocument) -> SpaceDocument:
    return space | {"start": np.zeros_like(space["start"]).tolist()} if "start" in space else space


def text_of(space: SpaceDocument) -> str:
    """Describes a space in one line, much as Gymnasium prints it."""
    if space["kind"] == "Dict":
        inside = ", ".join(f"{key!r}: {text_of(part)}" for key, part in space["parts"])
    elif space["kind"] == "Tuple":
        inside = ", ".join(text_of(part) for part in space["parts"])
    elif space["kind"] == "Box":
        low, high = (_text_of_bound(space[side]) for side in ("low", "high"))
        inside = f"{low}, {high}, {tuple(space['shape'])}, {space['dtype']}"
    elif has_start(space):
        inside = f"{shorten(space['n'])}, start={shorten(space['start'])}"
    else:
        inside = shorten(space.get("n", space["shape"]))
    return f"{space['kind']}({inside[:200]})"


def _text_of_bound(bound: Any) -> str:
    values = np.array(bound, object).ravel()
    shown = ", ".join(f"{float(value):.4g}" for value in values[:4])
    return shown if len(values) == 1 else f"[{shown}{', ...' if len(values) > 4 else ''}]"


def describe(observations: SpaceDocument, actions: SpaceDocument) -> Spaces:
    """Returns what an environment with these spaces would report of them."""
    if actions["kind"] == "Box":
        is_bounded = bool(np.abs(bounds(actions)).max() < _UNBOUNDED)
        about_actions: dict[str, Any] = {"dimensions": flat_size(actions), "bounded": is_bounded}
    else:
        about_actions = {"choices": np.ravel(actions["n"]).tolist() if "n" in actions else [2] * flat_size(actions)}
    return Spaces(
        observations=text_of(observations),
        features=flat_size(observations),
        pixels=any(is_image(leaf.space) for leaf in leaves(observations)),
        image_shape=image_shape(observations),
        image_parts=image_parts(observations),
        actions=text_of(actions),
        action_kind=actions["kind"],
        **about_actions,
    )


def read_space(record: Any, field: str, may_be_dict: bool = False) -> SpaceDocument:
    """Takes a space of Gymnasium or of the older Gym."""
    if not (isinstance(record, Record) and isinstance(record.state, dict)):
        cause = record.reason if isinstance(record, Unreadable) else "The file holds no space under this name."
        raise BadInput.at(field, cause)
    kind = record.type.qualname
    is_known = kind in _MODULES and record.type.module.startswith(("gymnasium.spaces", "gym.spaces"))
    if not is_known or (kind == "Dict" and not may_be_dict):
        raise BadInput.at(field, f"Triga has no equivalent of {shorten(str(record.type))} here.")
    try:
        space = _read_dict(record.state, field) if kind == "Dict" else _read_leaf(kind, record.state)
        if not 0 < flat_size(space) <= MAX_SIZE:
            raise BadInput.at(field, f"A space must have from 1 to {MAX_SIZE:,} values.")
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError):
        raise BadInput.at(field, f"This {kind} is not as Gymnasium saves one.") from None
    return space


def _read_dict(state: dict[str, Any], field: str) -> SpaceDocument:
    if not all(isinstance(key, str) for key in state["spaces"]):
        raise TypeError
    parts = [[key, read_space(part, f"{field}[{shorten(key)}]")] for key, part in state["spaces"].items()]
    return {"kind": "Dict", "parts": parts}


def _read_leaf(kind: str, state: dict[str, Any]) -> SpaceDocument:
    dtype = np.dtype(state["dtype"])
    if dtype.kind not in "biuf":
        raise TypeError
    common = {"kind": kind, "dtype": str(dtype)}
    if kind == "Box":
        low, high = state["low"], state["high"]
        if low.shape != high.shape or not (low <= high).all():
            raise ValueError
        return common | {"shape": list(low.shape), "low": stored_bound(low), "high": stored_bound(high)}
    counts = np.asarray(state["nvec" if kind == "MultiDiscrete" else "n"]).astype(np.int64, casting="same_kind")
    if (counts < 1).any() or counts.ndim > (kind != "Discrete"):
        raise ValueError
    if kind == "MultiBinary":
        return common | {"shape": counts.ravel().tolist()}
    start = np.broadcast_to(state.get("start", 0), counts.shape).astype(np.int64, casting="same_kind")
    return common | {"shape": list(counts.shape), "n": counts.tolist(), "start": start.tolist()}


def write_space(space: SpaceDocument) -> Record:
    kind = space["kind"]
    state: dict[str, Any] = {"_np_random": None}
    if kind == "Dict":
        state |= {"_shape": None, "dtype": None, "spaces": {key: write_space(part) for key, part in space["parts"]}}
    else:
        dtype, shape = np.dtype(space["dtype"]), tuple(space["shape"])
        state |= {"_shape": shape, "dtype": dtype}
        if kind == "Box":
            low, high = (np.full(shape, np.array(space[side], object).astype(dtype)) for side in ("low", "high"))
            state |= {"low": low, "high": high, "bounded_below": low > -np.inf, "bounded_above": high < np.inf}
        elif kind == "MultiBinary":
            state["n"] = shape[0] if len(shape) == 1 else shape
        else:
            state["n" if kind == "Discrete" else "nvec"] = np.array(space["n"], dtype)[()]
            state["start"] = np.array(space["start"], dtype)[()]
    return Record(Name(f"gymnasium.spaces.{_MODULES[kind]}", kind), state=state, new=True)
