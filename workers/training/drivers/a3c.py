"""An A3C run: with its environments on this host, or with actors elsewhere."""

import time

from triga.core.protocol import RoleStatistics, Started
from triga.kernels.algorithms.common.configs import A3cConfig
from triga.workers.envs.adapter import EnvAdapter
from triga.workers.envs.subprocess_vec_env import SubprocessVecEnv
from triga.workers.training import env_setup
from triga.workers.training.a3c.env_groups import EnvGroups, LocalEnvGroup, ProcessEnvGroups, RemoteEnvGroups
from triga.workers.training.a3c.loop import A3cLoop, SharedModel
from triga.workers.training.coordinator.monitor import STATISTICS_SECONDS
from triga.workers.training.coordinator.rate_limiter import envs_per_actor
from triga.workers.training.coordinator.role_statistics import CounterInterval, CounterSample
from triga.workers.training.coordinator.startup import CrewedRun
from triga.workers.training.trainer import Loop, Trainer


class A3cRun(Trainer):
    config: A3cConfig

    def _make_agent(self, env: EnvAdapter) -> tuple[Started, bool]:
        self._stables = self._open_stables()
        choice = self._choose(self.config)
        address = self.job.device.addresses[choice.backend.name]
        self._threads_used = self._threads(choice.backend, address, in_kernel=False)
        self.agent = self._shared = SharedModel(
            self.config, choice.backend.create_a3c_server(self.config, address, self._threads_used)
        )
        self._backend = choice.backend.name
        self._tell_remarks(self._shared.server)
        _, reason = env_setup.choose_compiled_env(self.spec, env, self._backend)
        return self._started(choice, self._threads_used, False, reason), False

    def _open_stables(self) -> EnvGroups:
        envs = self.instances.open_for_training(self.config, in_kernel=False)
        assert envs
        self.infos = envs.infos
        return ProcessEnvGroups(envs) if isinstance(envs, SubprocessVecEnv) else LocalEnvGroup(envs)

    def _make_loop(self) -> Loop:
        self._loop = A3cLoop(self.spec, self.config, self._shared, self._stables, self.progress)
        return self._loop

    def _other_metrics(self, seconds: float) -> dict[str, float]:
        return super()._other_metrics(seconds) | self._loop.metrics(seconds)


class SplitA3cRun(CrewedRun, A3cRun):
    _pulsed: CounterSample | None = None

    def _open_stables(self) -> EnvGroups:
        crew = self._gather_crew()
        copies = envs_per_actor(self.config, len(crew.with_role("actor")))
        spaces = self.instances.first.spaces.model_dump()
        crew.setup_for = lambda member: {"copies": copies[member.assignment.number - 1], "spaces": spaces}
        self._open_doors()
        return RemoteEnvGroups(self.config, crew, self.infos)

    def _make_loop(self) -> Loop:
        self.crew.wait_for_all(lambda member: member.ready)
        return super()._make_loop()

    def _log(self, seconds: float) -> None:
        super()._log(seconds)
        assert self.job.topology
        progress, is_last = self.progress, self.progress.step >= self._last_step
        if not self._pulsed or is_last or time.perf_counter() - self._pulsed.clock > STATISTICS_SECONDS:
            now = CounterSample.now(seconds, progress.step, progress.updates, self.crew, self._loop.lag)
            if self._pulsed:
                own = RoleStatistics(name=self.job.topology.name, backend=self._backend, threads=self._threads_used)
                self.emit(CounterInterval(self._pulsed, now).run_statistics(own, self.crew, parked=(), shares=[]))
            self._pulsed = now

    def _evaluate(self) -> None:
        if self.progress.step >= self._last_step:
            self.crew.dismiss("actor")  # a simulator may allow one instance at a time
        super()._evaluate()
