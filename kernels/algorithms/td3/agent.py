"""TD3's losses in torch, which are also DDPG's."""

from typing import Any

import torch
from torch import Tensor

from triga.kernels.algorithms.common.configs import ACTOR_PHASE, CRITIC_PHASE
from triga.kernels.algorithms.td3.settings import Td3Config
from triga.kernels.interfaces import Batch
from triga.kernels.pytorch.critics import CriticsAgent


class Td3Agent(CriticsAgent[Td3Config]):
    def loss(self, phase: int, batch: Batch, progress: float) -> Tensor | None:
        config = self.config
        if phase == CRITIC_PHASE:
            with torch.no_grad():
                # Actions lie in [-1, 1] until they reach the environment, so the noise scales with their range.
                noise = config.target_policy_noise * self.normals(phase, batch.actions)
                noise = noise.clamp(-config.target_noise_clip, config.target_noise_clip)
                next_actions = self.squashed_actions(self.target, batch.next_observations)
                next_actions = (next_actions + noise).clamp(-1, 1)
                next_value = self.q_values(self.target, batch.next_observations, next_actions).amin(0)
            return self.critic_loss(batch, next_value, scale=1)

        if not config.is_due(phase, self.updates):
            return None
        actions = self.squashed_actions(self.online, batch.observations)
        actor_loss = -self.q_values(self.online, batch.observations, actions, critics=1).mean()
        self.record(actor_loss=actor_loss)
        return actor_loss

    def squashed_actions(self, networks: Any, observations: Tensor) -> Tensor:
        """`networks` is `self.online` or `self.target`."""
        actions: Tensor = networks.actor(self.actor_features(networks, observations)).tanh()
        return actions

    def noise_shapes(self) -> list[tuple[int, ...]]:
        return [(self.config.batch_size, self.config.dimensions)]

    def cuda_graph_key(self) -> bool:
        return self.config.is_due(ACTOR_PHASE, self.updates + 1)
