"""An A3C run: with its environments on this host, or with actors elsewhere."""

import time

from triga.kernels.algorithms import A3cConfig
from triga.workers.envs.adapter import Environment
from triga.workers.envs.processes import ProcessVector
from triga.workers.protocol import Gait, Started
from triga.workers.roles import setting
from triga.workers.roles.a3c.loop import AsynchronousLoop, Shared
from triga.workers.roles.a3c.stables import OneStable, ProcessStables, RemoteStables, Stables
from triga.workers.roles.lead.crewed import CrewedRun
from triga.workers.roles.lead.limiter import copies_of
from triga.workers.roles.lead.steward import PULSE_SECONDS
from triga.workers.roles.lead.watch import Moment, Span
from triga.workers.roles.run import Loop, Run


class A3cRun(Run):
    config: A3cConfig

    def _make_agent(self, env: Environment) -> tuple[Started, bool]:
        self._stables = self._open_stables()
        choice = self._choose(self.config)
        address = self.job.device.addresses[choice.backend.name]
        self._threads_used = self._threads(choice.backend, address, in_kernel=False)
        self.agent = self._shared = Shared(self.config, choice.backend.server(self.config, address, self._threads_used))
        self._backend = choice.backend.name
        self._tell_remarks(self._shared.server)
        _, reason = setting.world_for(self.spec, env, self._backend)
        return self._started(choice, self._threads_used, False, reason), False

    def _open_stables(self) -> Stables:
        envs = self.instances.for_training(self.config, in_kernel=False)
        assert envs
        self.infos = envs.infos
        return ProcessStables(envs) if isinstance(envs, ProcessVector) else OneStable(envs)

    def _make_loop(self) -> Loop:
        self._loop = AsynchronousLoop(self.spec, self.config, self._shared, self._stables, self.progress)
        return self._loop

    def _other_metrics(self, seconds: float) -> dict[str, float]:
        return super()._other_metrics(seconds) | self._loop.metrics(seconds)


class SplitA3cRun(CrewedRun, A3cRun):
    _pulsed: Moment | None = None

    def _open_stables(self) -> Stables:
        crew = self._gather_crew()
        copies = copies_of(self.config, len(crew.of("actor")))
        spaces = self.instances.first.spaces.model_dump()
        crew.brief_for = lambda member: {"copies": copies[member.seat.number - 1], "spaces": spaces}
        self._open_doors()
        return RemoteStables(self.config, crew, self.infos)

    def _make_loop(self) -> Loop:
        self.crew.await_all(lambda member: member.ready)
        return super()._make_loop()

    def _log(self, seconds: float) -> None:
        super()._log(seconds)
        assert self.job.cast
        progress, is_last = self.progress, self.progress.step >= self._last_step
        if not self._pulsed or is_last or time.perf_counter() - self._pulsed.clock > PULSE_SECONDS:
            now = Moment.now(seconds, progress.step, progress.updates, self.crew, self._loop.lag)
            if self._pulsed:
                own = Gait(name=self.job.cast.name, backend=self._backend, threads=self._threads_used)
                self.emit(Span(self._pulsed, now).pulse(own, self.crew, parked=(), shares=[]))
            self._pulsed = now

    def _evaluate(self) -> None:
        if self.progress.step >= self._last_step:
            self.crew.dismiss("actor")  # a simulator may allow one instance at a time
        super()._evaluate()
