"""Monitors a split run while it trains: it emits the roles' statistics, and moves cores between them."""

import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from statistics import fmean
from typing import NamedTuple

from triga.core.protocol import Event, Log, RoleStatistics, Topology
from triga.kernels.compiler.errors import CompileError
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
_MID_ROUND_FACTOR = 5  # Statistics wait this many times longer for a round to end, or for any step.
_INTERVALS_BEFORE_MOVING = 2  # Cores move only after this many intervals in a row were unbalanced.


class AgentOptions(NamedTuple):
    """What the coordinator's agent was built from, so that it can be built again with other threads."""

    backend: Backend
    config: AgentConfig
    address: str
    threads: int
    max_threads: int


class RoleMonitor:
    def __init__(
        self,
        topology: Topology,
        options: AgentOptions,
        roles: RemoteRoles,
        learner: DistributedLearner,
        limiter: RateLimiter,
        progress: Progress,
        emit: Callable[[Event], None],
    ) -> None:
        self._topology, self._options, self._roles, self._learner = topology, options, roles, learner
        self._limiter, self._progress, self._emit = limiter, progress, emit
        host = topology.assignment.host
        self._local_actors = [actor for actor in limiter.actors if actor.peer.assignment.host == host]
        self._threads = self._next_threads = options.threads
        self._unbalanced_intervals = 0
        self._may_move_cores = True
        self._parked_before_move = self._local_actors[:0]
        self._builder = ThreadPoolExecutor(1)
        self._next_agent: Future[DistributedAgent] | None = None
        self.resume()
        self._first_sample = self._emitted_sample = self._logged_sample = self._sample()

    def resume(self) -> None:
        """Marks the end of a pause, which the run's training time leaves out."""
        self._resumed_at, self._seconds_at_resume = time.perf_counter(), self._progress.seconds

    def poll(self) -> None:
        if self._next_agent and self._next_agent.done():
            self._switch_agent(self._next_agent)
        period = STATISTICS_SECONDS
        is_mid_round = self._progress.owed_updates or self._learner.uncounted_steps
        if is_mid_round or self._progress.step == self._emitted_sample.step:
            period *= _MID_ROUND_FACTOR
        if time.perf_counter() - self._emitted_sample.clock > period:
            interval = CounterInterval(self._emitted_sample, self._sample())
            self._emitted_sample = interval.last
            self._emit_statistics(interval)
            if isinstance(self._options.config, OffPolicyConfig) and interval.last.updates > interval.first.updates:
                self._balance_cores(interval)

    def metrics(self) -> dict[str, float]:
        """Returns the metrics for the time since the last call."""
        interval = CounterInterval(self._logged_sample, self._sample())
        self._logged_sample = interval.last
        metrics = {}
        if interval.last.staleness != interval.first.staleness:
            metrics["roles/staleness"] = interval.mean_staleness
        if interval.last.step != interval.first.step:
            metrics["roles/learner_waiting"] = interval.learner_waiting
        return metrics

    def emit_final_statistics(self) -> None:
        """The last statistics cover the whole attempt."""
        self.resume()
        if self._progress.step > self._first_sample.step:
            self._emit_statistics(CounterInterval(self._first_sample, self._sample()))

    def close(self) -> None:
        self._builder.shutdown(wait=False)

    def _sample(self) -> CounterSample:
        seconds = self._seconds_at_resume + time.perf_counter() - self._resumed_at
        step, updates = self._progress.step, self._learner.updates
        return CounterSample.now(seconds, step, updates, self._roles, self._limiter.staleness)

    def _emit_statistics(self, interval: CounterInterval) -> None:
        first_samples = self._first_sample.peers
        for peer, sample in interval.last.peers.items():  # A process that joined later is counted from then on.
            if peer not in first_samples or first_samples[peer].generation != sample.generation:
                first_samples[peer] = sample
        learner = RoleStatistics(name=self._topology.name, backend=self._options.backend.name, threads=self._threads)
        parked = {actor.peer for actor in self._limiter.actors if actor.is_parked}
        shares = self._learner.data_parallel.shares if self._learner.data_parallel else []
        self._emit(interval.run_statistics(learner, self._roles, parked, shares))

    def _balance_cores(self, interval: CounterInterval) -> None:
        waits, local_cores = [], 0.0
        for actor in self._limiter.actors:
            rates = interval.peer_rates(actor.peer)
            if rates and not actor.is_parked:
                waits.append(rates.waiting)
            if rates and actor in self._local_actors:
                local_cores += rates.cores
        if self._next_agent or not waits or not self._may_move_cores:
            return
        current = CoreSplit(self._threads, self._count_active_local_actors())
        maximum = CoreSplit(self._options.max_threads, len(self._local_actors))
        load = RoleLoad(interval.learner_waiting, fmean(waits), local_cores)
        wanted = rebalance(current, maximum, self._topology.cores_on_host, load)
        self._unbalanced_intervals = 0 if wanted == current else self._unbalanced_intervals + 1
        if self._unbalanced_intervals >= _INTERVALS_BEFORE_MOVING:
            self._unbalanced_intervals = 0
            self._move_cores(wanted)

    def _move_cores(self, split: CoreSplit) -> None:
        self._parked_before_move = [actor for actor in self._local_actors if actor.is_parked]
        for index, actor in enumerate(self._local_actors):
            actor.is_parked = index >= split.active_actors
        backend, config, address, *_ = self._options
        if split.learner_threads == self._threads or backend.switch_threads(split.learner_threads):
            self._threads = split.learner_threads
            self._log_core_split()
        else:  # A kernel's thread count is compiled in, so training continues while a new agent is built.
            self._next_threads = split.learner_threads
            self._next_agent = self._builder.submit(backend.create_agent, config, address, split.learner_threads)

    def _switch_agent(self, next_agent: Future[DistributedAgent]) -> None:
        self._next_agent = None
        try:
            agent = next_agent.result()
        except CompileError as error:  # The present kernel has passed its check, so the run goes on with that.
            self._may_move_cores = False
            for actor in self._local_actors:
                actor.is_parked = actor in self._parked_before_move
            self._emit(Log(line=f"The learner keeps its threads from now on. {error.reason}", warning=True))
            return
        self._learner.replace_agent(agent)
        self._threads = self._next_threads
        self._log_core_split()

    def _count_active_local_actors(self) -> int:
        return sum(not actor.is_parked for actor in self._local_actors)

    def _log_core_split(self) -> None:
        threads = "1 thread" if self._threads == 1 else f"{self._threads} threads"
        actors = f"{self._count_active_local_actors()} of {len(self._local_actors)} actors"
        self._emit(Log(line=f"Cores moved: the learner has {threads}, and {actors} on its host work."))
