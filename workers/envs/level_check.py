"""Tries a curriculum's levels at a launch, so that a run does not fail hours later at one of them."""

import contextlib
import copy
import time
from collections.abc import Iterator

import numpy as np

from triga.core.errors import BadInput, shorten
from triga.workers.envs.adapter import EnvAdapter
from triga.workers.envs.errors import EnvError

_RESET_SECONDS = 10.0  # After this long, a slow environment is reset only at its last level.


def check_levels(env: EnvAdapter) -> None:
    """Raises BadInput. It leaves the instance at the last level, from which there may be no way back."""
    setter = env.level_setter
    if not setter:
        return
    curriculum, deadline = setter.curriculum, time.monotonic() + _RESET_SECONDS
    for level in range(len(curriculum.values)):
        with _blaming_values(""):
            env.set_level(level, at_once=True)
        if time.monotonic() > deadline and level < curriculum.last_level:
            continue
        given = copy.deepcopy(setter.read()) if curriculum.attribute else None
        with _blaming_values(f"With {curriculum.describe(level)}: "):
            env.reset(seed=0)
        if curriculum.attribute and not _is_same(given, setter.read()):
            cause = f"reset changed {curriculum.name} from {shorten(given)} to {shorten(setter.read())}"
            raise BadInput.at("curriculum.attribute", f"{cause}, so the levels would have no effect.")


@contextlib.contextmanager
def _blaming_values(prefix: str) -> Iterator[None]:
    try:
        yield
    except EnvError as error:
        raise BadInput.at("curriculum.values", f"{prefix}{error}") from error


def _is_same(before: object, after: object) -> bool:
    try:
        np.testing.assert_equal(before, after)
    except (AssertionError, ValueError):
        return False
    return True
