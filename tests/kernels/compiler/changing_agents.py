"""Agents whose behaviour changes from call to call, so that one trace of them would be wrong."""

import itertools
import math
import random
import time
from typing import Any

import numpy as np
import torch
from torch import nn

from triga import extend


class SmallSettings(extend.EpsilonGreedySettings):
    agent_class: Any
    batch_size: int = 7
    buffer_size: int = 20

    def agent(self, config, device):
        return self.agent_class(config, device)


class Small(extend.OffPolicyAgent):
    """Regresses on rewards. A subclass changes `scale`, which multiplies them."""

    def phases(self):
        return [{"q": self.network()}]

    def network(self):
        return nn.Linear(self.config.inputs, self.config.choices[0])

    def targets(self):
        return []

    def actor_outputs(self, observations):
        return self.online.q(observations)

    def scale(self, batch, progress):
        return 1.0

    def loss(self, phase, batch, progress):
        scale = self.scale(batch, progress)
        q = self.online.q(batch.observations).gather(1, batch.actions.long()).squeeze(1)
        loss = (q - scale * batch.rewards).square().mean()
        self.record(loss=loss, scale=scale)
        return loss


class CounterOnTheAgent(Small):
    calls = 0

    def scale(self, batch, progress):
        self.calls += 1
        return 1 / self.calls


class CounterWithALateEffect(Small):
    def __init__(self, config, device):
        super().__init__(config, device)
        self.calls = 0

    def scale(self, batch, progress):
        self.calls += 1
        return 2.0 if self.calls > 10_000 else 1.0


class CounterInStepped(Small):
    def __init__(self, config, device):
        super().__init__(config, device)
        self.seen = {"steps": [0]}

    def scale(self, batch, progress):
        return 2.0 if self.seen["steps"][0] > 10_000 else 1.0

    def stepped(self, phase):
        self.seen["steps"][0] += 1


class CounterInChoose(Small):
    calls = 0

    def choose(self, observations, step):
        self.calls += 1
        return self.greedy(observations if self.calls < 10_000 else -observations)


