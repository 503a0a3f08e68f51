"""Categorical DQN (Bellemare, Dabney and Munos, 2017)."""

import torch
from pydantic import Field
from torch import nn

from triga import extend


class C51Settings(extend.EpsilonGreedySettings):
    width: extend.Whole = Field(64, ge=1)
    n_atoms: extend.Whole = Field(51, ge=2)
    v_min: extend.Number = -10.0
    v_max: extend.Number = 10.0

    def agent(self, config, device):
        return C51(self, config, device)


class CategoricalNetwork(nn.Module):
    def __init__(self, settings, config):
        super().__init__()
        self.n_actions, self.n_atoms = config.choices[0], settings.n_atoms
        self.register_buffer("atoms", torch.linspace(settings.v_min, settings.v_max, settings.n_atoms))
        self.layers = nn.Sequential(
            extend.Features(config),
            nn.Linear(config.inputs, settings.width),
            nn.ReLU(),
            nn.Linear(settings.width, settings.width),
            nn.ReLU(),
            nn.Linear(settings.width, self.n_actions * self.n_atoms),
        )

    def forward(self, observations):
        """Returns the logits, as [batch, actions, atoms]."""
        return self.layers(observations).view(-1, self.n_actions, self.n_atoms)

    def q_values(self, observations):
        return (self(observations).softmax(dim=2) * self.atoms).sum(dim=2)


class C51(extend.OffPolicyAgent):
    def __init__(self, settings, config, device):
        self.settings = settings
        super().__init__(config, device)

    def phases(self):
        return [{"network": CategoricalNetwork(self.settings, self.config)}]

    def targets(self):
        return ["network"]

    def actor_outputs(self, observations):
        return self.online.network.q_values(observations)

    @torch.no_grad()
    def projected_target(self, batch):
        """Algorithm 1 of the paper: shifts the atoms, and shares each one's probability between its neighbours."""
        settings, atoms = self.settings, self.target.network.atoms
        next_pmfs = self.target.network(batch.next_observations).softmax(dim=2)
        next_actions = (next_pmfs * atoms).sum(dim=2).argmax(dim=1)
        next_pmf = next_pmfs[torch.arange(next_pmfs.size(0)), next_actions]

        tz = (batch.rewards.unsqueeze(1) + batch.discounts.unsqueeze(1) * atoms).clamp(settings.v_min, settings.v_max)
        delta_z = (settings.v_max - settings.v_min) / (settings.n_atoms - 1)
        b = (tz - settings.v_min) / delta_z
        lower, upper = b.floor().long(), b.ceil().long().clamp(max=settings.n_atoms - 1)
        # Where b is a whole number, both neighbours are one atom, which would get no probability.
        lower[(upper > 0) & (lower == upper)] -= 1
        upper[(lower < settings.n_atoms - 1) & (lower == upper)] += 1

        m = torch.zeros_like(next_pmf)
        m.scatter_add_(1, lower, next_pmf * (upper.float() - b))
        m.scatter_add_(1, upper, next_pmf * (b - lower.float()))
        return m

    def loss(self, phase, batch, progress):
        m = self.projected_target(batch)
        log_pmfs = self.online.network(batch.observations).log_softmax(dim=2)
        actions = batch.actions.long().view(-1, 1, 1).expand(-1, 1, self.settings.n_atoms)
        log_pmf = log_pmfs.gather(1, actions).squeeze(1)
        cross_entropy = -(m * log_pmf).sum(dim=1)
        self.errors = cross_entropy.detach()
        loss = (batch.weights * cross_entropy).mean()
        self.record(loss=loss, q_values=(log_pmf.exp() * self.online.network.atoms).sum(dim=1).mean())
        return loss
