"""One of a learner's several devices. It has a copy of the networks, for its part of each batch."""

import time
from dataclasses import replace
from typing import Any

import numpy as np

from triga.core.spaces import Spaces
from triga.kernels.config import AgentConfig, OffPolicyConfig
from triga.kernels.interfaces import Batch, DistributedAgent, Minibatch
from triga.workers.backends import selection
from triga.workers.training.roles.connection import CoordinatorConnection
from triga.workers.training.transport.packets import Packet

_TIMING_SECONDS = 0.2


def replica_config(config: AgentConfig) -> AgentConfig:
    """Only the whole batch may end a round early."""
    if isinstance(config, OffPolicyConfig):
        return replace(config, partial_batches=True, capacity=config.envs, priorities=None, n_steps=1)
    return replace(config.without_early_stopping(), partial_batches=True)


class LearnerReplica:
    def __init__(self, agent: DistributedAgent, config: AgentConfig) -> None:
        self._agent = agent
        self._config = config
        self._kind: Any = Batch if isinstance(config, OffPolicyConfig) else Minibatch
        self._batch: Any = None

    def batch_seconds(self) -> float:
        """For a whole batch's gradients. The networks are left as they were."""
        config, times = self._config, list[float]()
        widths = {"observations": config.observation_size, "actions": config.action_size}
        widths["next_observations"] = config.observation_size
        shapes = [
            (config.batch_size, widths[name]) if name in widths else config.batch_size for name in self._kind._fields
        ]
        batch = self._kind(*(np.ones(shape, np.float32) for shape in shapes))
        batch.actions[:] = 0
        while len(times) < 3 or sum(times) < _TIMING_SECONDS:
            began = time.perf_counter()
            self._agent.gradients(0, batch, 0)
            self._agent.finish()
            times.append(time.perf_counter() - began)
        self._agent.take_statistics()
        return min(times)

    def handle(self, parcel: Packet) -> Packet | None:
        agent, (kind, facts, arrays) = self._agent, parcel
        if kind == "gradients":
            return self._gradients(parcel)
        if kind == "apply":
            agent.apply(facts["phase"], arrays, facts["progress"])
        elif kind == "update_target":
            agent.update_target()
        elif kind == "load":
            agent.load_state(arrays)
        return None

    def _gradients(self, parcel: Packet) -> Packet:
        agent, (kind, facts, arrays) = self._agent, parcel
        self._batch = self._kind(**arrays) if arrays else self._batch
        agent.take_statistics()
        found = agent.gradients(facts["phase"], self._batch, facts["progress"], facts["first"])
        answer = {name: it if isinstance(it, np.ndarray) else it.cpu().numpy() for name, it in found.items()}
        if self._kind is Batch and not facts["phase"]:
            answer["errors"] = agent.td_errors(len(self._batch.observations))
        return Packet(kind, agent.take_statistics(), answer)


def run_learner_replica(post: CoordinatorConnection) -> None:
    job, spaces = post.job, Spaces(**post.arrive().facts["spaces"])
    config = replica_config(job.spec.settings.config(spaces, job.spec.steps, job.seed))
    backend = selection.choose_backend(post.seat.backend, config, job.device).backend
    mate = LearnerReplica(backend.create_agent(config, job.device.addresses[backend.name]), config)
    post.tell("ready", backend=backend.name)
    while True:
        parcel = post.next()[1]
        post.work += parcel.kind == "apply" and not parcel.facts["phase"]
        if parcel.kind == "time":
            post.tell("time", seconds=mate.batch_seconds())
        elif answer := mate.handle(parcel):
            post.exchange.send(post.lead, answer)
