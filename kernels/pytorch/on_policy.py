"""A torch actor and critic with a rollout, which PPO, A2C and A3C share."""

from collections.abc import Iterable
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from triga.kernels import acting, random_numbers
from triga.kernels.acting import HALF_LOG_TWO_PI
from triga.kernels.algorithms.common.configs import ActorCriticConfig
from triga.kernels.interfaces import Floats, Minibatch
from triga.kernels.pytorch import sde, storage
from triga.kernels.pytorch.agent import Part, TorchAgent
from triga.kernels.pytorch.graphs import GraphInputs, GraphRecorder
from triga.kernels.pytorch.networks import Features
from triga.kernels.pytorch.rms_prop import RmsProp
from triga.kernels.replay.agents import RolloutBufferAgent
from triga.kernels.replay.layout import columns

C = TypeVar("C", bound=ActorCriticConfig)
_FORBIDDEN = -1e8  # a masked option's logit; infinity would make the entropy NaN
_ROWS_AT_ONCE = 4096


class ActionEvaluation(NamedTuple):
    log_probabilities: Tensor  # [batch]
    entropies: Tensor
    values: Tensor
    log_std: Tensor | None = None  # [batch, dimensions], of a box


class OnPolicyAgent(TorchAgent[C], RolloutBufferAgent[C]):
    """A `loss` of None ends the round of updates on this rollout."""

    _mirror: storage.DeviceMirror | None = None

    def __init__(self, config: C, device: str) -> None:
        RolloutBufferAgent.__init__(self, config)
        TorchAgent.__init__(self, config, device)
        self._appraises = bool(config.cnn and not config.sde)  # a small network's values are cheaper in one batch

    def accelerate(self, recorder: GraphRecorder | None) -> None:
        super().accelerate(recorder)
        if self._routines and storage.fits(self.config.replay_bytes, self.device):
            self._mirror = storage.DeviceMirror(self.rollout.rows, self.rollout.ring, self._routines.uplink)
        else:
            self.remarks.append("The rollout needs over half of the device's free memory, so each batch is sent.")

    def phases(self) -> list[dict[str, Part]]:
        return [{"features": Features(self.config)} | super().phases()[0]]

    def optimiser(self, parameters: Iterable[nn.Parameter]) -> torch.optim.Adam | torch.optim.RMSprop:
        if self.config.rms_prop_epsilon is None:
            return torch.optim.Adam(parameters, eps=1e-5, fused=True)
        return RmsProp(parameters, alpha=0.99, eps=self.config.rms_prop_epsilon)

    def actor_outputs(self, observations: Tensor) -> Tensor:
        outputs: Tensor = self.online.actor(self.online.features(observations))
        return outputs

    def judge(self, observations: Tensor, actions: Tensor) -> ActionEvaluation:
        config, features = self.config, self.online.features(observations)
        (outputs, latent), values = self.online.actor.with_latent(features), self.online.critic(features).squeeze(1)
        if config.dimensions:
            log_std = self.online.log_std
            log_std = sde.log_deviations(latent.detach(), log_std) if config.sde else log_std.expand_as(outputs)
            log_densities = -0.5 * ((actions - outputs) / log_std.exp()) ** 2 - log_std - HALF_LOG_TWO_PI
            return ActionEvaluation(log_densities.sum(1), (0.5 + HALF_LOG_TWO_PI + log_std).sum(1), values, log_std)
        if config.masked:
            outputs = outputs.masked_fill(observations[:, config.features :] == 0, _FORBIDDEN)
        log_probabilities = entropies = torch.zeros_like(values)
        for logits, taken in zip(outputs.split(config.choices, 1), actions.long().split(1, 1), strict=True):
            logs = logits.log_softmax(1)
            log_probabilities = log_probabilities + logs.gather(1, taken).squeeze(1)
            entropies = entropies - (logs.exp() * logs).sum(1)
        return ActionEvaluation(log_probabilities, entropies, values)

    def total_loss(self, policy_loss: Tensor, value_loss: Tensor, judged: ActionEvaluation) -> Tensor:
        entropy_loss = -judged.entropies.mean()
        loss = policy_loss + self.config.ent_coef * entropy_loss + self.config.vf_coef * value_loss
        self.record(loss=loss, value_loss=value_loss, entropy_loss=entropy_loss)
        if judged.log_std is not None:
            self.record(std=judged.log_std.exp().mean())
        return loss

    def forward_pass(self, observations: Floats) -> Floats:
        return self._infer(self._appraisals_of, observations)

    def _appraisals_of(self, observations: Tensor) -> Tensor:
        outputs = self.online.actor(features := self.online.features(observations))
        deviations = [self.online.log_std.expand_as(outputs)] if self.config.dimensions else []
        return torch.cat((outputs, *deviations, self.online.critic(features)), 1)

    def _sample_actions(self, observations: Floats, step: int) -> Floats:
        if self._appraises:
            return super()._sample_actions(observations, step)
        if self.config.sde:
            with torch.no_grad():
                means, latent = self.online.actor.with_latent(self.online.features(self.tensor(observations)))
            noise = sde.exploration_noise(self.config, latent, self.online.log_std, step)
            return np.asarray(means.cpu().numpy() + noise)
        outputs = self.outputs(observations)
        if self.config.choices:
            return acting.sample_choices(self.config, outputs, observations, step)
        noise = random_numbers.normals(self.config.seed, random_numbers.Stream.POLICY, step, *outputs.shape)
        return np.asarray(outputs + self.online.log_std.detach().exp().cpu().numpy() * noise)

    def _sample_and_update(self, progress: float) -> bool:
        if not self._mirror:
            return super()._sample_and_update(progress)
        self._mirror.catch_up()
        slots, estimates = self.rollout.next_slots()
        arrays = {"slots": slots.astype(np.int32), "estimates": np.array(estimates)}
        return self._update_from(arrays, self._gather, progress)

    def _gather(self, given: GraphInputs) -> Minibatch:
        assert self._mirror
        played = columns(self._mirror.rows, self.config.observation_size)[:2]
        observations, actions = (column.index_select(0, given["slots"]) for column in played)
        return Minibatch(observations, actions, *given["estimates"])

    @torch.no_grad()
    def _evaluate_rollout(self) -> Any:
        """The networks have not changed since the rollout began, so this can wait until now, and be batched."""
        if self._appraises:
            return super()._evaluate_rollout()
        step, pieces = self.rollout.transitions, []
        tensors = (self.tensor(column).split(_ROWS_AT_ONCE) for column in step[:3])
        for observations, actions, following in zip(*tensors, strict=True):
            judged = self.judge(observations, actions)
            next_values = self.online.critic(self.online.features(following)).squeeze(1)
            pieces.append(torch.stack((judged.values, next_values, judged.log_probabilities)))
        return torch.cat(pieces, 1).cpu().numpy()
