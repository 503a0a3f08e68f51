"""TD3 (Fujimoto et al., 2018). Without its three additions it is DDPG (Lillicrap et al., 2016)."""

import torch
from torch import Tensor

from triga.kernels.algorithms.common.configs import Td3Config
from triga.kernels.interfaces import Batch
from triga.kernels.pytorch.critics import ACTOR, CRITICS, CriticsAgent


class Td3Agent(CriticsAgent[Td3Config]):
    def loss(self, phase: int, batch: Batch, progress: float) -> Tensor | None:
        config = self.config
        if phase == CRITICS:
            with torch.no_grad():
                # Actions lie in [-1, 1] until they reach the environment, so the noise scales with their range.
                noise = config.target_policy_noise * self.normals(phase, batch.actions)
                noise = noise.clamp(-config.target_noise_clip, config.target_noise_clip)
                actions = self.target.actor(self.target.features(batch.next_observations)).tanh()
                next_value = self.q(self.target, batch.next_observations, (actions + noise).clamp(-1, 1)).amin(0)
            return self.critic_loss(batch, next_value, scale=1)

        if not config.is_due(phase, self.updates):
            return None
        loss = -self.q(self.online, batch.observations, self.actor_outputs(batch.observations).tanh(), 1).mean()
        self.record(actor_loss=loss)
        return loss

    def stepped(self, phase: int) -> None:
        if phase == ACTOR:
            self.update_target()

    def noise_shapes(self) -> list[tuple[int, ...]]:
        return [(self.config.batch_size, self.config.dimensions)]

    def branches(self) -> bool:
        return self.config.is_due(ACTOR, self.updates + 1)
