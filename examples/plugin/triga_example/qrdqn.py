"""Quantile-regression DQN (Dabney et al., 2018), as a whole algorithm in torch.

The base classes provide the replay with n-step returns and priorities, exploration, masks, normalisation, checkpoints
and evaluation. This file adds the settings, the network and the loss.
"""

from itertools import pairwise
from typing import ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import huber_loss

from triga import extend


class QrDqnSettings(extend.EpsilonGreedySettings):
    """Each field appears in the launch form, with its description as help."""

    title: ClassVar[str] = "QR-DQN"

    net_arch: extend.Layers = Field([64, 64], description="The width of each hidden layer.")
    n_quantiles: extend.Whole = Field(32, ge=1, le=1000, description="Quantiles of each action's return.")
    kappa: extend.Number = Field(1.0, gt=0, description="The error at which the loss turns from squared to linear.")

    def agent(self, config: extend.OffPolicyConfig, device: str) -> "QrDqn":
        return QrDqn(self, config, device)


class Quantiles(nn.Module):
    """Maps observations to [batch, actions, quantiles]."""

    def __init__(self, settings: QrDqnSettings, config: extend.OffPolicyConfig) -> None:
        super().__init__()
        self.shape = (config.choices[0], settings.n_quantiles)
        widths = [config.inputs, *settings.net_arch]
        self.layers = nn.Sequential(extend.Features(config))
        for inputs, outputs in pairwise(widths):
            self.layers.extend([nn.Linear(inputs, outputs), nn.ReLU()])
        self.layers.append(nn.Linear(widths[-1], self.shape[0] * self.shape[1]))

    def forward(self, observations: Tensor) -> Tensor:
        return self.layers(observations).unflatten(1, self.shape)


class QrDqn(extend.OffPolicyAgent):
    def __init__(self, settings: QrDqnSettings, config: extend.OffPolicyConfig, device: str) -> None:
        self.settings = settings
        super().__init__(config, device)
        self.levels = (torch.arange(settings.n_quantiles, device=device) + 0.5) / settings.n_quantiles

    def phases(self) -> list[dict[str, nn.Module]]:
        """One optimiser trains one network, which becomes `self.online.quantiles`."""
        return [{"quantiles": Quantiles(self.settings, self.config)}]

    def targets(self) -> list[str]:
        """`self.target.quantiles` follows it every target_update_interval steps."""
        return ["quantiles"]

    def actor_outputs(self, observations: Tensor) -> Tensor:
        """The greedy action is the allowed one with the highest output."""
        return self.online.quantiles(observations).mean(2)

    def loss(self, phase: int, batch: extend.Batch, progress: float) -> Tensor:
        samples = torch.arange(len(batch.rewards), device=self.device)
        with torch.no_grad():
            next_quantiles = self.target.quantiles(batch.next_observations)
            next_q = next_quantiles.mean(2)
            if self.config.masked:
                next_q = next_q.masked_fill(batch.next_observations[:, self.config.features :] == 0, -torch.inf)
            # A discount is zero where the episode terminated, so termination needs no case of its own.
            targets = batch.rewards[:, None] + batch.discounts[:, None] * next_quantiles[samples, next_q.argmax(1)]
        predicted = self.online.quantiles(batch.observations)[samples, batch.actions[:, 0].long()]

        # The loss compares each predicted quantile with each target, in tensors of [batch, predicted, target].
        quantiles, targets = torch.broadcast_tensors(predicted[:, :, None], targets[:, None, :])
        errors = huber_loss(quantiles, targets, reduction="none", delta=self.settings.kappa) / self.settings.kappa
        quantile_weights = (self.levels[:, None] - (targets < quantiles).float()).abs()
        losses = (quantile_weights * errors).mean(2).sum(1)

        self.errors = losses  # the priorities, if the replay has any
        loss = (batch.weights * losses).mean()
        self.record(loss=loss, spread=(predicted[:, -1] - predicted[:, 0]).mean())  # train/loss and train/spread
        return loss
