"""Ways of writing an agent that are common in RL, beyond those of the papers. Each must compile and match torch."""

import pytest
import torch
from torch import distributions, nn
from torch.nn import functional
from torch.nn.utils import parametrizations

from tests.kernels.compiler import agents
from tests.kernels.compiler.changing_agents import Small, SmallSettings
from triga.kernels.compiler.check import check_kernel

pytestmark = pytest.mark.long


class NoisyLinear(nn.Linear):
    def __init__(self, inputs, outputs):
        super().__init__(inputs, outputs)
        self.sigma = nn.Parameter(torch.full_like(self.weight, 0.1))
        self.register_buffer("epsilon", torch.zeros_like(self.weight))

    def reset_noise(self):
        inputs, outputs = (x.sign().mul_(x.abs().sqrt_()) for x in map(torch.randn, self.weight.shape[::-1]))
        self.epsilon.copy_(outputs.outer(inputs))

    def forward(self, x):
        return functional.linear(x, self.weight + self.sigma * self.epsilon, self.bias)


class NoisyNetwork(Small):
    def network(self):
        return NoisyLinear(5, 3)

    def stepped(self, phase):
        self.online.q.reset_noise()


class NormalisedWeights(Small):
    def network(self):
        first, second = parametrizations.spectral_norm(nn.Linear(5, 8)), parametrizations.weight_norm(nn.Linear(8, 3))
        return nn.Sequential(first, nn.ReLU(), second)


class GradientPenalty(Small):
    def network(self):
        return nn.Sequential(nn.Linear(5, 8), nn.Tanh(), nn.Linear(8, 3))

    def loss(self, phase, batch, progress):
        observations = batch.observations.clone().requires_grad_()
        (slopes,) = torch.autograd.grad(self.online.q(observations).sum(), observations, create_graph=True)
        return super().loss(phase, batch, progress) + (slopes.norm(dim=1) - 1).square().mean()


class JointBatch(Small):
    """CrossQ normalises the observations and the next observations together."""

    def network(self):
        return nn.Sequential(nn.Linear(5, 8), nn.ReLU(), nn.BatchNorm1d(8), nn.Linear(8, 3))

    def loss(self, phase, batch, progress):
        q, next_q = self.online.q(torch.cat([batch.observations, batch.next_observations])).chunk(2)
        return functional.mse_loss(q[:, 0], batch.rewards + batch.discounts * next_q.amax(1).detach())


class RandomSubset(Small):
    """REDQ takes the minimum over a random subset of its critics."""

    def scale(self, batch, progress):
        return self.online.q(batch.next_observations).T[torch.randperm(3)[:2]].amin(0).mean()


class Attention(Small):
    def network(self):
        encoder = nn.TransformerEncoderLayer(4, 2, 8, dropout=0, batch_first=True)
        return nn.Sequential(nn.Unflatten(1, (5, 1)), nn.Linear(1, 4), encoder, nn.Flatten(), nn.Linear(20, 3))


class GumbelActing(Small):
    def choose(self, observations, step):
        q = self.online.q(torch.Tensor(observations).to(self.device))
        noise = -distributions.Exponential(torch.ones_like(q)).sample().log()
        return (q + noise).argmax(1, keepdim=True).cpu().numpy()


class PolyakByHand(Small):
    def targets(self):
        return ["q"]

    def stepped(self, phase):
        for online, target in zip(self.online.parameters(), self.target.parameters(), strict=True):
            target.data.mul_(0.9)
            torch.add(target.data, online.data, alpha=0.1, out=target.data)


@pytest.mark.parametrize(
    "agent_class",
    [NoisyNetwork, NormalisedWeights, GradientPenalty, JointBatch, RandomSubset, Attention, GumbelActing, PolyakByHand],
)
def test_an_idiom_compiles_and_passes_the_check(cpu, agent_class):
    config = agents.config_for(SmallSettings(agent_class=agent_class))
    kernel = agents.kernel_on("avx512", config, cpu)
    check_kernel(kernel, config)
    assert kernel.updates
