"""Seeds the generators that reset(seed=...) leaves alone: those of random, NumPy and torch, and those of spaces."""

import contextlib
import random
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from triga.kernels.torch_lock import TORCH_LOCK
from triga.workers.envs.wrapper_stack.inspection import Env, wrappers_of


def seed_all(seed: int, role_number: int = 0, copy_index: int = 0) -> None:
    """Each of a run's actors, and each copy of the environment in it, gets a sequence of its own."""
    stream = role_number + (copy_index << 16)
    random.seed(seed + (stream << 32))
    np.random.seed([seed, stream] if stream else seed)
    if torch := _torch_if_loaded():
        torch_seed = _derive_seed(seed, stream)  # From the same seed, torch would draw the same bits as NumPy.
        with TORCH_LOCK:
            torch.default_generator.manual_seed(torch_seed)
        if torch.cuda.is_initialized():
            torch.cuda.manual_seed_all(torch_seed)


@contextlib.contextmanager
def preserve_state() -> Iterator[None]:
    """Restore the global generators on exit, whatever is drawn or seeded inside."""
    with contextlib.ExitStack() as restore:
        restore.callback(random.setstate, random.getstate())
        restore.callback(np.random.set_state, np.random.get_state(legacy=False))
        if torch := _torch_if_loaded():
            restore.callback(_set_torch_state, torch, torch.get_rng_state())
            if torch.cuda.is_initialized():
                restore.callback(torch.cuda.set_rng_state_all, torch.cuda.get_rng_state_all())
        yield


def seed_spaces(env: Env, seed: int) -> None:
    """An environment may call sample() on a space, as one with a random opponent does."""
    for number, space in enumerate(_spaces_of(env), start=1):
        space.seed(_derive_seed(seed, number))


@contextlib.contextmanager
def preserve_space_state(env: Env) -> Iterator[None]:
    """Restore the spaces' generators on exit, since a class attribute is shared with the instances that train."""
    states = [(space, space.np_random.bit_generator.state) for space in _spaces_of(env)]
    try:
        yield
    finally:
        for space, state in states:
            space.np_random.bit_generator.state = state


def _derive_seed(seed: int, stream: int) -> int:
    return int(np.random.SeedSequence([seed, stream]).generate_state(1)[0])


def _spaces_of(env: Env) -> list[spaces.Space[Any]]:
    """Each space that the environment or a wrapper has as an attribute, with Dicts and Tuples taken apart."""
    found: dict[int, spaces.Space[Any]] = {}
    for layer in (env.unwrapped, *reversed(wrappers_of(env))):
        standard = [getattr(layer, name, None) for name in ("observation_space", "action_space")]
        for value in (*standard, *vars(layer).values(), *vars(type(layer)).values()):
            found.update({id(space): space for space in _simple_spaces(value)})
    return list(found.values())


def _simple_spaces(value: Any) -> Iterator[spaces.Space[Any]]:
    if isinstance(value, spaces.Dict | spaces.Tuple):
        parts = value.values() if isinstance(value, spaces.Dict) else value
        for part in parts:
            yield from _simple_spaces(part)
    elif isinstance(value, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        yield value


def _set_torch_state(torch: Any, state: Any) -> None:
    with TORCH_LOCK:
        torch.set_rng_state(state)


def _torch_if_loaded() -> Any:
    if not sys.modules.get("torch"):
        return None
    import torch  # This waits if another thread is still importing it.

    return torch
