"""Fills a kernel's batch from a model's replay buffer or rollout buffer."""

from collections.abc import Iterator
from operator import attrgetter, is_
from typing import Any

import numpy as np
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.vec_env import VecNormalize

from triga.kernels.compiler.errors import CompileError
from triga.kernels.opencl.external_loop import ReplayArrays
from triga.sb3.policy_kernel import PolicyKernel
from triga.sb3.shortcuts import unchanged

_is_plain_rollout = unchanged(RolloutBuffer, "RolloutBuffer.get", "RolloutBuffer._get_samples")
_replay_arrays = attrgetter(*ReplayArrays._fields)


def sample_replay(
    kernel: PolicyKernel, buffer: Any, is_plain: bool, gamma: float, normaliser: VecNormalize | None
) -> None:
    """Prepares the batch of the kernel's next update."""
    size = (buffer.buffer_size if buffer.full else buffer.pos) * buffer.n_envs if is_plain else 0
    if not size:
        _copy_replay_samples(kernel, buffer.sample(kernel.config.batch_size, env=normaliser), gamma)
        return
    agent, arrays = kernel.agent, _replay_arrays(buffer)
    if not (agent.replay and all(map(is_, arrays, agent.replay))):
        agent.set_replay(ReplayArrays(*arrays))
    if agent.can_sample_replay and normaliser is None:
        agent.sample_next_batch(size, gamma)
    else:
        _gather_transitions(kernel, buffer, sample_indices(size, kernel.config.batch_size), gamma, normaliser)


def sample_indices(size: int, count: int) -> Any:
    """Draws from NumPy's global generator, which a model's `seed` sets. `randint` would take three times as long."""
    return (np.random.random_sample(count) * size).astype(np.intp)


def fill_minibatches(kernel: PolicyKernel, buffer: Any, batch_size: int | None) -> Iterator[int]:
    """Puts each of an epoch's minibatches into the kernel's batch in turn, and yields its size."""
    if not (_is_plain_rollout(buffer) and buffer.generator_ready):  # The first call of `get` flattens the arrays.
        minibatches = list(buffer.get(batch_size))
        for samples in minibatches:
            require_size(kernel, len(samples.advantages))
        for samples in minibatches:
            yield copy_rollout_samples(kernel, samples)
        return
    batch, order = kernel.agent.batch, np.random.permutation(len(buffer.returns))
    stored = (buffer.observations, buffer.actions, buffer.advantages, buffer.returns, buffer.values, buffer.log_probs)
    fields = (batch.observations, batch.actions, batch.advantages, batch.returns, batch.values, batch.log_probabilities)
    for start in range(0, len(order), batch_size or len(order)):
        indices = order[start : start + (batch_size or len(order))]
        for field, values in zip(fields, stored, strict=True):
            rows = field[: len(indices)]
            rows[...] = values.take(indices, 0).reshape(rows.shape)
        yield len(indices)


def require_size(kernel: PolicyKernel, count: int) -> None:
    size = kernel.config.batch_size
    if count > size or (count < size and not kernel.config.partial_batches):
        raise CompileError(f"The buffer gave a batch of {count:,} samples, and the kernel takes {size:,}.")


def copy_rollout_samples(kernel: PolicyKernel, samples: Any) -> int:
    count, batch = len(samples.advantages), kernel.agent.batch
    kernel.observation_layout.write(samples.observations, batch.observations[:count])
    if kernel.config.masked:
        batch.observations[:count, kernel.config.features :] = samples.action_masks.numpy()
    batch.actions[:count] = samples.actions.numpy()
    batch.advantages[:count] = samples.advantages.numpy()
    batch.returns[:count] = samples.returns.numpy()
    batch.values[:count] = samples.old_values.numpy()
    batch.log_probabilities[:count] = samples.old_log_prob.numpy()
    return count


def _copy_replay_samples(kernel: PolicyKernel, samples: Any, gamma: float) -> None:
    require_size(kernel, len(samples.rewards))
    batch = kernel.agent.batch
    kernel.observation_layout.write(samples.observations, batch.observations)
    kernel.observation_layout.write(samples.next_observations, batch.next_observations)
    discounts = gamma if samples.discounts is None else samples.discounts.numpy(force=True).ravel()
    batch.actions[...] = samples.actions.numpy(force=True)
    batch.rewards[...] = samples.rewards.numpy(force=True).ravel()
    batch.discounts[...] = discounts * (1 - samples.dones.numpy(force=True).ravel())


def _gather_transitions(
    kernel: PolicyKernel, buffer: Any, indices: Any, gamma: float, normaliser: VecNormalize | None
) -> None:
    """Does what `ReplayBuffer.sample` does, without making any tensors."""
    batch, count, slots = kernel.agent.batch, len(indices), buffer.buffer_size * buffer.n_envs
    for rows, stored in (
        (batch.observations, buffer.observations),
        (batch.next_observations, buffer.next_observations),
    ):
        observations = stored.reshape(slots, -1).take(indices, 0)
        if normaliser:
            observations = normaliser.normalize_obs(observations.reshape(count, *stored.shape[2:]))
        kernel.observation_layout.write(observations, rows)
    rewards = buffer.rewards.take(indices)
    batch.actions[...] = buffer.actions.reshape(slots, -1).take(indices, 0)
    batch.rewards[...] = normaliser.normalize_reward(rewards) if normaliser else rewards
    is_terminal = buffer.dones.take(indices) > buffer.timeouts.take(indices)
    batch.discounts[...] = gamma
    batch.discounts[is_terminal] = 0
