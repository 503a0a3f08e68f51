"""A torch actor and critic beside a rollout in host memory, which PPO and A2C share."""

from collections.abc import Iterable
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from triga.kernels import acting, draws
from triga.kernels.algorithms import ActorCriticConfig
from triga.kernels.interfaces import Floats, Minibatch, State
from triga.kernels.pytorch import sde
from triga.kernels.pytorch.agent import HALF_LOG_TWO_PI, Part, TorchAgent
from triga.kernels.pytorch.networks import Features
from triga.kernels.replay import columns
from triga.kernels.rollout import ROUND_IS_OVER, HostRollout

C = TypeVar("C", bound=ActorCriticConfig)
_FORBIDDEN = -1e8  # a masked option's logit; infinity would make the entropy NaN
_ROWS_AT_ONCE = 4096


class Judgement(NamedTuple):
    log_probabilities: Tensor  # [batch]
    entropies: Tensor
    values: Tensor
    log_std: Tensor | None = None  # [batch, dimensions], of a box


class OnPolicyAgent(TorchAgent[C]):
    """A `loss` of None ends the round of updates on this rollout."""

    def __init__(self, config: C, device: str) -> None:
        super().__init__(config, device)
        self.rollout = HostRollout(config)

    def phases(self) -> list[dict[str, Part]]:
        return [super().phases()[0] | {"features": Features(self.config)}]

    def optimiser(self, parameters: Iterable[nn.Parameter]) -> torch.optim.Adam | torch.optim.RMSprop:
        if self.config.rms_prop_epsilon is None:
            return torch.optim.Adam(parameters, eps=1e-5, fused=True)
        return torch.optim.RMSprop(parameters, alpha=0.99, eps=self.config.rms_prop_epsilon)

    def actor_outputs(self, observations: Tensor) -> Tensor:
        outputs: Tensor = self.online.actor(self.online.features(observations))
        return outputs

    def judge(self, observations: Tensor, actions: Tensor) -> Judgement:
        config, features = self.config, self.online.features(observations)
        (outputs, latent), values = self.online.actor.with_latent(features), self.online.critic(features).squeeze(1)
        if config.dimensions:
            log_std = self.online.log_std
            log_std = sde.log_deviations(latent.detach(), log_std) if config.sde else log_std.expand_as(outputs)
            log_densities = -0.5 * ((actions - outputs) / log_std.exp()) ** 2 - log_std - HALF_LOG_TWO_PI
            return Judgement(log_densities.sum(1), (0.5 + HALF_LOG_TWO_PI + log_std).sum(1), values, log_std)
        if config.masked:
            outputs = outputs.masked_fill(observations[:, config.features :] == 0, _FORBIDDEN)
        log_probabilities = entropies = torch.zeros_like(values)
        for logits, taken in zip(outputs.split(config.choices, 1), actions.long().split(1, 1), strict=True):
            logs = logits.log_softmax(1)
            log_probabilities = log_probabilities + logs.gather(1, taken).squeeze(1)
            entropies = entropies - (logs.exp() * logs).sum(1)
        return Judgement(log_probabilities, entropies, values)

    def total_loss(self, policy_loss: Tensor, value_loss: Tensor, judged: Judgement) -> Tensor:
        entropy_loss = -judged.entropies.mean()
        loss = policy_loss + self.config.ent_coef * entropy_loss + self.config.vf_coef * value_loss
        self.record(loss=loss, value_loss=value_loss, entropy_loss=entropy_loss)
        if judged.log_std is not None:
            self.record(std=judged.log_std.exp().mean())
        return loss

    def act(self, observations: Floats, step: int, exploration: float) -> Floats:
        self.normaliser.watch_observations(observations)
        if self.config.sde:
            with torch.no_grad():
                features = self.online.features(self.tensor(self.normaliser.observations(observations)))
                means, latent = self.online.actor.with_latent(features)
            return np.asarray(
                means.cpu().numpy() + sde.exploration_noise(self.config, latent, self.online.log_std, step)
            )
        outputs = self.outputs(self.normaliser.observations(observations))
        if self.config.choices:
            return acting.sample_choices(self.config, outputs, observations, step)
        noise = draws.normals(self.config.seed, draws.Stream.POLICY, step, *outputs.shape)
        return np.asarray(outputs + self.online.log_std.detach().exp().cpu().numpy() * noise)

    def insert(self, rows: Floats) -> None:
        step, scale = columns(rows := rows.copy(), self.config.observation_size), self.normaliser
        scale.watch_rewards(step)
        step.observations[:] = scale.observations(step.observations)
        step.next_observations[:] = scale.observations(step.next_observations)
        step.rewards[:] = scale.rewards(step.rewards)
        self.rollout.insert(rows)

    def learn(self, updates: int, progress: float) -> None:
        rollout, round_size = self.rollout, self.config.epochs * self.config.minibatches
        if not rollout.taken:
            self._estimate()
        for _ in range(min(updates, round_size - rollout.taken)):
            if not (gradients := self.gradients(0, rollout.next_minibatch(), progress)):
                rollout.taken = ROUND_IS_OVER
                break
            self.apply(0, gradients, progress)

    def next_minibatch(self) -> Minibatch:
        if not self.rollout.taken:
            self._estimate()
        return self.rollout.next_minibatch()

    def take_rows(self) -> Floats:
        return self.rollout.take_rows()

    def store(self, rows: Floats) -> None:
        self.rollout.insert(rows)

    def replay_state(self) -> State:
        return self.rollout.replay_state()

    def load_replay_state(self, state: State) -> None:
        self.rollout.load_replay_state(state)

    @torch.no_grad()
    def _estimate(self) -> None:
        """The networks have not changed since the rollout began, so this can wait until now, and be batched."""
        step, pieces = self.rollout.transitions, []
        tensors = (self.tensor(column).split(_ROWS_AT_ONCE) for column in step[:3])
        for observations, actions, following in zip(*tensors, strict=True):
            judged = self.judge(observations, actions)
            next_values = self.online.critic(self.online.features(following)).squeeze(1)
            pieces.append(torch.stack((judged.values, next_values, judged.log_probabilities)))
        if (explained := self.rollout.estimate(*torch.cat(pieces, 1).cpu().numpy())) is not None:
            self.record(explained_variance=explained)
