"""Separates the parts of a Dict observation that only the critics see from those that the actor takes."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from triga.core.errors import shorten
from triga.core.spaces import MAX_DICT_PARTS, DictPart, KeyPath
from triga.workers.envs.encoding import observations, space_json
from triga.workers.envs.errors import InvalidEnvValue


def describe(space: spaces.Space[Any]) -> dict[str, Any]:
    """The field of Spaces that lists the parts which `critic_only_keys` can name."""
    leaves = list(_leaves(space))
    if (
        not (isinstance(space, spaces.Dict) and observations.describe(space)["features"])
        or len(leaves) > MAX_DICT_PARTS
    ):
        return {}
    parts, start = [], 0
    for path, leaf in leaves:
        parts.append(DictPart(path=path, start=start, size=spaces.flatdim(leaf)))
        start += parts[-1].size
    return {"dict_parts": parts}


def _leaves(space: spaces.Space[Any], path: KeyPath = ()) -> Iterator[tuple[KeyPath, spaces.Space[Any]]]:
    if not isinstance(space, spaces.Dict):
        yield path, space
        return
    for key, part in space.items():
        yield from _leaves(part, (*path, str(key)))


class ActorView:
    """What the actor takes of a space. `paths` lead to the parts that only the critics see."""

    def __init__(self, space: Any, paths: Collection[KeyPath]) -> None:
        self._placeholders: dict[Any, Any] = {}
        self._views: dict[Any, ActorView] = {}  # of the nested Dicts that the actor sees only in part
        seen = []
        for key, part in space.items() if paths else ():
            inner = {path[1:] for path in paths if path[0] == str(key)}
            if not inner:
                seen.append((key, part))
            elif inner == {path for path, _ in _leaves(part)}:
                self._placeholders[key] = _placeholder(part)
            else:
                self._views[key] = ActorView(part, inner)
                seen.append((key, self._views[key].space))
        self.space: Any = spaces.Dict(seen) if paths else space
        self._is_whole = not paths

    def hides(self, key: Any) -> bool:
        return key in self._placeholders or key in self._views

    def select(self, value: Any) -> Any:
        """Removes the critics' parts from an observation, or from a batch in either of its forms."""
        if self._is_whole or not isinstance(value, Mapping | list):
            return value
        if isinstance(value, list):
            return [self.select(space_json.with_stored_keys(item)) for item in value]
        seen = {key: part for key, part in value.items() if key not in self._placeholders}
        return seen | {key: view.select(seen[key]) for key, view in self._views.items() if key in seen}

    def complete(self, value: Any) -> Any:
        """Gives a selected observation constant values for the critics' parts, so that it can be encoded."""
        if self._is_whole:
            return value
        if not (isinstance(value, Mapping) and value.keys() == self.space.keys()):
            raise InvalidEnvValue(
                f"returned an observation without exactly the actor's parts, {list(self.space)}: {shorten(value)}."
            )
        return {**value, **self._placeholders, **{key: view.complete(value[key]) for key, view in self._views.items()}}


def _placeholder(space: spaces.Space[Any]) -> Any:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = {key: _placeholder(part) for key, part in observations.subspaces(space)}
        return parts if isinstance(space, spaces.Dict) else tuple(parts.values())
    return np.zeros(space.shape or (), space.dtype) + getattr(space, "start", False)
