"""Two plug-in algorithms that use only what docs/plugins.md showed in 0.1.0. The example covers the third kind."""

import numpy as np
import torch
from pydantic import Field
from torch import nn

from triga import extend


class DeterministicSettings(extend.ContinuousSettings):
    width: extend.Whole = Field(16, ge=1)

    def agent(self, config, device):
        return Deterministic(self, config, device)


class Deterministic(extend.OffPolicyAgent):
    """A DDPG with two optimisers, which defines the optional methods too."""

    def __init__(self, settings, config, device):
        self.settings = settings
        super().__init__(config, device)

    def phases(self):
        config, width = self.config, self.settings.width
        q = nn.Sequential(nn.Linear(config.inputs + config.dimensions, width), nn.ReLU(), nn.Linear(width, 1))
        pi = nn.Sequential(extend.Features(config), nn.Linear(config.inputs, config.dimensions))
        return [{"q": q, "q_features": extend.Features(config)}, {"pi": pi, "gain": nn.Parameter(torch.ones(1))}]

    def targets(self):
        return ["q", "q_features", "pi"]

    def actor_outputs(self, observations):
        return self.online.gain * self.online.pi(observations)

    def choose(self, observations, step):
        with torch.no_grad():
            actions = self.actor_outputs(torch.as_tensor(observations, device=self.device)).tanh()
        return np.float32(0.9) * actions.cpu().numpy()

    def value(self, networks, observations, actions):
        return networks.q(torch.cat((networks.q_features(observations), actions), 1)).squeeze(1)

    def loss(self, phase, batch, progress):
        if phase == 1:
            return -self.value(self.online, batch.observations, self.actor_outputs(batch.observations).tanh()).mean()
        with torch.no_grad():
            next_value = self.value(
                self.target, batch.next_observations, self.target.pi(batch.next_observations).tanh()
            )
        values = self.value(self.online, batch.observations, batch.actions)
        self.errors = values - (batch.rewards + batch.discounts * next_value)
        loss = (batch.weights * self.errors**2).mean()
        self.record(own_loss=loss)
        return loss

    def stepped(self, phase):
        if phase == 1:
            self.update_target()


class PolicyGradientSettings(extend.OnPolicySettings):
    def agent(self, config, device):
        return PolicyGradient(config, device)


class PolicyGradient(extend.OnPolicyAgent):
    def loss(self, phase, batch, progress):
        evaluation = self.judge(batch.observations, batch.actions)
        policy_loss = -(batch.advantages * evaluation.log_probabilities + 0.01 * evaluation.entropies).mean()
        loss = policy_loss + ((evaluation.values - batch.returns) ** 2).mean()
        self.record(own_loss=loss)
        return loss