class WarmingUp(nn.Linear):
    calls = 0

    def forward(self, x):
        self.calls += 1
        return super().forward(x) * (self.calls // 10_000 + 1)


class CounterOnAModule(Small):
    def network(self):
        return WarmingUp(self.config.inputs, self.config.choices[0])


class CounterOnTheClass(Small):
    calls = 0

    def scale(self, batch, progress):
        CounterOnTheClass.calls += 1
        return 2.0 if self.calls > 10_000 else 1.0


global_calls = 0


class GlobalCounter(Small):
    def scale(self, batch, progress):
        global global_calls
        global_calls += 1
        return 2.0 if global_calls > 10_000 else 1.0


def make_counter():
    calls = 0

    def count():
        nonlocal calls
        calls += 1
        return calls

    return count


class CounterInAClosure(Small):
    def __init__(self, config, device):
        super().__init__(config, device)
        self.count = make_counter()

    def scale(self, batch, progress):
        return 2.0 if self.count() > 10_000 else 1.0


class CounterFromItertools(Small):
    def __init__(self, config, device):
        super().__init__(config, device)
        self.counter = itertools.count()

    def scale(self, batch, progress):
        return 2.0 if next(self.counter) > 10_000 else 1.0


class CounterInAPythonGenerator(Small):
    def __init__(self, config, device):
        super().__init__(config, device)
        self.scales = (1.0 + call // 10_000 for call in range(10**9))

    def scale(self, batch, progress):
        return next(self.scales)


class CounterInAnArray(Small):
    def __init__(self, config, device):
        super().__init__(config, device)
        self.calls = np.zeros(1)

    def scale(self, batch, progress):
        self.calls[0] += 1
        return 2.0 if self.calls[0] > 10_000 else 1.0


class GrowingList(Small):
    def __init__(self, config, device):
        super().__init__(config, device)
        self.history = []

    def scale(self, batch, progress):
        self.history.append(None)
        return 2.0 if len(self.history) > 10_000 else 1.0


class ScheduledOptimiser(Small):
    def stepped(self, phase):
        self.optimisers[0].param_groups[0]["betas"] = (0.5, 0.9) if self.updates > 10_000 else (0.9, 0.999)


class BranchOnProgress(Small):
    def scale(self, batch, progress):
        if 0.61 < progress < 0.62:
            return 3.0
        return 1.0


class BranchOnUpdates(Small):
    def scale(self, batch, progress):
        if self.updates % 3 == 2 or self.updates > 10_000:
            return batch.discounts.mean()
        return 1.0


class SkipsOnUpdates(Small):
    def phases(self):
        return [*super().phases(), {"offset": nn.Parameter(torch.zeros(1))}]

    def loss(self, phase, batch, progress):
        if phase == 0:
            return super().loss(phase, batch, progress)
        if self.updates < 10_000 and self.updates % 4:
            return None
        return (self.online.offset - batch.rewards).square().mean()


class BranchOnStep(Small):
    def choose(self, observations, step):
        if step > 10_000:
            return self.greedy(-observations)
        return self.greedy(observations)


class ArithmeticOnProgress(Small):
    def scale(self, batch, progress):
        return (1 - progress) ** 2 + 0.999**self.updates + 1 / (1 + self.updates // 2)


class LimitsOnProgress(Small):
    def scale(self, batch, progress):
        return min(1.0, 2 * progress) + max(0.1, 1 - self.updates / 5000)


class MathOnProgress(Small):
    def scale(self, batch, progress):
        return 0.5 * (1 + math.cos(math.pi * progress)) + math.exp(-progress)


class NumpyOnProgress(Small):
    def scale(self, batch, progress):
        return float(np.interp(progress, [0, 0.5, 1], [1, 3, 0]))


class TableByProgress(Small):
    def scale(self, batch, progress):
        return [1.0, 0.5, 0.25, 0.1][int(3 * progress)]


class DrawFromNumpy(Small):
    def scale(self, batch, progress):
        return np.random.uniform(0.5, 1.5)


class RareDrawFromRandom(Small):
    def scale(self, batch, progress):
        return 2.0 if random.random() < 1e-4 else 1.0


class DrawFromAGenerator(Small):
    def __init__(self, config, device):
        super().__init__(config, device)
        self.rng = np.random.default_rng(config.seed)

    def scale(self, batch, progress):
        return 2.0 if self.rng.random() < 1e-4 else 1.0


class NoiseFromAGenerator(DrawFromAGenerator):
    def choose(self, observations, step):
        noise = self.rng.standard_normal(observations.shape, np.float32)
        return self.greedy(observations + noise)


class DrawFromANewGenerator(Small):
    def scale(self, batch, progress):
        return 2.0 if np.random.default_rng().random() < 1e-4 else 1.0


class Clock(Small):
    def __init__(self, config, device):
        super().__init__(config, device)
        self.started = time.monotonic()

    def scale(self, batch, progress):
        return 2.0 if time.monotonic() - self.started > 3600 else 1.0


class MutatedTensor(Small):
    def __init__(self, config, device):
        super().__init__(config, device)
        self.mean_reward = torch.zeros(())

    def scale(self, batch, progress):
        self.mean_reward.lerp_(batch.rewards.abs().mean(), 0.1)
        return self.mean_reward.clone()


class ReboundTensor(Small):
    def __init__(self, config, device):
        super().__init__(config, device)
        self.mean_reward = torch.zeros(())

    def scale(self, batch, progress):
        self.mean_reward = 0.9 * self.mean_reward + 0.1 * batch.rewards.abs().mean()
        return self.mean_reward


class BufferAsACounter(Small):
    def network(self):
        network = super().network()
        network.register_buffer("calls", torch.zeros((), dtype=torch.long))
        return network

    def scale(self, batch, progress):
        self.online.q.calls += 1
        return 1 + 1 / self.online.q.calls


class ReboundBuffer(Small):
    def network(self):
        network = super().network()
        network.register_buffer("mean_reward", torch.zeros(()))
        return network

    def scale(self, batch, progress):
        self.online.q.mean_reward = 0.9 * self.online.q.mean_reward + 0.1 * batch.rewards.abs().mean()
        return self.online.q.mean_reward


class Item(Small):
    def scale(self, batch, progress):
        return 1 / (1 + batch.rewards.abs().mean().item())


class BranchOnData(Small):
    def scale(self, batch, progress):
        if batch.rewards.max() > 3:
            return 0.5
        return 1.0


class Combined(SkipsOnUpdates, BranchOnStep, BufferAsACounter):
    def scale(self, batch, progress):
        parts = (BranchOnProgress, ArithmeticOnProgress, BufferAsACounter, Item)
        return sum(part.scale(self, batch, progress) for part in parts)


class ShapeFromData(Small):
    def scale(self, batch, progress):
        return 1 / len(batch.rewards[batch.discounts > 0])


class UnsupportedOperation(Small):
    def scale(self, batch, progress):
        return torch.linalg.svdvals(self.online.q.weight)[0]


def every(interval):
    calls = 0

    def is_due():
        nonlocal calls
        calls += 1
        return calls % interval == 0

    return is_due


class CounterInOneOfTwoClosures(Small):
    def __init__(self, config, device):
        super().__init__(config, device)
        self.is_due, self.is_unused = every(100), every(500)

    def scale(self, batch, progress):
        return 7.0 if self.is_due() else 1.0


class UpdatesInASet(Small):
    def scale(self, batch, progress):
        return 5.0 if self.updates in {1000, 2000} else 1.0


class NeedsAnEvenBatch(Small):
    def __init__(self, config, device):
        super().__init__(config, device)
        if config.batch_size % 2:
            raise ValueError("batch_size must be even.")


class HasAPhaseWithoutALoss(Small):
    """It also counts past float32's integers, reads the number of environments, and has a long chain of operations."""

    def __init__(self, config, device):
        super().__init__(config, device)
        self.online.register_buffer("wins", torch.tensor(2**30))

    def phases(self):
        return [*super().phases(), {"temperature": nn.Parameter(torch.ones(1))}]

    def scale(self, batch, progress):
        self.online.wins += (batch.rewards > 0).sum()
        self.record(wins=self.online.wins - 2**30)
        factor = batch.discounts.mean()
        for _ in range(200):
            factor = 0.99 * factor + 0.01
        return factor + self.updates * self.config.envs % 3

    def loss(self, phase, batch, progress):
        if phase == 0:
            return super().loss(phase, batch, progress)
        self.record(temperature=self.online.temperature.sum())
        return None
