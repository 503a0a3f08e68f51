"""Triga's torch agents with a Stable-Baselines3 policy in place of their networks. The compiler traces these.

The losses are those of Triga's own algorithms. The model's loop decides when each phase and each target update is due.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from gymnasium import spaces
from torch import Tensor, nn

from triga.kernels.algorithms.a2c.agent import A2cAgent
from triga.kernels.algorithms.common.configs import ACTOR_PHASE
from triga.kernels.algorithms.dqn.agent import DqnAgent
from triga.kernels.algorithms.ppo.agent import PpoAgent
from triga.kernels.algorithms.sac.agent import SacAgent
from triga.kernels.algorithms.td3.agent import Td3Agent
from triga.kernels.interfaces import Batch, Floats
from triga.kernels.pytorch import optimisers
from triga.kernels.pytorch.agent import Part, TorchAgent
from triga.kernels.pytorch.off_policy import OffPolicyAgent
from triga.kernels.pytorch.on_policy import ActionEvaluation, OnPolicyAgent
from triga.sb3.networks import Networks, distributions_of, forget_last_call
from triga.sb3.observations import ObservationLayout

ENT_COEF_PHASE = 2


class PolicyAgent(TorchAgent[Any]):
    """Takes its parts, its targets and its optimisers from a copy of a model's networks."""

    def __init__(self, config: Any, device: str, networks: Networks) -> None:
        self.sb3_policy, self._networks = networks.policy, networks
        self._observation_layout = ObservationLayout(networks.policy.observation_space)
        self._optimiser_configs = list(networks.optimiser_configs)
        super().__init__(config, device)

    def phases(self) -> list[dict[str, Part]]:
        return [dict(phase) for phase in self._networks.phases]

    def optimiser(self, parameters: Iterable[nn.Parameter]) -> torch.optim.Optimizer:
        return optimisers.create(self._optimiser_configs.pop(0), parameters)

    def actor_outputs(self, observations: Tensor) -> Tensor:
        with self._using_distributions():
            actions: Tensor = self.sb3_policy._predict(self._unflatten(observations), deterministic=False)
        return actions.reshape(len(observations), -1).float()

    def _create_networks(self, phases: list[dict[str, Part]]) -> None:
        self.online, self.target = self._networks.online, self._networks.target
        self._set_training(False)

    def _trainable_parameters(self, phase: dict[str, Part]) -> dict[str, nn.Parameter]:
        return dict(phase)  # type: ignore[arg-type]

    def _set_training(self, training: bool) -> None:
        self.sb3_policy.set_training_mode(training)

    def _unflatten(self, observations: Tensor) -> Any:
        return self._observation_layout.read(observations)

    def _reset_noise(self, module: Any, count: int) -> None:
        """Samples gSDE's matrices. While acting, the kernel draws the same ones until its `step` changes."""
        if self._networks.uses_sde:
            module.reset_noise(count)
            if count == 1:  # The distribution would take another matrix for a single observation than for a batch.
                module.action_dist.exploration_mat = module.action_dist.exploration_matrices[0]

    @contextmanager
    def _using_distributions(self) -> Iterator[None]:
        """A policy keeps its last torch distribution, which the compiler would take for state. This removes it."""
        try:
            yield
        finally:
            for distribution in distributions_of(self.sb3_policy):
                forget_last_call(distribution)


