"""Finds settings that no trial has had. All trials have the same seeds, so a repeat would give the same runs again."""

import math
from collections.abc import Collection, Iterable, Iterator

import numpy as np

from triga.webapp.studies import spec_paths
from triga.webapp.studies.spec_paths import Axis, Draw, Range, Space

Key = tuple[tuple[str, float], ...]
_TRIES = 20  # of each kind of random candidate


def key_of(draw: Draw) -> Key:
    return tuple(sorted(draw.items()))


def count_combinations(space: Space) -> int | None:
    """Returns None if a range of real numbers makes them endless."""
    if any(isinstance(axis, Range) and not axis.whole for axis in space.values()):
        return None
    return math.prod(len(_values(axis)) for axis in space.values())


def at_random(space: Space, suggested: Draw, tried: Collection[Key], random: np.random.Generator) -> Draw:
    """Returns the suggestion if it is untried, and otherwise a random untried draw.

    Only a space with no untried draw left gives a repeat.
    """
    if key_of(suggested) not in tried:
        return suggested
    return _first_untried(_anywhere(space, len(tried), random), tried) or suggested


def near(space: Space, suggested: Draw, tried: Collection[Key], random: np.random.Generator) -> Draw:
    """Like `at_random`, but prefers a draw that differs from the suggestion in one setting."""
    if key_of(suggested) not in tried:
        return suggested
    paths = [str(path) for path in random.choice(sorted(space), _TRIES)]
    neighbours = (suggested | {path: _random_value(space[path], random)} for path in paths)
    return _first_untried(neighbours, tried) or at_random(space, suggested, tried, random)


def perturbed(space: Space, parent: Draw, tried: Collection[Key], random: np.random.Generator) -> Draw:
    """Perturbs a parent's settings for population-based training, until they are untried."""
    changed = (spec_paths.perturbed(space, parent, random) for _ in range(_TRIES))
    return _first_untried(changed, tried) or near(space, parent, tried, random)


def _first_untried(candidates: Iterable[Draw], tried: Collection[Key]) -> Draw | None:
    return next((draw for draw in candidates if key_of(draw) not in tried), None)


def _anywhere(space: Space, tried: int, random: np.random.Generator) -> Iterator[Draw]:
    """Yields random draws, and then draws of which one is certain to be untried if any is."""
    for _ in range(_TRIES):
        yield {path: _random_value(axis, random) for path, axis in space.items()}
    combinations = count_combinations(space)
    if combinations is None:  # a narrow range has few values that are short enough to type
        yield {path: _random_value(axis, random, rounded=False) for path, axis in space.items()}
        return
    first = int(random.integers(min(combinations, 2**62)))
    for number in range(first, first + tried + 1):
        yield _combination(space, number)


def _combination(space: Space, number: int) -> Draw:
    draw: Draw = {}
    for path, axis in space.items():
        number, place = divmod(number, len(_values(axis)))
        draw[path] = _values(axis)[place]
    return draw


def _values(axis: Axis) -> range:
    """Those of a list or a range of whole numbers, as a draw holds them."""
    return range(len(axis)) if isinstance(axis, list) else range(int(axis.low), int(axis.high) + 1)


def _random_value(axis: Axis, random: np.random.Generator, rounded: bool = True) -> float:
    if isinstance(axis, list):
        return int(random.integers(len(axis)))
    margin = 0.5 if axis.whole else 0  # so that rounding reaches the ends as often as their neighbours
    low, high = axis.low - margin, axis.high + margin
    value = math.exp(random.uniform(math.log(low), math.log(high))) if axis.log else random.uniform(low, high)
    return axis.tidy(value) if rounded or axis.whole else min(axis.high, max(axis.low, value))
