"""V-MPO (Song et al., 2020) for Discrete actions. Its trust region is around a copy of the actor that lags behind."""

import math

import torch
from pydantic import Field
from torch import nn
from torch.distributions import Categorical, kl_divergence
from torch.nn import functional

from triga import extend


class VmpoSettings(extend.OnPolicySettings):
    epsilon_eta: extend.Number = Field(0.01, gt=0)
    epsilon_alpha: extend.Number = Field(0.05, gt=0)
    target_period: extend.Whole = Field(10, ge=1)

    def agent(self, config, device):
        return Vmpo(self, config, device)


class Vmpo(extend.OnPolicyAgent):
    def __init__(self, settings, config, device):
        self.settings = settings
        super().__init__(config, device)

    def phases(self):
        (networks,) = super().phases()
        return [{**networks, "eta": nn.Parameter(torch.tensor(1.0)), "alpha": nn.Parameter(torch.tensor(5.0))}]

    def targets(self):
        return ["actor"]

    def loss(self, phase, batch, progress):
        settings, eta, alpha = self.settings, self.online.eta, self.online.alpha
        log_probabilities, entropies, values, *_ = self.judge(batch.observations, batch.actions)

        # Only the half of the batch with the highest advantages trains the policy.
        advantages, best = torch.topk(batch.advantages, len(batch.advantages) // 2)
        psi = functional.softmax(advantages / eta.detach(), dim=0)
        policy_loss = -(psi * log_probabilities[best]).sum()
        eta_loss = eta * (settings.epsilon_eta + torch.logsumexp(advantages / eta, dim=0) - math.log(len(advantages)))

        with torch.no_grad():
            old_policy = Categorical(logits=self.target.actor(self.online.features(batch.observations)))
        kl = kl_divergence(old_policy, Categorical(logits=self.actor_outputs(batch.observations))).mean()
        alpha_loss = alpha * (settings.epsilon_alpha - kl.detach()) + alpha.detach() * kl

        value_loss = 0.5 * functional.mse_loss(values, batch.returns)
        loss = policy_loss + eta_loss + alpha_loss + value_loss
        self.record(loss=loss, kl=kl, eta=eta, alpha=alpha, entropy=entropies.mean())
        return loss

    def stepped(self, phase):
        self.online.eta.data.clamp_(min=1e-8)
        self.online.alpha.data.clamp_(min=1e-8)
        if self.updates % self.settings.target_period == 0:
            self.target.actor.load_state_dict(self.online.actor.state_dict())
