"""A trained recurrent actor, and the forms of its state."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from triga.core.errors import shorten
from triga.kernels import acting, networks
from triga.kernels.config import ACTOR_RNN, AgentConfig
from triga.kernels.interfaces import Floats, StateDict
from triga.kernels.networks import CELL_SIZES, RnnShape
from triga.kernels.numpy_rnn import NumpyRnn
from triga.workers.policies.sampling import load_torch_agent

# As in sb3-contrib, `predict` has an array of [layer, environment, unit] for each part of the state.
RecurrentState = tuple[Floats, ...]
USAGE = "Start with state = None, and call: action, state = policy.predict(observation, state=state)."


class RecurrentActor:
    """Its states are the actor's alone, a row for each sample. Only a user's feature extractor needs torch."""

    def __init__(self, config: AgentConfig, weights: StateDict) -> None:
        self.shape = config.rnns[ACTOR_RNN]
        self._rnn = NumpyRnn(self.shape, networks.under_prefix(f"{networks.ONLINE}.{ACTOR_RNN}", weights))
        self._actor = acting.NumpyActor(config, weights)
        self._inputs: Callable[[Floats], Floats] = self._actor.inputs
        if config.extractor:
            self._inputs = partial(extract_features, load_torch_agent(config, weights))

    def step(self, observations: Floats, states: Floats | None) -> tuple[Floats, Floats]:
        """Returns the actor's outputs and the next states. None is the state at the start of an episode."""
        if states is None:
            states = np.zeros((len(observations), self.shape.state_size), np.float32)
        hidden, next_states = self._rnn.step(self._inputs(observations), states)
        return self._actor.head(hidden), next_states


def extract_features(agent: Any, observations: Floats) -> Floats:
    """Returns what a torch agent's feature extractor gives to the actor's recurrent layers."""
    import torch

    with torch.no_grad():
        return np.asarray(agent.head_inputs(agent.tensor(observations)).actor.numpy())


def read_state(shape: RnnShape, state: Any, episode_start: Any, count: int) -> Floats:
    """Checks the arguments of `predict`. Returns a row for each observation, with zeros where an episode starts."""
    starts = _read_episode_start(episode_start, count)
    if state is None:
        if episode_start is not None and not starts.all():
            raise ValueError(f"state is None, but episode_start says that an episode is under way. {USAGE}")
        return np.zeros((count, shape.state_size), np.float32)
    expected = (CELL_SIZES[shape.cell].parts, shape.layers, count, shape.width)
    try:
        parts = np.array(state, np.float32)
    except (TypeError, ValueError):
        raise ValueError(f"state must be None or what predict returned, not {shorten(state)}.") from None
    if parts.shape != expected:
        raise ValueError(
            f"state has the shape {parts.shape}, but {count} observations need {expected}: a tuple with an array of "
            "(layers, observations, units) for each part. Pass None, or the state that predict returned."
        )
    parts[:, :, starts] = 0
    if not np.isfinite(parts).all():
        raise ValueError("state has a value that is not finite.")
    return parts.transpose(2, 1, 0, 3).reshape(count, shape.state_size)


def write_state(shape: RnnShape, rows: Floats) -> RecurrentState:
    parts = rows.reshape(len(rows), shape.layers, CELL_SIZES[shape.cell].parts, shape.width)
    return tuple(np.ascontiguousarray(parts.transpose(2, 1, 0, 3)))


def _read_episode_start(episode_start: Any, count: int) -> Any:
    try:
        flags = np.asarray(False if episode_start is None else episode_start)
        if flags.shape in ((), (count,)) and flags.dtype.kind in "biuf" and np.isin(flags, (0, 1)).all():
            return np.broadcast_to(flags != 0, count)
    except ValueError:  # The sequence is ragged.
        pass
    raise ValueError(
        f"episode_start must be True, False, or one such flag for each of the {count} observations, "
        f"not {shorten(episode_start)}."
    )
