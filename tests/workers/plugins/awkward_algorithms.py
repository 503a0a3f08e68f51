"""Plug-ins that cannot be compiled, or whose batch cannot be split among learners."""

import torch
from torch import nn

from triga import extend


class AwkwardSettings(extend.EpsilonGreedySettings):
    quirk: str = ""

    def agent(self, config, device):
        return Awkward(self.quirk, config, device)


class Awkward(extend.OffPolicyAgent):
    def __init__(self, quirk, config, device):
        self.quirk = quirk
        super().__init__(config, device)

    def phases(self):
        middle = {"dropout": nn.Dropout(0.5), "batch_norm": nn.BatchNorm1d(8)}.get(self.quirk, nn.ReLU())
        return [{"q": nn.Sequential(nn.Linear(self.config.inputs, 8), middle, nn.Linear(8, self.config.choices[0]))}]

    def targets(self):
        return []

    def actor_outputs(self, observations):
        return self.online.q(observations)

    def loss(self, phase, batch, progress):
        errors = self.online.q(batch.observations).gather(1, batch.actions.long()).squeeze(1) - batch.rewards
        if self.quirk == "centred":
            errors = errors - errors.mean()
        loss = (errors**2).sum() if self.quirk == "sum" else (errors**2).mean()
        if self.quirk == "singular_values":
            loss = loss + torch.linalg.svdvals(self.online.q[0].weight).sum()
        self.record(loss=loss)
        return loss
