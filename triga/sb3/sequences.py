"""Moves LSTM states and minibatches of sequences between sb3-contrib's forms and a kernel's.

sb3-contrib has four tensors [layer][sample][unit]: the hidden and the cell states of the actor, and then the critic's.
A kernel has a row [LSTM][layer][hidden, cell][unit] for each sample, without the critic's if that has no LSTM.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from sb3_contrib.common.recurrent.buffers import RecurrentDictRolloutBuffer, RecurrentRolloutBuffer
from sb3_contrib.common.recurrent.type_aliases import RNNStates
from torch import Tensor
from torch.utils._pytree import tree_map

from triga.kernels.interfaces import Floats
from triga.sb3 import shortcuts
from triga.sb3.batches import copy_rollout_samples, require_size
from triga.sb3.policy_kernel import PolicyKernel

_PLAIN_BUFFER_TESTS = [
    shortcuts.unchanged(cls, f"{cls.__name__}.get", f"{cls.__name__}._get_samples")
    for cls in (RecurrentRolloutBuffer, RecurrentDictRolloutBuffer)
]


def state_rows(states: Sequence[Tensor], episode_starts: NDArray[Any], size: int) -> Floats:
    """Returns the kernel's rows for the four tensors. Those that start an episode are zero."""
    return _join_states(np.array([state.numpy(force=True) for state in states]).swapaxes(1, 2), episode_starts, size)


def lstm_states_of(rows: Floats, layers: int, width: int) -> RNNStates:
    """Returns a copy. A critic without an LSTM gets the actor's states, as in sb3-contrib."""
    lstms = rows.reshape(len(rows), -1, layers, 2, width).transpose(1, 3, 2, 0, 4).copy()
    pairs = [(torch.from_numpy(lstms[index, 0]), torch.from_numpy(lstms[index, 1])) for index in range(len(lstms))]
    return RNNStates(pairs[0], pairs[-1])


def fill_sequence_minibatches(kernel: PolicyKernel, buffer: Any, batch_size: int | None) -> Iterator[int]:
    """Puts each of an epoch's minibatches into the kernel's batch in turn, without padding, and yields its size."""
    if any(is_plain(buffer) for is_plain in _PLAIN_BUFFER_TESTS):
        for indices, env_changes in _choose_minibatches(buffer, batch_size):
            yield _gather_sequences(kernel, buffer, indices, env_changes)
        return
    minibatches = list(buffer.get(batch_size))
    for samples in minibatches:
        require_size(kernel, int(samples.mask.count_nonzero()))
    for samples in minibatches:
        yield _copy_padded_sequences(kernel, samples)


def _choose_minibatches(buffer: Any, batch_size: int | None) -> list[tuple[Any, Any]]:
    """Runs the buffer's own `get`, but takes the arguments from which it would make padded tensors."""
    buffer._get_samples = lambda *arguments: arguments
    try:
        return list(buffer.get(batch_size))
    finally:
        del buffer._get_samples


def _gather_sequences(kernel: PolicyKernel, buffer: Any, indices: NDArray[Any], env_changes: NDArray[Any]) -> int:
    count, batch = len(indices), kernel.agent.batch
    require_size(kernel, count)
    if isinstance(buffer.observations, dict):
        observations = {key: values.take(indices, 0) for key, values in buffer.observations.items()}
    else:
        observations = buffer.observations.take(indices, 0)
    kernel.observation_layout.write(observations, batch.observations[:count])
    batch.actions[:count] = buffer.actions.take(indices, 0)
    batch.advantages[:count] = buffer.advantages.take(indices)
    batch.returns[:count] = buffer.returns.take(indices)
    batch.values[:count] = buffer.values.take(indices)
    batch.log_probabilities[:count] = buffer.log_probs.take(indices)

    episode_starts = buffer.episode_starts.take(indices)
    starts = np.logical_or(episode_starts, env_changes.take(indices))
    starts[0] = True
    batch.starts[:count] = starts
    (firsts,) = starts.nonzero()
    states = np.array([stored.take(indices[firsts], 0) for stored in shortcuts.stored_lstm_states(buffer)])
    batch.states[firsts] = _join_states(states, episode_starts[firsts], kernel.config.state_size)
    return count


def _copy_padded_sequences(kernel: PolicyKernel, samples: Any) -> int:
    """A buffer of the user's own may also begin an episode within a sequence."""
    batch, is_sample = kernel.agent.batch, samples.mask != 0
    states = [*samples.lstm_states.pi, *samples.lstm_states.vf]
    padded_length = len(is_sample) // states[0].shape[1]
    places = is_sample.nonzero().ravel()
    samples = tree_map(lambda tensor: tensor[places], samples._replace(lstm_states=()))
    count, episode_starts = copy_rollout_samples(kernel, samples), samples.episode_starts.numpy()
    batch.starts[:count] = np.logical_or(episode_starts, places.numpy() % padded_length == 0)
    own_states = [state[:, places // padded_length] for state in states]
    batch.states[:count] = state_rows(own_states, episode_starts, kernel.config.state_size)
    return count


def _join_states(states: Floats, episode_starts: NDArray[Any], size: int) -> Floats:
    """`states` is a new array [4][sample][layer][unit]."""
    rows = states.reshape(2, 2, *states.shape[1:]).transpose(2, 0, 3, 1, 4).reshape(len(episode_starts), -1)
    rows[episode_starts != 0] = 0
    return rows[:, :size]
