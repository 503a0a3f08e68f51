"""Finds params that no trial has had. All trials have the same seeds, so a repeat would give the same runs again."""

import math
from collections.abc import Collection, Iterable, Iterator

import numpy as np

from triga.webapp.studies.sweeps import search_space
from triga.webapp.studies.sweeps.search_space import Params, SearchAxis, SearchRange, SearchSpace

ParamsKey = tuple[tuple[str, float], ...]
_CANDIDATES = 20  # how many random candidates of each kind are tried


def params_key(params: Params) -> ParamsKey:
    return tuple(sorted(params.items()))


def count_combinations(space: SearchSpace) -> int | None:
    """Returns None if a range of real numbers makes them endless."""
    if any(isinstance(axis, SearchRange) and not axis.whole for axis in space.values()):
        return None
    return math.prod(len(_discrete_values(axis)) for axis in space.values())


def untried_anywhere(
    space: SearchSpace, suggested: Params, tried: Collection[ParamsKey], rng: np.random.Generator
) -> Params:
    """Returns the suggestion if it is untried, and otherwise random untried params, if the space has any left."""
    if params_key(suggested) not in tried:
        return suggested
    return _first_untried(_candidates(space, len(tried), rng), tried) or suggested


def untried_nearby(
    space: SearchSpace, suggested: Params, tried: Collection[ParamsKey], rng: np.random.Generator
) -> Params:
    """Like `untried_anywhere`, but prefers params that differ from the suggestion in one setting."""
    if params_key(suggested) not in tried:
        return suggested
    paths = [str(path) for path in rng.choice(sorted(space), _CANDIDATES)]
    neighbours = (suggested | {path: _random_value(space[path], rng)} for path in paths)
    return _first_untried(neighbours, tried) or untried_anywhere(space, suggested, tried, rng)


def untried_perturbation(
    space: SearchSpace, parent: Params, tried: Collection[ParamsKey], rng: np.random.Generator
) -> Params:
    """Perturbs a parent's params for population-based training, until they are untried."""
    perturbed = (search_space.perturb(space, parent, rng) for _ in range(_CANDIDATES))
    return _first_untried(perturbed, tried) or untried_nearby(space, parent, tried, rng)


def _first_untried(candidates: Iterable[Params], tried: Collection[ParamsKey]) -> Params | None:
    return next((params for params in candidates if params_key(params) not in tried), None)


def _candidates(space: SearchSpace, tried_count: int, rng: np.random.Generator) -> Iterator[Params]:
    """Yields random params, and then params of which one is certain to be untried if any is."""
    for _ in range(_CANDIDATES):
        yield {path: _random_value(axis, rng) for path, axis in space.items()}
    combinations = count_combinations(space)
    if combinations is None:  # A narrow range has few values that are short enough to type.
        yield {path: _random_value(axis, rng, rounded=False) for path, axis in space.items()}
        return
    first = int(rng.integers(min(combinations, 2**62)))
    for number in range(first, first + tried_count + 1):
        yield search_space.nth_combination({path: _discrete_values(axis) for path, axis in space.items()}, number)


def _discrete_values(axis: SearchAxis) -> range:
    """Returns the indices of a list, or the values of a range of whole numbers."""
    return range(len(axis)) if isinstance(axis, list) else range(int(axis.low), int(axis.high) + 1)


def _random_value(axis: SearchAxis, rng: np.random.Generator, rounded: bool = True) -> float:
    if isinstance(axis, list):
        return int(rng.integers(len(axis)))
    margin = 0.5 if axis.whole else 0  # so that rounding reaches the ends as often as their neighbours
    low, high = axis.low - margin, axis.high + margin
    value = math.exp(rng.uniform(math.log(low), math.log(high))) if axis.log else rng.uniform(low, high)
    return axis.snap(value) if rounded or axis.whole else axis.clip(value)
