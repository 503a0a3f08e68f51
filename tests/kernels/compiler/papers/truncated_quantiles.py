"""Truncated quantile critics (Kuznetsov et al., 2020), with TD3's delayed actor (Fujimoto et al., 2018)."""

import math

import torch
from pydantic import Field
from torch import nn
from torch.distributions import Normal
from torch.nn import functional

from triga import extend

CRITICS, ACTOR, TEMPERATURE = range(3)


class TruncatedQuantilesSettings(extend.ContinuousSettings):
    width: extend.Whole = Field(64, ge=1)
    n_critics: extend.Whole = Field(2, ge=1)
    n_quantiles: extend.Whole = Field(25, ge=1)
    dropped_per_critic: extend.Whole = Field(2, ge=0)
    policy_delay: extend.Whole = Field(2, ge=1)

    def agent(self, config, device):
        return TruncatedQuantiles(self, config, device)


def mlp(inputs, width, outputs):
    return nn.Sequential(
        nn.Linear(inputs, width),
        nn.ReLU(inplace=True),
        nn.Linear(width, width),
        nn.ReLU(inplace=True),
        nn.Linear(width, outputs),
    )


class Actor(nn.Module):
    def __init__(self, settings, config):
        super().__init__()
        self.features = extend.Features(config)
        self.layers = mlp(config.inputs, settings.width, 2 * config.dimensions)

    def forward(self, observations):
        mean, log_std = self.layers(self.features(observations)).chunk(2, dim=-1)
        return Normal(mean, log_std.clamp(-20, 2).exp())

    def sample(self, observations):
        normal = self(observations)
        u = normal.rsample()
        log_determinant = 2 * (math.log(2) - u - functional.softplus(-2 * u))
        return torch.tanh(u), (normal.log_prob(u) - log_determinant).sum(dim=-1, keepdim=True)


class Critics(nn.Module):
    def __init__(self, settings, config):
        super().__init__()
        self.features = extend.Features(config)
        inputs = config.inputs + config.dimensions
        self.nets = nn.ModuleList(mlp(inputs, settings.width, settings.n_quantiles) for _ in range(settings.n_critics))

    def forward(self, observations, actions):
        """Returns [batch, critics, quantiles]."""
        inputs = torch.cat([self.features(observations), actions], dim=1)
        return torch.stack([net(inputs) for net in self.nets], dim=1)


def quantile_huber_losses(quantiles, targets):
    delta = targets[:, None, None, :] - quantiles[:, :, :, None]
    huber = torch.where(delta.abs() > 1, delta.abs() - 0.5, delta**2 * 0.5)
    n_quantiles = quantiles.shape[2]
    tau = torch.arange(n_quantiles, device=quantiles.device).float() / n_quantiles + 1 / 2 / n_quantiles
    return (torch.abs(tau[None, None, :, None] - (delta < 0).float()) * huber).mean(dim=(1, 2, 3))


class TruncatedQuantiles(extend.OffPolicyAgent):
    def __init__(self, settings, config, device):
        self.settings = settings
        self.target_entropy = -float(config.dimensions)
        super().__init__(config, device)

    def phases(self):
        return [
            {"critics": Critics(self.settings, self.config)},
            {"actor": Actor(self.settings, self.config)},
            {"log_alpha": nn.Parameter(torch.zeros(()))},
        ]

    def targets(self):
        return ["critics"]

    def actor_outputs(self, observations):
        return self.online.actor(observations).mean

    def choose(self, observations, step):
        with torch.no_grad():
            observations = torch.as_tensor(observations, dtype=torch.float32, device=self.device)
            actions = self.online.actor(observations).sample().tanh()
        return actions.cpu().numpy().clip(-0.999, 0.999)

    def loss(self, phase, batch, progress):
        if phase == CRITICS:
            return self.critic_loss(batch)
        if self.updates % self.settings.policy_delay != 0:
            return None
        actions, log_pi = self.online.actor.sample(batch.observations)
        if phase == TEMPERATURE:
            self.record(alpha=self.online.log_alpha.exp(), entropy=-log_pi.mean())
            return -self.online.log_alpha * (log_pi + self.target_entropy).detach().mean()
        q = self.online.critics(batch.observations, actions).mean(2).mean(1, keepdim=True)
        loss = (self.online.log_alpha.exp().detach() * log_pi - q).mean()
        self.record(actor_loss=loss)
        return loss

    def critic_loss(self, batch):
        settings = self.settings
        with torch.no_grad():
            next_actions, next_log_pi = self.online.actor.sample(batch.next_observations)
            next_z = self.target.critics(batch.next_observations, next_actions)
            sorted_z, _ = torch.sort(next_z.reshape(len(next_z), -1))
            kept = sorted_z[:, : settings.n_critics * (settings.n_quantiles - settings.dropped_per_critic)]
            soft_z = kept - self.online.log_alpha.exp() * next_log_pi
            targets = batch.rewards.view(-1, 1) + batch.discounts.view(-1, 1) * soft_z
        self.errors = quantile_huber_losses(self.online.critics(batch.observations, batch.actions), targets)
        loss = (batch.weights * self.errors).mean()
        self.record(loss=loss)
        return loss

    def stepped(self, phase):
        if phase == CRITICS:
            self.update_target()
        elif phase == TEMPERATURE:
            with torch.no_grad():
                self.online.log_alpha.clamp_(min=-10, max=2)
