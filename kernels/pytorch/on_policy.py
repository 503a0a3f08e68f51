"""The base class of torch agents with an actor, a critic and a rollout, which PPO, A2C and A3C share."""

from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from triga.kernels import acting
from triga.kernels.acting import HALF_LOG_TWO_PI
from triga.kernels.algorithms.common.configs import ActorCriticConfig
from triga.kernels.interfaces import Floats, Minibatch
from triga.kernels.pytorch import sde, storage
from triga.kernels.pytorch.agent import Part, TorchAgent
from triga.kernels.pytorch.graphs import GraphInputs, GraphRecorder
from triga.kernels.pytorch.networks import Features, select_actor_columns
from triga.kernels.replay.agents import RolloutBufferAgent

C = TypeVar("C", bound=ActorCriticConfig)
_MASKED_LOGIT = -1e8  # Minus infinity would make the entropy NaN.
_EVALUATION_BATCH_SIZE = 4096


class ActionEvaluation(NamedTuple):
    log_probabilities: Tensor  # [batch]
    entropies: Tensor  # [batch]
    values: Tensor  # [batch]
    log_std: Tensor | None = None  # [batch, dimensions], for Box actions


class HeadInputs(NamedTuple):
    """What the actor's and the critic's dense networks take."""

    actor: Tensor
    critic: Tensor


