"""Samples a model's replay buffer into a kernel's batch."""

from typing import Any

import numpy as np
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.vec_env import VecNormalize

from triga.sb3.policy_kernel import PolicyKernel


def sample_batch(kernel: PolicyKernel, buffer: Any, gamma: float, normaliser: VecNormalize | None) -> None:
    is_plain = type(buffer) is ReplayBuffer and vars(buffer).keys().isdisjoint(("sample", "_get_samples"))
    if is_plain and not buffer.optimize_memory_usage and buffer.size():
        _gather_uniformly(kernel.agent.batch, buffer, gamma, normaliser)
        return
    batch = kernel.agent.batch
    samples = buffer.sample(len(batch.rewards), env=normaliser)
    kernel.observation_layout.write(samples.observations, batch.observations)
    kernel.observation_layout.write(samples.next_observations, batch.next_observations)
    discounts = gamma if samples.discounts is None else samples.discounts.numpy(force=True).ravel()
    batch.actions[...] = samples.actions.numpy(force=True)
    batch.rewards[...] = samples.rewards.numpy(force=True).ravel()
    batch.discounts[...] = discounts * (1 - samples.dones.numpy(force=True).ravel())


def _gather_uniformly(batch: Any, buffer: ReplayBuffer, gamma: float, normaliser: VecNormalize | None) -> None:
    """Does what `ReplayBuffer.sample` does, which takes longer than a small network's update, without any tensors."""
    count, slots = len(batch.rewards), buffer.buffer_size * buffer.n_envs
    indices = sample_indices(buffer.size() * buffer.n_envs, count)
    for rows, stored in (
        (batch.observations, buffer.observations),
        (batch.next_observations, buffer.next_observations),
    ):
        observations: Any = stored.reshape(slots, -1).take(indices, 0)
        if normaliser:
            observations = normaliser.normalize_obs(observations.reshape(count, *stored.shape[2:])).reshape(count, -1)  # type: ignore[union-attr]
        rows[...] = observations
    rewards = buffer.rewards.take(indices)
    batch.actions[...] = buffer.actions.reshape(slots, -1).take(indices, 0)
    batch.rewards[...] = normaliser.normalize_reward(rewards) if normaliser else rewards
    is_terminal = buffer.dones.take(indices) > buffer.timeouts.take(indices)
    batch.discounts[...] = gamma
    batch.discounts[is_terminal] = 0


def sample_indices(size: int, count: int) -> Any:
    """Draws from NumPy's global generator, which a model's `seed` sets. `randint` would take three times as long."""
    return (np.random.random_sample(count) * size).astype(np.intp)
