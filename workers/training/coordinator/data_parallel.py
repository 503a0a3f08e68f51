"""A learner on several devices. Each computes the gradient of its share of a batch, and all apply the same sum."""

from collections import Counter, defaultdict
from typing import Any

import numpy as np

from triga.core.errors import BadInput
from triga.kernels import networks
from triga.kernels.config import AgentConfig
from triga.kernels.interfaces import DistributedAgent, Floats, StateDict
from triga.workers.training import messages
from triga.workers.training.coordinator.remote_roles import RemoteRoles
from triga.workers.training.roles.learner_replica import LearnerReplica
from triga.workers.training.transport.packets import RoleMessage


def split_bounds(shares: list[float], count: int) -> list[int]:
    return [0, *np.round(np.cumsum(shares) * count).astype(int).tolist()]


class DataParallelLearner:
    def __init__(self, agent: DistributedAgent, config: AgentConfig, roles: RemoteRoles) -> None:
        self._agent = agent
        self._config = config
        self._roles = roles
        self._peers = roles.with_role("learner")
        self._local = LearnerReplica(agent, config)
        self._phases = len(agent.state()[networks.STEPS])  # A plug-in's config does not list them.
        self._statistic_sums: dict[str, float] = defaultdict(float)
        self._statistic_counts: Counter[str] = Counter()
        self.td_errors: Floats = np.zeros(0, np.float32)
        for peer in self._peers:  # The replicas are timed at the same time, as that is how they will work.
            roles.send(peer, messages.TimeBatch())
        speeds = [1 / self._local.time_batch()]
        speeds += [1 / roles.wait_for_reply(peer, messages.BatchTimed).seconds for peer in self._peers]
        self.shares = [speed / sum(speeds) for speed in speeds]  # The local replica's share comes first.

    def update(self, batch: Any, progress: float) -> bool:
        """Returns False if the KL divergence, or a loss of None, ended the round instead."""
        count, updates_before = len(batch.observations), self._agent.updates
        for phase in range(self._phases):
            if not self._config.is_due(phase, self._agent.updates):
                continue
            self._record(self._agent.take_statistics())
            statistics: dict[str, float] = defaultdict(float)
            gradients: StateDict = {}
            replies = self._compute_gradients(batch, phase, progress)
            if len({bool(reply.gradients) for _, reply in replies}) > 1:
                message = "The loss was None for only some shares of a batch, so this plug-in needs a single learner."
                raise BadInput.at("placement.learner", message)
            for size, reply in replies:
                for name, value in reply.statistics.items():
                    statistics[name] += value * size / count
                for name, gradient in reply.gradients.items():
                    gradients[name] = gradients.get(name, 0) + gradient * np.float32(size / count)
            if phase == 0:
                self.td_errors = np.concatenate([reply.td_errors for _, reply in replies])
            self._record(statistics)
            if statistics.get("approx_kl", 0) > self._config.kl_limit:
                return False
            if gradients:
                self._broadcast(messages.ApplyGradients(phase, progress, gradients))
        return self._agent.updates > updates_before

    def update_target(self) -> None:
        self._broadcast(messages.UpdateTarget())

    def load_state(self, state: StateDict) -> None:
        self._broadcast(messages.LoadLearnerState(state))

    def take_statistics(self) -> dict[str, float]:
        self._record(self._agent.take_statistics())
        means = {name: total / self._statistic_counts[name] for name, total in self._statistic_sums.items()}
        self._statistic_sums.clear()
        self._statistic_counts.clear()
        return means

    def _compute_gradients(
        self, batch: Any, phase: int, progress: float
    ) -> list[tuple[int, messages.GradientsComputed]]:
        """Returns the size and the result of each share that is not empty, in the batch's order."""
        bounds = split_bounds(self.shares, len(batch.observations))

        def request_for(first: int, end: int) -> messages.ComputeGradients:
            share = {name: column[first:end] for name, column in batch._asdict().items()} if phase == 0 else {}
            return messages.ComputeGradients(phase, progress, first, share)

        sizes = {}
        for peer, first, end in zip(self._peers, bounds[1:-1], bounds[2:], strict=True):
            if first < end:
                sizes[peer] = end - first
                self._roles.send(peer, request_for(first, end))
        local_size, replies = bounds[1], []
        if local_size:
            replies.append((local_size, self._local.compute_gradients(request_for(0, local_size))))
        for peer, size in sizes.items():
            replies.append((size, self._roles.wait_for_reply(peer, messages.GradientsComputed)))
        return replies

    def _record(self, statistics: dict[str, float]) -> None:
        for name, value in statistics.items():
            self._statistic_sums[name] += value
            self._statistic_counts[name] += 1

    def _broadcast(self, request: RoleMessage) -> None:
        for peer in self._peers:
            self._roles.send(peer, request)
        self._local.handle(request)