class OnPolicyAgent(TorchAgent[C], RolloutBufferAgent[C]):
    """A `loss` of None ends the round of updates on this rollout."""

    _mirror: storage.DeviceMirror | None = None
    _evaluated_fields: tuple[str, ...] = ("observations", "actions", "next_observations")

    def __init__(self, config: C, device: str) -> None:
        RolloutBufferAgent.__init__(self, config)
        TorchAgent.__init__(self, config, device)
        # A small network's values are cheaper in one batch after the rollout, and a CNN's while it acts.
        self._computes_values_while_acting = bool(config.cnn and not config.sde)

    def accelerate(self, recorder: GraphRecorder | None) -> None:
        super().accelerate(recorder)
        if self._runner and storage.fits(self.config.replay_bytes, self.device):
            self._mirror = storage.DeviceMirror(self.rollout.transitions, self.rollout.ring, self._runner.uploader)
        else:
            self.remarks.append("The rollout needs over half of the device's free memory, so each batch is sent.")

    def phases(self) -> list[dict[str, Part]]:
        return [{"features": Features(self.config)} | super().phases()[0]]

    def head_inputs(self, observations: Tensor) -> HeadInputs:
        features = self.online.features(observations)
        return HeadInputs(select_actor_columns(self.config, features), features)

    def actor_outputs(self, observations: Tensor) -> Tensor:
        outputs: Tensor = self.online.actor(self.head_inputs(observations).actor)
        return outputs

    def judge(self, observations: Tensor, actions: Tensor) -> ActionEvaluation:
        """Evaluates the actions under the current policy, as Stable-Baselines3's `evaluate_actions` does."""
        return self._judge_with_heads(self.head_inputs(observations), observations, actions)

    def judge_batch(self, batch: Minibatch) -> ActionEvaluation:
        return self.judge(batch.observations, batch.actions)

    def _judge_with_heads(self, inputs: HeadInputs, observations: Tensor, actions: Tensor) -> ActionEvaluation:
        config = self.config
        outputs, latent = self.online.actor.with_latent(inputs.actor)
        values = self.online.critic(inputs.critic, config.dropout if self.online.training else None).squeeze(1)
        logits, means = outputs[:, : sum(config.choices)], outputs[:, sum(config.choices) :]
        log_probabilities = entropies = torch.zeros_like(values)
        log_std = None
        if config.dimensions:
            log_std = self.online.log_std
            log_std = sde.log_deviations(latent.detach(), log_std) if config.sde else log_std.expand_as(means)
            standardised = (actions[:, len(config.choices) :] - means) / log_std.exp()
            log_probabilities = (-0.5 * standardised**2 - log_std - HALF_LOG_TWO_PI).sum(1)
            entropies = (0.5 + HALF_LOG_TWO_PI + log_std).sum(1)
        if config.masked:
            logits = logits.masked_fill(observations[:, config.features :] == 0, _MASKED_LOGIT)
        for choice, scores in enumerate(logits.split(config.choices, 1) if config.choices else ()):
            log_softmax = scores.log_softmax(1)
            log_probabilities = log_probabilities + log_softmax.gather(1, actions[:, choice, None].long()).squeeze(1)
            entropies = entropies - (log_softmax.exp() * log_softmax).sum(1)
        return ActionEvaluation(log_probabilities, entropies, values, log_std)

    def predict_values(self, observations: Tensor) -> Tensor:
        values: Tensor = self.online.critic(self.head_inputs(observations).critic).squeeze(1)
        return values

    def total_loss(self, policy_loss: Tensor, value_loss: Tensor, evaluation: ActionEvaluation) -> Tensor:
        """Adds the weighted entropy and value losses to the policy loss, and records them."""
        entropy_loss = -evaluation.entropies.mean()
        loss = policy_loss + self.config.ent_coef * entropy_loss + self.config.vf_coef * value_loss
        self.record(loss=loss, value_loss=value_loss, entropy_loss=entropy_loss)
        if evaluation.log_std is not None:
            self.record(std=evaluation.log_std.exp().mean())
        return loss

    def forward_pass(self, observations: Floats) -> Floats:
        return self._infer(self._forward_outputs, observations)

    def _forward_outputs(self, observations: Tensor) -> Tensor:
        return self._outputs_of_heads(self.head_inputs(observations))

    def _outputs_of_heads(self, inputs: HeadInputs) -> Tensor:
        outputs = [self.online.actor(inputs.actor)]
        if self.config.dimensions:
            outputs.append(self.online.log_std.expand(len(outputs[0]), -1))
        return torch.cat((*outputs, self.online.critic(inputs.critic)), 1)

    def _sample_actions(self, observations: Floats, step: int) -> Floats:
        if self._computes_values_while_acting:
            return super()._sample_actions(observations, step)
        if self.config.sde:
            with torch.no_grad():
                return self._sample_with_sde(self.head_inputs(self.tensor(observations)).actor, observations, step)
        return self._sample_from(self.outputs(observations), observations, step)

    def _sample_with_sde(self, actor_inputs: Tensor, observations: Floats, step: int) -> Floats:
        outputs, latent = self.online.actor.with_latent(actor_inputs)
        noise = sde.exploration_noise(self.config, latent, self.online.log_std, step)
        return acting.sample_from(self.config, outputs.cpu().numpy(), noise, observations, step)

    def _sample_from(self, outputs: Floats, observations: Floats, step: int) -> Floats:
        """Samples from the distribution that the actor's outputs describe."""
        noise = None
        if self.config.dimensions:
            std = self.online.log_std.detach().exp().cpu().numpy()
            noise = acting.gaussian_noise(self.config, std, len(outputs), step)
        return acting.sample_from(self.config, outputs, noise, observations, step)

    def _sample_and_update(self, progress: float) -> bool:
        if not self._mirror:
            return super()._sample_and_update(progress)
        self._mirror.synchronise()
        slots, estimates = self.rollout.next_slots()
        arrays = {"slots": slots.astype(np.int32), "estimates": np.array(estimates)}
        return self._update_on_device(arrays, self._gather_minibatch, progress)

    def _gather_minibatch(self, inputs: GraphInputs) -> Minibatch:
        assert self._mirror
        observations = self._mirror.fields["observations"].index_select(0, inputs["slots"])
        actions = self._mirror.fields["actions"].index_select(0, inputs["slots"])
        return Minibatch(observations, actions, *inputs["estimates"])

    @torch.no_grad()
    def _evaluate_rollout(self) -> Any:
        """The networks do not change during a rollout, so its values can be computed in batches when it ends."""
        if self._computes_values_while_acting:
            return super()._evaluate_rollout()
        arrays = (self.rollout.flat[name] for name in self._evaluated_fields)
        batches = zip(*(self.tensor(array).split(_EVALUATION_BATCH_SIZE) for array in arrays), strict=True)
        return torch.cat([self._evaluate_transitions(*batch) for batch in batches], 1).cpu().numpy()

    def _evaluate_transitions(self, *fields: Tensor) -> Tensor:
        observations, actions, next_observations = fields
        evaluation = self.judge(observations, actions)
        return torch.stack((evaluation.values, self.predict_values(next_observations), evaluation.log_probabilities))
