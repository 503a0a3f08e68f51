"""Recurrent PPO in torch. It has PPO's loss, and puts recurrent networks in front of the actor and the critic."""

import torch
from torch import Tensor

from triga.kernels.algorithms.ppo.agent import PpoAgent
from triga.kernels.algorithms.ppo_lstm.settings import RecurrentPpoConfig
from triga.kernels.interfaces import Floats, SequenceMinibatch
from triga.kernels.pytorch.agent import TorchAgent
from triga.kernels.pytorch.graphs import GraphRecorder
from triga.kernels.pytorch.on_policy import ActionEvaluation, HeadInputs, OnPolicyAgent
from triga.kernels.replay.recurrent_agent import RecurrentRolloutAgent


class RecurrentPpoAgent(RecurrentRolloutAgent, PpoAgent):
    """A method that takes `states` advances each sample by one step, from its own recurrent state."""

    config: RecurrentPpoConfig
    _evaluated_fields = (*OnPolicyAgent._evaluated_fields, "states", "next_states")

    def __init__(self, config: RecurrentPpoConfig, device: str) -> None:
        PpoAgent.__init__(self, config, device)
        RecurrentRolloutAgent.__init__(self, config)
        self._computes_values_while_acting = False

    def step(self, observations: Tensor, states: Tensor) -> tuple[HeadInputs, Tensor]:
        """Returns the inputs of the heads, and the states after these observations."""
        features = self.head_inputs(observations)
        actor_states, critic_states = states.tensor_split([self.online.actor_rnn.state_size], 1)
        actor_inputs, next_states = self.online.actor_rnn.step(features.actor, actor_states)
        if self.config.critic_memory != "own":
            return self._without_critic_rnn(actor_inputs, features), torch.cat(next_states, 1)
        critic_inputs, next_critic_states = self.online.critic_rnn.step(features.critic, critic_states)
        return HeadInputs(actor_inputs, critic_inputs), torch.cat(next_states + next_critic_states, 1)

    def judge_batch(self, batch: SequenceMinibatch) -> ActionEvaluation:  # type: ignore[override]
        """Runs through each sequence from its first state, so the gradient flows back through time."""
        features = self.head_inputs(batch.observations)
        actor_states, critic_states = batch.states.tensor_split([self.online.actor_rnn.state_size], 1)
        dropout = self.config.recurrent_dropout if self.online.training else None
        actor_inputs = self.online.actor_rnn(features.actor, actor_states, batch.starts, dropout)
        if self.config.critic_memory == "own":
            critic_inputs = self.online.critic_rnn(features.critic, critic_states, batch.starts, dropout)
            inputs = HeadInputs(actor_inputs, critic_inputs)
        else:
            inputs = self._without_critic_rnn(actor_inputs, features)
        return self._judge_with_heads(inputs, batch.observations, batch.actions)

    def judge(self, observations: Tensor, actions: Tensor, states: Tensor) -> ActionEvaluation:  # type: ignore[override]
        return self._judge_with_heads(self.step(observations, states)[0], observations, actions)

    def predict_values(self, observations: Tensor, states: Tensor) -> Tensor:  # type: ignore[override]
        values: Tensor = self.online.critic(self.step(observations, states)[0].critic).squeeze(1)
        return values

    @torch.no_grad()
    def sample_with_states(self, observations: Floats, states: Floats, step: int) -> tuple[Floats, Floats]:
        inputs, next_states = self.step(self.tensor(observations), self.tensor(states))
        if self.config.sde:
            actions = self._sample_with_sde(inputs.actor, observations, step)
        else:
            actions = self._sample_from(self.online.actor(inputs.actor).cpu().numpy(), observations, step)
        return actions, next_states.cpu().numpy()

    @torch.no_grad()
    def forward_with_states(self, observations: Floats, states: Floats) -> tuple[Floats, Floats]:
        """Returns what `forward_pass` does for an agent without memory, and the next states."""
        inputs, next_states = self.step(self.tensor(observations), self.tensor(states))
        return self._outputs_of_heads(inputs).cpu().numpy(), next_states.cpu().numpy()

    def accelerate(self, recorder: GraphRecorder | None) -> None:
        """The rollout stays on the host, where a minibatch is divided into sequences."""
        TorchAgent.accelerate(self, recorder)

    def graph_obstacle(self) -> str | None:
        return "the lengths of the sequences differ from batch to batch"

    def _without_critic_rnn(self, actor_inputs: Tensor, features: HeadInputs) -> HeadInputs:
        if self.config.critic_memory == "shared":
            return HeadInputs(actor_inputs, actor_inputs.detach())
        return HeadInputs(actor_inputs, self.online.critic_projection(features.critic))

    def _evaluate_transitions(self, *fields: Tensor) -> Tensor:
        observations, actions, next_observations, states, next_states = fields
        evaluation = self.judge(observations, actions, states)
        next_values = self.predict_values(next_observations, next_states)
        return torch.stack((evaluation.values, next_values, evaluation.log_probabilities))
