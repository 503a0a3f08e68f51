"""Looking after a split run while it trains: saying how its roles do, and moving its cores."""

import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from statistics import fmean
from typing import NamedTuple

from triga.core.protocol import Event, Log, RoleStatistics, Topology
from triga.kernels.config import AgentConfig, OffPolicyConfig
from triga.kernels.interfaces import DistributedAgent
from triga.workers.backends.interface import Backend
from triga.workers.training.coordinator.core_balancing import CoreSplit, RoleLoad, rebalance
from triga.workers.training.coordinator.learner import DistributedLearner
from triga.workers.training.coordinator.rate_limiter import RateLimiter
from triga.workers.training.coordinator.remote_roles import RemoteRoles
from triga.workers.training.coordinator.role_statistics import CounterInterval, CounterSample
from triga.workers.training.progress import Progress

STATISTICS_SECONDS = 2.0
_AGREEING = 2  # pulses in a row, before cores move


class AgentOptions(NamedTuple):
    """What the lead's own agent is made from."""

    backend: Backend
    config: AgentConfig
    address: str
    threads: int
    max_threads: int


class RoleMonitor:
    def __init__(
        self,
        cast: Topology,
        engine: AgentOptions,
        crew: RemoteRoles,
        learning: DistributedLearner,
        limiter: RateLimiter,
        progress: Progress,
        emit: Callable[[Event], None],
    ) -> None:
        self._cast, self._engine, self._crew, self._learning = cast, engine, crew, learning
        self._limiter, self._progress, self._emit = limiter, progress, emit
        self._local = [actor for actor in limiter.actors if actor.member.assignment.host == cast.assignment.host]
        self._threads = engine.threads
        self._wishes: list[CoreSplit] = []
        self._builder = ThreadPoolExecutor(1)
        self._building: tuple[int, Future[DistributedAgent]] | None = None
        self._resumed, self._seconds = time.perf_counter(), progress.seconds
        self._first = self._pulsed = self._logged = self._moment()

    def resume(self) -> None:
        """Training goes on, after a pause that the run's clock leaves out."""
        self._resumed, self._seconds = time.perf_counter(), self._progress.seconds

    def poll(self) -> None:
        if self._building and self._building[1].done():
            self._learning.hand_over(self._building[1].result())
            self._threads, self._building = self._building[0], None
            self._say_moved()
        is_mid_round = self._progress.owed_updates or self._learning.uncounted_steps
        since = time.perf_counter() - self._pulsed.clock
        if since > STATISTICS_SECONDS * (1 + 4 * bool(is_mid_round or self._progress.step == self._pulsed.step)):
            span = CounterInterval(self._pulsed, self._moment())
            self._pulsed = span.last
            self._pulse(span)
            if isinstance(self._engine.config, OffPolicyConfig) and span.last.updates > span.first.updates:
                self._balance(span)

    def metrics(self) -> dict[str, float]:
        """Since the last call."""
        span = CounterInterval(self._logged, self._moment())
        self._logged = span.last
        steps, is_fresh = span.last.step - span.first.step, span.last.staleness != span.first.staleness
        return {
            **({"roles/staleness": span.staleness} if is_fresh else {}),
            **({"roles/learner_waiting": span.learner_waiting} if steps else {}),
        }

    def emit_final_statistics(self) -> None:
        """The last pulse is that of the whole attempt."""
        self.resume()
        if self._progress.step > self._first.step:
            self._pulse(CounterInterval(self._first, self._moment()))

    def close(self) -> None:
        self._builder.shutdown(wait=False)

    def _moment(self) -> CounterSample:
        seconds = self._seconds + time.perf_counter() - self._resumed
        return CounterSample.now(
            seconds, self._progress.step, self._learning.updates, self._crew, self._limiter.staleness
        )

    def _pulse(self, span: CounterInterval) -> None:
        for member, (tenant, tally) in span.last.tallies.items():  # one that came later counts from then
            if self._first.tallies.get(member, (0,))[0] != tenant:
                self._first.tallies[member] = tenant, tally
        own = RoleStatistics(name=self._cast.name, backend=self._engine.backend.name, threads=self._threads)
        team, parked = self._learning.data_parallel, {it.member for it in self._limiter.actors if it.is_parked}
        self._emit(span.run_statistics(own, self._crew, parked, team.shares if team else []))

    def _balance(self, span: CounterInterval) -> None:
        working = [actor.member for actor in self._limiter.actors if not actor.is_parked]
        if self._building or not (
            waits := [it for each in working if (it := span.per_second(each, "waited")) is not None]
        ):
            return
        used = sum(span.per_second(actor.member, "cpu") or 0 for actor in self._local)
        now = CoreSplit(self._threads, sum(not actor.is_parked for actor in self._local))
        most = CoreSplit(self._engine.max_threads, len(self._local))
        wish = rebalance(now, most, self._cast.cores_on_host, RoleLoad(span.learner_waiting, fmean(waits), used))
        self._wishes = [*self._wishes, wish] if wish != now else []
        if len(self._wishes) >= _AGREEING:
            self._wishes = []
            self._move(wish)

    def _move(self, wish: CoreSplit) -> None:
        for number, actor in enumerate(self._local):
            actor.is_parked = number >= wish.actors
        backend, config, address, *_ = self._engine
        if wish.threads == self._threads or backend.switch_threads(wish.threads):
            self._threads = wish.threads
            self._say_moved()
        else:  # a kernel's threads are compiled in, and training goes on while it builds
            self._building = wish.threads, self._builder.submit(backend.create_agent, config, address, wish.threads)

    def _say_moved(self) -> None:
        working = sum(not actor.is_parked for actor in self._local)
        learner = f"the learner has {self._threads} thread{'s' * (self._threads > 1)}"
        self._emit(Log(line=f"Cores moved: {learner}, and {working} of {len(self._local)} actors on its host work."))
