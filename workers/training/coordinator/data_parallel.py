"""A learner on several devices. Each finds the gradient of its share of a batch, and all apply the same sum."""

import math
from collections import defaultdict
from typing import Any

import numpy as np

from triga.kernels.config import AgentConfig
from triga.kernels.interfaces import DistributedAgent, Floats, StateDict
from triga.workers.training.coordinator.remote_roles import RemoteRoles
from triga.workers.training.roles.learner_replica import LearnerReplica
from triga.workers.training.transport.packets import Packet


def split_bounds(shares: list[float], count: int) -> list[int]:
    return [0, *np.round(np.cumsum(shares) * count).astype(int).tolist()]


class DataParallelLearner:
    def __init__(self, agent: DistributedAgent, config: AgentConfig, crew: RemoteRoles) -> None:
        self._agent = agent
        self._config = config
        self._crew = crew
        self._others = crew.with_role("learner")
        self._own = LearnerReplica(agent, config)
        self._phases = len(config.phases)
        self._sums: dict[str, list[float]] = defaultdict(lambda: [0.0, 0])
        self.errors: Floats = np.zeros(0, np.float32)
        self._tell_others(Packet("time"))  # all at once, as they will work
        seconds = [
            self._own.batch_seconds(),
            *(crew.wait_for_reply(it, "time").facts["seconds"] for it in self._others),
        ]
        self.shares = [1 / each / sum(1 / other for other in seconds) for each in seconds]

    def update(self, batch: Any, progress: float) -> bool:
        """False if it ended the round instead."""
        count = len(batch.observations)
        bounds = split_bounds(self.shares, count)
        for phase in range(self._phases):
            if not self._config.is_due(phase, self._agent.updates):
                continue
            self._record(self._agent.take_statistics())
            statistics: dict[str, float] = defaultdict(float)
            gradients: StateDict = {}
            errors = []
            for size, (_, facts, arrays) in self._ask_each(batch, bounds, phase, progress):
                errors.append(arrays.pop("errors", self.errors[:0]))
                for name, value in facts.items():
                    statistics[name] += value * size / count
                for name, gradient in arrays.items():
                    gradients[name] = gradients.get(name, 0) + gradient * np.float32(size / count)
            self.errors = self.errors if phase else np.concatenate(errors)
            self._record(statistics)
            if statistics.get("approx_kl", 0) > 1.5 * getattr(self._config, "target_kl", math.inf):
                return False
            self._tell_all(Packet("apply", {"phase": phase, "progress": progress}, gradients))
        return True

    def update_target(self) -> None:
        self._tell_all(Packet("update_target"))

    def load_state(self, state: StateDict) -> None:
        self._tell_all(Packet("load", {}, state))

    def take_statistics(self) -> dict[str, float]:
        self._record(self._agent.take_statistics())
        means = {name: total / count for name, (total, count) in self._sums.items()}
        self._sums.clear()
        return means

    def _ask_each(self, batch: Any, bounds: list[int], phase: int, progress: float) -> list[tuple[int, Packet]]:
        """The size and the answer of each that has a share, in the batch's order."""
        asked = []
        for member, first, end in zip([None, *self._others], bounds, bounds[1:], strict=False):
            if first < end:
                arrays = {} if phase else {name: column[first:end] for name, column in batch._asdict().items()}
                parcel = Packet("gradients", {"phase": phase, "progress": progress, "first": first}, arrays)
                asked.append((member, end - first, parcel))
                if member:
                    self._crew.send(member, parcel)
        answers = [self._crew.wait_for_reply(it, "gradients") if it else self._own.handle(own) for it, _, own in asked]
        return [(size, answer) for (_, size, _), answer in zip(asked, answers, strict=True) if answer]

    def _record(self, statistics: dict[str, float]) -> None:
        for name, value in statistics.items():
            self._sums[name][0] += value
            self._sums[name][1] += 1

    def _tell_others(self, parcel: Packet) -> None:
        for member in self._others:
            self._crew.send(member, parcel)

    def _tell_all(self, parcel: Packet) -> None:
        self._tell_others(parcel)
        self._own.handle(parcel)
