"""The driver of A3C. Its agents' environments are on this host, or with remote actors if the run is split."""

import time

from triga.core.protocol import RoleStatistics
from triga.kernels.config import OnPolicyConfig
from triga.kernels.interfaces import A3cServer
from triga.workers.backends.interface import Backend
from triga.workers.backends.selection import create_with_fallback
from triga.workers.envs.info_metrics import InfoMeans
from triga.workers.envs.subprocess_vec_env import SubprocessVecEnv
from triga.workers.training import env_setup
from triga.workers.training.a3c.env_groups import EnvGroups, LocalEnvGroup, ProcessEnvGroups, RemoteEnvGroups
from triga.workers.training.a3c.loop import A3cLoop, SharedModel
from triga.workers.training.coordinator.performance_monitor import STATISTICS_SECONDS
from triga.workers.training.coordinator.remote_roles import RemoteRoles
from triga.workers.training.coordinator.role_statistics import CounterInterval, CounterSample
from triga.workers.training.coordinator.startup import connect_roles
from triga.workers.training.drivers.backend_setup import choose_learner_backend, choose_threads, log_agent_remarks
from triga.workers.training.drivers.base import DriverContext, DriverSetup
from triga.workers.training.progress import Progress


class A3cDriver:
    def __init__(self, context: DriverContext) -> None:
        job, config = context.job, context.config
        assert isinstance(config, OnPolicyConfig)
        self._context = context
        self._config = config
        self._roles = connect_roles(context) if job.topology else None
        self._last_sample: CounterSample | None = None
        if self._roles:
            infos = InfoMeans()
            self._env_groups: EnvGroups = RemoteEnvGroups(config, self._roles, infos)
        else:
            envs = context.instances.open_for_training(config, is_compiled=False)
            assert envs
            infos = envs.infos
            self._env_groups = ProcessEnvGroups(envs) if isinstance(envs, SubprocessVecEnv) else LocalEnvGroup(envs)

        def create_server(backend: Backend) -> tuple[A3cServer, int]:
            threads = choose_threads(context, backend, uses_compiled_env=False)
            return backend.create_a3c_server(config, job.device.addresses[backend.name], threads), threads

        choice, (server, threads) = create_with_fallback(
            choose_learner_backend(job, config), config, job.device, create_server
        )
        log_agent_remarks(server, context.log)
        self._model = model = SharedModel(config, server)
        _, reason = env_setup.choose_compiled_env(job.spec, context.instances.first, choice.backend.name)
        self.setup = DriverSetup(model, choice, threads, infos, uses_compiled_env=False, compiled_env_reason=reason)

    def set_level(self, level: int) -> None:
        self._env_groups.set_level(level)

    def start(self, progress: Progress, restored_episodes: bool) -> None:
        if self._roles:
            self._roles.wait_for_all(lambda peer: peer.ready)
        self._progress = progress
        self._loop = A3cLoop(self._context.job.spec, self._config, self._model, self._env_groups, progress)

    def advance(self, until: int, deadline: float) -> None:
        self._loop.advance(until, self._context.stop, deadline)

    def take_metrics(self, seconds: float) -> dict[str, float]:
        if self._roles:
            self._emit_statistics_if_due(self._roles, seconds)
        return self._loop.take_metrics(seconds)

    def finish(self, evaluates_next: bool) -> None:
        if self._roles and evaluates_next:
            self._roles.dismiss("actor")  # A simulator may allow only one instance, which evaluation now needs.

    def _emit_statistics_if_due(self, roles: RemoteRoles, seconds: float) -> None:
        job, progress, previous = self._context.job, self._progress, self._last_sample
        assert job.topology
        is_recent = previous and time.perf_counter() - previous.clock <= STATISTICS_SECONDS
        if is_recent and progress.step < job.last_step:
            return
        self._last_sample = CounterSample.now(seconds, progress.step, progress.updates, roles, self._loop.staleness)
        if previous:
            setup, interval = self.setup, CounterInterval(previous, self._last_sample)
            learner = RoleStatistics(name=job.topology.name, backend=setup.choice.backend.name, threads=setup.threads)
            self._context.log.emit(interval.run_statistics(learner, roles, parked=(), shares=[]))