class ActorCriticPolicyAgent(PolicyAgent, OnPolicyAgent[Any]):
    """A method's `memory` is the further arguments that a recurrent policy takes."""

    def judge(self, observations: Tensor, actions: Tensor, *memory: Any) -> ActionEvaluation:
        if isinstance(self.sb3_policy.action_space, spaces.Discrete):
            actions = actions.long().flatten()
        with self._using_distributions():
            values, log_probabilities, entropies = self.sb3_policy.evaluate_actions(
                self._unflatten(observations), actions, *memory, **self._masks(observations)
            )
        if entropies is None:  # A squashed distribution has no entropy in closed form.
            entropies = -log_probabilities
        return ActionEvaluation(log_probabilities, entropies, values.flatten())

    def predict_values(self, observations: Tensor, *memory: Any) -> Tensor:
        values: Tensor = self.sb3_policy.predict_values(self._unflatten(observations), *memory)
        return values.flatten()

    @torch.no_grad()
    def _sample_actions(self, observations: Floats, step: int) -> Floats:
        return self._call_policy(observations)[0]

    def _call_policy(self, observations: Floats, *memory: Any) -> tuple[Floats, tuple[Any, ...]]:
        """Returns rows of an action, its value and its log probability, and then the policy's other results."""
        rows = self.tensor(observations)
        with self._using_distributions():
            self._reset_noise(self.sb3_policy, len(rows))
            results = self.sb3_policy(self._unflatten(rows), *memory, **self._masks(rows))
        return torch.cat([result.reshape(len(rows), -1).float() for result in results[:3]], 1).numpy(), results[3:]

    def _masks(self, observations: Tensor) -> dict[str, Tensor]:
        return {"action_masks": observations[:, self.config.features :]} if self.config.masked else {}


class PpoPolicyAgent(ActorCriticPolicyAgent, PpoAgent):
    pass


class A2cPolicyAgent(ActorCriticPolicyAgent, A2cAgent):
    pass


class OffPolicyPolicyAgent(PolicyAgent, OffPolicyAgent[Any]):
    def choose(self, observations: Floats, step: int) -> Floats:
        return self.outputs(observations)

    def stepped(self, phase: int) -> None:
        """The model's loop asks for each target update."""

    @torch.no_grad()
    def update_target(self) -> None:
        """As in Stable-Baselines3, an extractor that two target networks share moves once for each."""
        for name, target in self.target.named_children():
            online = self.online.get_submodule(name)
            torch._foreach_lerp_(list(target.parameters()), list(online.parameters()), self.config.tau)
            for key, buffer in target.named_buffers():
                if "running_" in key:
                    buffer.copy_(online.get_buffer(key))


class DqnPolicyAgent(OffPolicyPolicyAgent, DqnAgent):
    def update_target(self) -> None:
        """Stable-Baselines3's DQN updates its target network itself, between the steps of the environment."""

    def _q_values(self, networks: Any, observations: Tensor) -> Tensor:
        q_values: Tensor = networks.q_net(self._unflatten(observations))
        return q_values


class CriticsPolicyAgent(OffPolicyPolicyAgent):
    def q_values(self, networks: Any, observations: Tensor, actions: Tensor, critics: int | None = None) -> Tensor:
        if critics == 1:
            return torch.stack([networks.critic.q1_forward(self._unflatten(observations), actions).squeeze(1)])
        return torch.stack([values.squeeze(1) for values in networks.critic(self._unflatten(observations), actions)])


class Td3PolicyAgent(CriticsPolicyAgent, Td3Agent):
    def squashed_actions(self, networks: Any, observations: Tensor) -> Tensor:
        actions: Tensor = networks.actor(self._unflatten(observations))
        return actions


class SacPolicyAgent(CriticsPolicyAgent, SacAgent):
    """A learnt entropy coefficient has an optimiser of its own, and so a third phase."""

    def actor_outputs(self, observations: Tensor) -> Tensor:
        self._reset_noise(self.online.actor, len(observations))
        return super().actor_outputs(observations)

    def action_log_prob(self, phase: int, observations: Tensor) -> tuple[Tensor, Tensor]:
        with self._using_distributions():
            self._reset_noise(self.online.actor, 1)
            actions, log_probabilities = self.online.actor.action_log_prob(self._unflatten(observations))
        if phase == ACTOR_PHASE:
            self.log_probabilities = log_probabilities.detach()
        return actions, log_probabilities

    def loss(self, phase: int, batch: Batch, progress: float) -> Tensor | None:
        if phase == ENT_COEF_PHASE:
            return self.ent_coef_loss(self.log_probabilities)
        return super().loss(phase, batch, progress)


def agent_factory(agent_class: type[PolicyAgent], networks: Networks) -> Callable[[Any, str], Any]:
    """Returns a config's `plugin`. Each agent that it makes has a copy of its own."""

    def create_agent(config: Any, device: str) -> PolicyAgent:
        return agent_class(config, device, networks.copy())

    return create_agent
