"""The global random generators, which home-made environments often draw from: random's, NumPy's and torch's."""

import contextlib
import random
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np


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
def preserved() -> Iterator[None]:
    """Whatever is drawn or seeded inside, the generators go on afterwards as if it had not been."""
    with contextlib.ExitStack() as restore:
        restore.callback(random.setstate, random.getstate())
        restore.callback(np.random.set_state, np.random.get_state(legacy=False))
        if torch := _loaded_torch():
            restore.callback(torch.set_rng_state, torch.get_rng_state())
            if torch.cuda.is_initialized():
                restore.callback(torch.cuda.set_rng_state_all, torch.cuda.get_rng_state_all())
        yield


def _loaded_torch() -> Any:
    if not sys.modules.get("torch"):
        return None
    import torch  # this waits if another thread is still importing it

    return torch
