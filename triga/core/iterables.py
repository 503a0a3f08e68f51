"""Helpers for iterables that the standard library lacks."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import TypeVar

_Item = TypeVar("_Item")
_Key = TypeVar("_Key")


def group_by(items: Iterable[_Item], key: Callable[[_Item], _Key]) -> defaultdict[_Key, list[_Item]]:
    """Groups the items by their keys, in order. Unlike `itertools.groupby`, it does not need them sorted."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups
