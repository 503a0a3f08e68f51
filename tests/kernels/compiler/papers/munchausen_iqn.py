"""Implicit quantile networks (Dabney et al., 2018) with the Munchausen target (Vieillard, Pietquin and Geist, 2020)."""

import math

import torch
from pydantic import Field
from torch import nn
from torch.nn import functional

from triga import extend


class MunchausenIqnSettings(extend.EpsilonGreedySettings):
    width: extend.Whole = Field(64, ge=1)
    n_cosines: extend.Whole = Field(64, ge=1)
    n_taus: extend.Whole = Field(8, ge=1)
    n_target_taus: extend.Whole = Field(8, ge=1)
    n_policy_taus: extend.Whole = Field(32, ge=1)
    kappa: extend.Number = Field(1.0, gt=0)
    temperature: extend.Number = Field(0.03, gt=0)
    alpha: extend.Number = 0.9
    log_policy_floor: extend.Number = -1.0

    def agent(self, config, device):
        return MunchausenIqn(self, config, device)


class ImplicitQuantileNetwork(nn.Module):
    def __init__(self, settings, config):
        super().__init__()
        width = settings.width
        self.n_cosines = settings.n_cosines
        self.psi = nn.Sequential(extend.Features(config), nn.Linear(config.inputs, width), nn.ReLU())
        self.phi = nn.Linear(settings.n_cosines, width)
        self.f = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, config.choices[0]))

    def forward(self, observations, n_taus):
        """Returns quantiles as [batch, taus, actions], and the levels that were drawn for them."""
        taus = torch.rand(observations.shape[0], n_taus, 1, device=observations.device)
        i_pi = math.pi * torch.arange(self.n_cosines, dtype=torch.float32, device=observations.device)
        embedding = functional.relu(self.phi(torch.cos(taus * i_pi)))
        return self.f(self.psi(observations).unsqueeze(1) * embedding), taus


class MunchausenIqn(extend.OffPolicyAgent):
    def __init__(self, settings, config, device):
        self.settings = settings
        super().__init__(config, device)

    def phases(self):
        return [{"z": ImplicitQuantileNetwork(self.settings, self.config)}]

    def targets(self):
        return ["z"]

    def actor_outputs(self, observations):
        quantiles, _ = self.online.z(observations, self.settings.n_policy_taus)
        return quantiles.mean(dim=1)

    def scaled_log_policy(self, q):
        """Returns τ ln π, in the stable form of the Munchausen paper's appendix."""
        temperature = self.settings.temperature
        advantages = q - q.max(dim=1, keepdim=True)[0]
        return advantages - temperature * torch.logsumexp(advantages / temperature, dim=1, keepdim=True)

    def loss(self, phase, batch, progress):
        settings, actions = self.settings, batch.actions.long()
        with torch.no_grad():
            next_z, _ = self.target.z(batch.next_observations, settings.n_target_taus)
            next_q = next_z.mean(dim=1)
            next_policy = functional.softmax(next_q / settings.temperature, dim=-1)
            soft_z = next_z - self.scaled_log_policy(next_q)[:, None, :]
            next_values = torch.einsum("ba,bta->bt", next_policy, soft_z)

            q = self.target.z(batch.observations, settings.n_target_taus)[0].mean(dim=1)
            bonus = self.scaled_log_policy(q).gather(1, actions).clamp(min=settings.log_policy_floor, max=0)
            targets = batch.rewards[:, None] + settings.alpha * bonus + batch.discounts[:, None] * next_values

        z, taus = self.online.z(batch.observations, settings.n_taus)
        z = z.gather(2, actions.unsqueeze(-1).repeat(1, settings.n_taus, 1))
        delta = targets.unsqueeze(1) - z  # [batch, taus, target taus]
        kappa = settings.kappa
        huber = torch.where(delta.abs() <= kappa, 0.5 * delta.pow(2), kappa * (delta.abs() - 0.5 * kappa))
        rho = torch.abs(taus - (delta.detach() < 0).float()) * huber / kappa
        self.errors = delta.detach().abs().mean(dim=(1, 2))
        loss = (batch.weights * rho.sum(dim=1).mean(dim=1)).mean()
        self.record(loss=loss, munchausen_bonus=bonus.mean())
        return loss
