"""Converts Gymnasium's spaces to and from JSON, so that a saved policy needs no environment."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from triga.core.spaces import stored_bound


def to_json(space: spaces.Space[Any]) -> dict[str, Any]:
    if isinstance(space, spaces.Dict):
        return {"kind": "Dict", "parts": [[_stored_key(key), to_json(part)] for key, part in space.items()]}
    if isinstance(space, spaces.Tuple):
        return {"kind": "Tuple", "parts": [to_json(part) for part in space]}
    common = {"shape": list(space.shape or ()), "dtype": str(space.dtype)}
    if isinstance(space, spaces.Box):
        return {"kind": "Box", "low": stored_bound(space.low), "high": stored_bound(space.high), **common}
    if isinstance(space, spaces.Discrete):
        return {"kind": "Discrete", "n": int(space.n), "start": int(space.start), **common}
    if isinstance(space, spaces.MultiDiscrete):
        return {"kind": "MultiDiscrete", "n": space.nvec.tolist(), "start": space.start.tolist(), **common}
    return {"kind": "MultiBinary", **common}


def from_json(document: dict[str, Any]) -> spaces.Space[Any]:
    match document["kind"]:
        case "Dict":  # Given as pairs, the parts keep their order. Gymnasium would sort a mapping.
            return spaces.Dict([(key, from_json(part)) for key, part in document["parts"]])
        case "Tuple":
            return spaces.Tuple([from_json(part) for part in document["parts"]])
        case "Box":
            shape, dtype = tuple(document["shape"]), np.dtype(document["dtype"])
            low, high = (np.array(document[side], object).astype(dtype) for side in ("low", "high"))
            return spaces.Box(np.full(shape, low), np.full(shape, high), shape, dtype.type)
        case "Discrete":
            return spaces.Discrete(document["n"], start=document["start"])
        case "MultiDiscrete":
            return spaces.MultiDiscrete(document["n"], document["dtype"], start=document["start"])
    return spaces.MultiBinary(document["shape"])


def with_stored_keys(value: Any) -> Any:
    """Convert an observation's keys to those of a space from `from_json`, where a key such as an Enum is text."""
    if isinstance(value, Mapping):
        return {_stored_key(key): with_stored_keys(part) for key, part in value.items()}
    if isinstance(value, tuple):
        return tuple(with_stored_keys(part) for part in value)
    return value


def _stored_key(key: Any) -> Any:
    if isinstance(key, np.generic):
        return key.item()
    return key if isinstance(key, str | int) else str(key)
