"""The generators that reset(seed=...) leaves unseeded: those of random, NumPy and torch, and those of spaces."""

import contextlib
import random
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from triga.workers.envs.wrapper_stack.layers import Env, wrappers_of


def seed_all(seed: int, process: int = 0, copy: int = 0) -> None:
    """Each of a run's processes, and each copy of the environment in it, gets a sequence of its own."""
    stream = process + (copy << 16)
    random.seed(seed + (stream << 32))
    np.random.seed([seed, stream] if stream else seed)
    if torch := _loaded_torch():
        # From the same seed, torch would draw the same bits as NumPy.
        torch_seed = int(np.random.SeedSequence([seed, stream]).generate_state(1)[0])
        torch.default_generator.manual_seed(torch_seed)
        if torch.cuda.is_initialized():
            torch.cuda.manual_seed_all(torch_seed)


@contextlib.contextmanager
def preserve_state() -> Iterator[None]:
    """Whatever is drawn or seeded inside, the generators go on afterwards as if it had not been."""
    with contextlib.ExitStack() as restore:
        restore.callback(random.setstate, random.getstate())
        restore.callback(np.random.set_state, np.random.get_state(legacy=False))
        if torch := _loaded_torch():
            restore.callback(torch.set_rng_state, torch.get_rng_state())
            if torch.cuda.is_initialized():
                restore.callback(torch.cuda.set_rng_state_all, torch.cuda.get_rng_state_all())
        yield


def seed_spaces(env: Env, seed: int) -> None:
    """For an environment that calls sample() on a space, as one with a random opponent does."""
    for number, space in enumerate(_spaces_of(env), start=1):
        space.seed(int(np.random.SeedSequence([seed, number]).generate_state(1)[0]))


@contextlib.contextmanager
def preserve_space_state(env: Env) -> Iterator[None]:
    """Like `preserved`. A space that is a class attribute is shared with the instances that train."""
    states = [(space, space.np_random.bit_generator.state) for space in _spaces_of(env)]
    try:
        yield
    finally:
        for space, state in states:
            space.np_random.bit_generator.state = state


def _spaces_of(env: Env) -> list[spaces.Space[Any]]:
    """Each space that the environment or a wrapper has as an attribute, with Dicts and Tuples taken apart."""
    found: dict[int, spaces.Space[Any]] = {}
    for layer in (env.unwrapped, *reversed(wrappers_of(env))):
        usual = [getattr(layer, name, None) for name in ("observation_space", "action_space")]
        for value in (*usual, *vars(layer).values(), *vars(type(layer)).values()):
            found.update({id(space): space for space in _simple_spaces(value)})
    return list(found.values())


def _simple_spaces(value: Any) -> Iterator[spaces.Space[Any]]:
    if isinstance(value, spaces.Dict | spaces.Tuple):
        for part in value.values() if isinstance(value, spaces.Dict) else value:
            yield from _simple_spaces(part)
    elif isinstance(value, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        yield value


def _loaded_torch() -> Any:
    if not sys.modules.get("torch"):
        return None
    import torch  # this waits if another thread is still importing it

    return torch
