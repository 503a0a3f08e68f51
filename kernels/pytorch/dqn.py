"""DQN (Mnih et al., 2015), with double Q-learning (van Hasselt et al., 2016) as an option."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch.nn.functional import smooth_l1_loss

from triga.kernels import draws, networks
from triga.kernels.dqn import DqnConfig
from triga.kernels.interfaces import Batch, Floats, State
from triga.kernels.pytorch.networks import Mlp, adam_state, load_adam_state
from triga.kernels.replay import HostReplay


class DqnLearner:
    def __init__(self, config: DqnConfig, device: str) -> None:
        self.config = config
        self.device = torch.device(device)
        self.online = Mlp(config.network, self.device)
        self.target = Mlp(config.network, self.device).requires_grad_(False)
        self.parameters = dict(self.online.named_parameters())
        self.adam = torch.optim.Adam(self.parameters.values(), fused=True)
        # Summed on the device, so that an update never waits for it.
        self.sums = torch.zeros(3, device=self.device)
        self.batches = 0
        self.load_state(config.initial_state())

    @torch.no_grad()
    def act(self, observation: Floats, step: int, exploration: float) -> int:
        action = draws.explore(self.config.seed, step, exploration, self.config.network.widths[-1])
        if action is None:
            action = int(self.online(torch.as_tensor(observation, device=self.device)).argmax())
        return action

    def gradients(self, batch: Batch) -> Mapping[str, Any]:
        observations, actions, next_observations, rewards, discounts = (
            torch.as_tensor(field, device=self.device) for field in batch
        )
        with torch.no_grad():
            next_q = self.target(next_observations)
            chooser = self.online(next_observations) if self.config.double_q else next_q
            next_value = next_q.gather(1, chooser.argmax(1, keepdim=True)).squeeze(1)
            targets = rewards + discounts * next_value
        q = self.online(observations).gather(1, actions.long()).squeeze(1)
        loss = smooth_l1_loss(q, targets)

        self.sums[:2] += torch.stack((loss, q.mean())).detach()
        self.batches += 1
        gradients = torch.autograd.grad(loss, list(self.parameters.values()))
        return dict(zip(self.parameters, gradients, strict=True))

    def apply(self, gradients: Mapping[str, Any], learning_rate: float) -> None:
        for name, parameter in self.parameters.items():
            parameter.grad = torch.as_tensor(gradients[name], device=self.device).clone()
        self.sums[2] += torch.nn.utils.clip_grad_norm_(self.parameters.values(), self.config.max_grad_norm)
        self.adam.param_groups[0]["lr"] = learning_rate
        self.adam.step()
        self.updates += 1

    @torch.no_grad()
    def update_target(self) -> None:
        for target, online in zip(self.target.parameters(), self.online.parameters(), strict=True):
            target.mul_(1 - self.config.tau).add_(online, alpha=self.config.tau)

    def take_statistics(self) -> dict[str, float]:
        if not self.batches:
            return {}
        loss, q_mean, grad_norm = (self.sums / self.batches).tolist()
        self.sums.zero_()
        self.batches = 0
        return {"loss": loss, "q_mean": q_mean, "grad_norm": grad_norm}

    def state(self) -> State:
        return {
            networks.UPDATES: np.array(self.updates, np.int64),
            **networks.with_prefix(networks.ONLINE, self.online.arrays()),
            **networks.with_prefix(networks.TARGET, self.target.arrays()),
            **adam_state(self.adam, self.online),
        }

    def load_state(self, state: State) -> None:
        self.updates: int = int(state[networks.UPDATES])
        self.online.load_arrays(networks.under_prefix(networks.ONLINE, state))
        self.target.load_arrays(networks.under_prefix(networks.TARGET, state))
        load_adam_state(self.adam, self.online, state)


class DqnAgent(DqnLearner, HostReplay):
    """The learner beside a replay in host memory."""

    def __init__(self, config: DqnConfig, device: str) -> None:
        DqnLearner.__init__(self, config, device)
        HostReplay.__init__(self, config.ring(), config.seed)

    def learn(self, updates: int, learning_rate: float) -> None:
        for _ in range(updates):
            self.apply(self.gradients(self.sample(self.updates, self.config.batch_size)), learning_rate)

    def finish(self) -> None:
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)
