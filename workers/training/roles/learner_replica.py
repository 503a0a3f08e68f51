"""One device of a data-parallel learner. It has a copy of the networks, and computes its share of each gradient."""

import time
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np

from triga.kernels.config import AgentConfig, OffPolicyConfig
from triga.kernels.interfaces import Batch, DistributedAgent, Minibatch
from triga.workers.plugins.algorithms import load_algorithm
from triga.workers.training import messages
from triga.workers.training.roles.connection import CoordinatorConnection
from triga.workers.training.transport.packets import RoleMessage

_TIMING_SECONDS = 0.2


def replica_config(config: AgentConfig) -> AgentConfig:
    """A replica has no replay. It never ends a round early either, since only the whole batch may decide that."""
    if isinstance(config, OffPolicyConfig):
        return replace(config, partial_batches=True, capacity=config.envs, priorities=None, n_steps=1)
    return replace(config.without_early_stopping(), partial_batches=True)


class LearnerReplica:
    def __init__(self, agent: DistributedAgent, config: AgentConfig) -> None:
        self._agent = agent
        self._config = config
        self._batch_type: Any = Batch if isinstance(config, OffPolicyConfig) else Minibatch
        self._batch: Any = None

    def handle(self, request: RoleMessage) -> RoleMessage | None:
        """Carries out a request, and returns its reply if it has one."""
        match request:
            case messages.ComputeGradients():
                return self.compute_gradients(request)
            case messages.ApplyGradients():
                self._agent.apply(request.phase, request.gradients, request.progress)
            case messages.UpdateTarget():
                self._agent.update_target()
            case messages.LoadLearnerState(state):
                self._agent.load_state(state)
            case messages.TimeBatch():
                return messages.BatchTimed(self.time_batch())
        return None

    def time_batch(self) -> float:
        """Returns the seconds that the gradients of a whole batch take. The networks do not change."""
        config = self._config
        columns = {name: np.ones(config.batch_size, np.float32) for name in self._batch_type._fields}
        columns["actions"] = np.zeros((config.batch_size, config.action_size), np.float32)
        for name in columns.keys() & {"observations", "next_observations"}:
            columns[name] = np.ones((config.batch_size, config.observation_size), np.float32)
        batch = self._batch_type(**columns)
        times: list[float] = []
        while len(times) < 3 or sum(times) < _TIMING_SECONDS:
            began = time.perf_counter()
            self._agent.gradients(0, batch, 0)
            self._agent.finish()
            times.append(time.perf_counter() - began)
        self._agent.take_statistics()
        return min(times)

    def compute_gradients(self, request: messages.ComputeGradients) -> messages.GradientsComputed:
        agent = self._agent
        if request.batch:
            self._batch = self._batch_type(**request.batch)
        agent.take_statistics()
        gradients = {
            name: gradient if isinstance(gradient, np.ndarray) else gradient.cpu().numpy()
            for name, gradient in agent.gradients(request.phase, self._batch, request.progress, request.first).items()
        }
        td_errors = np.zeros(0, np.float32)
        if self._batch_type is Batch and request.phase == 0:
            td_errors = agent.td_errors(len(self._batch.observations))
        return messages.GradientsComputed(gradients, td_errors, agent.take_statistics())


def run_learner_replica(connection: CoordinatorConnection) -> NoReturn:
    job = connection.job
    spaces = connection.join(messages.SpacesSetup).spaces
    load_algorithm(job.spec.algorithm)
    if job.spec.settings.features_extractor:  # An extractor is built from the environment's observation space.
        instances, config = connection.open_environment(job.spec, spaces)
        instances.close_all()
    else:
        config = job.spec.settings.config(spaces, job.spec.steps, job.seed)
    config = replica_config(config)
    backend, agent = connection.create_on_backend(
        config, lambda backend: backend.create_agent(config, job.device.addresses[backend.name])
    )
    replica = LearnerReplica(agent, config)
    connection.send(messages.Ready(backend.name))
    while True:
        request = connection.receive()
        if isinstance(request, messages.ApplyGradients) and request.phase == 0:
            connection.work += 1
        if reply := replica.handle(request):
            connection.send(reply)
