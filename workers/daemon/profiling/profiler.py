"""Measuring what each of a run's primitives costs on a device, for one spec's shapes. A runner does this."""

import contextlib
import math
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from statistics import median

import numpy as np

from triga.core import work_sizes
from triga.core.error_text import describe_exception
from triga.core.protocol import (
    BackendCosts,
    DeviceInfo,
    LinkSettings,
    LinkSpeed,
    PrimitiveTimes,
    ProfileAnswer,
    ProfileRequest,
    new_secret,
)
from triga.kernels.config import AgentConfig, CompiledEnv, OffPolicyConfig, OnPolicyConfig
from triga.kernels.fpga.design import REPLAY_REQUIREMENT, BitstreamRequirement
from triga.kernels.interfaces import STEP_PLAN_DTYPE, CompiledEnvAgent, DistributedAgent, Floats
from triga.kernels.replay.layout import fold_n_steps
from triga.kernels.replay.shard import ReplayShard
from triga.workers.backends.fpga import boards
from triga.workers.backends.interface import Backend
from triga.workers.backends.selection import BACKENDS
from triga.workers.daemon.devices import power
from triga.workers.daemon.profiling import contention_benchmark
from triga.workers.envs.vec_env import VecEnv
from triga.workers.training import env_setup
from triga.workers.training.coordinator.learner import learner_config
from triga.workers.training.plans import build_plan
from triga.workers.training.roles import actor, replay
from triga.workers.training.transport import link_benchmark, packets, shared_memory
from triga.workers.training.transport.multiplexer import Multiplexer
from triga.workers.training.transport.packets import Packet

_SECONDS = 0.25  # for each figure
_SLICE_SECONDS = 0.01
_ROUNDS = 3  # in which each number of threads is timed
_MOST_ROWS, _MOST_BYTES = 2**17, 2**26  # of a replay that is measured


def profile(request: ProfileRequest) -> ProfileAnswer:
    assert request.device
    costs = {}
    try:
        with contextlib.ExitStack() as cleanup:
            bench = _Profiler(request, request.device, cleanup)
            for name, address in request.device.addresses.items():
                if not BACKENDS[name].refusal_reason(bench.whole_config, address):
                    if name == "fpga":
                        _hold_board(address, bench.whole_config)
                    costs[name] = bench.costs(BACKENDS[name], address)
    except Exception as error:
        return ProfileAnswer(problem=f"Measuring raised {describe_exception(error)}")
    return ProfileAnswer(costs=costs, shared_memory=_shared_memory())


def _hold_board(address: str, config: AgentConfig) -> None:
    """A process has one bitstream, so it takes one that has the replay too, if there is one."""
    need = BitstreamRequirement.for_config(config)
    both = replace(need, services=(*need.services, *REPLAY_REQUIREMENT.services))
    boards.acquire(address, both if boards.read_inventory_at(address).matching_bitstreams(both) else need)


def _each(work: Callable[[int], object], clock: Callable[[], float] = time.perf_counter, most: int = 2**20) -> float:
    """The median seconds for one unit. `work` does so many."""
    work(1)
    count, times, began = 1, list[float](), time.perf_counter()
    while len(times) < 3 or time.perf_counter() - began < _SECONDS:
        wall, before = time.perf_counter(), clock()
        work(count)
        spent = clock() - before
        if time.perf_counter() - wall < _SLICE_SECONDS / 2 and 2 * count <= most:
            count *= 2
        else:
            times.append(spent / count)
    return median(times)


def _split_like(alone: PrimitiveTimes, shared: PrimitiveTimes) -> PrimitiveTimes:
    """With company on the core, only a step's whole cost can be trusted, and not its parts, which are wall times."""
    slowed = (shared.inference + shared.env_busy) / (alone.inference + alone.env_busy)
    busy, waiting = slowed * alone.env_busy, alone.env_step - alone.env_busy
    return shared.model_copy(
        update={"inference": slowed * alone.inference, "env_busy": busy, "env_step": busy + waiting}
    )


class _Profiler:
    def __init__(self, request: ProfileRequest, device: DeviceInfo, cleanup: contextlib.ExitStack) -> None:
        self._request, self._device = request, device
        self._spec = spec = actor.without_evaluation(request.spec, 0)
        self._instances, self.whole_config = env_setup.open_environment(spec, 0, cleanup, lambda _: None)
        self._config = config = _with_small_replay(self.whole_config)
        self._acting = actor.acting_config(config, config.envs)
        envs = self._instances.open_for_training(self._acting, in_kernel=False)
        assert envs
        self._envs: VecEnv = envs
        envs.reset(range(config.envs), 0)

    def costs(self, backend: Backend, address: str) -> BackendCosts:
        config = self._config
        world, _ = env_setup.choose_compiled_env(
            self._spec.model_copy(update={"native_env": "auto", "together": "auto"}),
            self._instances.first,
            backend.name,
        )
        player = backend.create_agent(self._acting, address)
        native = backend.create_agent(self._acting, address, 1, world) if isinstance(world, CompiledEnv) else None
        self._play(player, self._envs, 1)
        rows = np.resize(self._rows(player), (config.capacity, config.transition_size))
        learner = _filled(backend.create_agent(config, address), rows)
        given = shard = None
        if isinstance(config, OffPolicyConfig):
            shard = self._shard(backend, address, config, rows)
            if config.priorities or backend.name != "opencl":  # the kernel's uniform sampling costs next to nothing
                given = backend.create_agent(learner_config(config, self._bundle, is_data_parallel=False), address)

        def measure(clock: Callable[[], float]) -> PrimitiveTimes:
            whole = self._update(learner, rows, clock)
            figures = {"learn_with_replay": whole, "learn": self._given(given, rows, clock) if given else whole}
            if native:
                figures["native_step"] = self._step(native, None, clock)
            figures |= self._stepping(player, clock) | self._passing(learner, player, rows, clock)
            return PrimitiveTimes(**figures, **(self._sampling(shard, rows, clock) if shard else {}))

        alone, watts = (
            measure(time.perf_counter),
            power.measure_watts(self._device, lambda: _learn(learner, config, rows, 1)),
        )
        speedups = self._speedups(backend, address, learner, rows)
        if self._device.board:  # it is never shared
            return BackendCosts(alone=alone, shared=alone, watts=watts)
        with contention_benchmark.learning_on(self._device):
            # On a CPU the two may take turns on a core, which the composer counts by itself.
            shared = measure(time.process_time if self._device.kind == "cpu" else time.perf_counter)
        return BackendCosts(alone=alone, shared=_split_like(alone, shared), speedups=speedups, watts=watts)

    @property
    def _bundle(self) -> int:
        config = self._config
        return work_sizes.max_bundle_batches(
            config.batch_size, 4 * config.transition_size, bool(getattr(config, "priorities", None))
        )

    def _play(self, agent: DistributedAgent, envs: VecEnv | None, steps: int) -> None:
        plan = np.zeros(steps, STEP_PLAN_DTYPE)
        plan["exploration"] = 0.1 * isinstance(self._config, OffPolicyConfig)
        actor.collect_steps(agent, envs, self._config.envs, plan, 0, lambda: None)

    def _rows(self, player: DistributedAgent) -> Floats:
        began, most = time.perf_counter(), self._acting.capacity // self._config.envs
        for _ in range(most - 1):
            if time.perf_counter() - began < _SECONDS:
                self._play(player, self._envs, 1)
        return player.take_transitions()

    def _step(self, agent: DistributedAgent, envs: VecEnv | None, clock: Callable[[], float]) -> float:
        if not envs:
            player: CompiledEnvAgent = agent  # type: ignore[assignment]
            player.reset(0)
        return _each(lambda steps: self._play(agent, envs, steps), clock) / self._config.envs

    def _stepping(self, player: DistributedAgent, clock: Callable[[], float]) -> dict[str, float]:
        """Inference is what the loop costs beyond its environment, so that the two add up."""
        envs, spent = self._envs, [0.0]

        class Timed:
            observations, transitions, episodes, infos, reset = (
                envs.observations,
                envs.transitions,
                envs.episodes,
                envs.infos,
                envs.reset,
            )

            def step(self, chosen: Floats) -> None:
                began = time.perf_counter()
                envs.step(chosen)
                spent[0] += time.perf_counter() - began

        wall, busy = self._step(player, envs, time.perf_counter), self._step(player, envs, time.process_time)
        began = time.perf_counter()
        self._step(player, Timed(), time.perf_counter)
        env_step = wall * spent[0] / (time.perf_counter() - began)
        inference = min(wall - env_step, busy)
        return {"env_step": env_step, "env_busy": min(env_step, busy - inference), "inference": inference}

    def _update(self, learner: DistributedAgent, rows: Floats, clock: Callable[[], float]) -> float:
        config = self._config
        if isinstance(config, OnPolicyConfig):
            before, began, spent = learner.updates, time.perf_counter(), clock()
            while learner.updates == before or time.perf_counter() - began < _SECONDS:
                _learn(learner, config, rows, 1)
            return (clock() - spent) / (learner.updates - before)
        return _each(lambda count: _learn(learner, config, rows, count), clock)

    def _given(self, learner: DistributedAgent, rows: Floats, clock: Callable[[], float]) -> float:
        size = self._config.batch_size
        batches = np.resize(rows, (self._bundle * size, rows.shape[1]))
        batches[:, -1] = 1
        return _each(lambda count: learner.learn_from(batches[: count * size], 0), clock, self._bundle)

    def _passing(
        self, learner: DistributedAgent, player: DistributedAgent, rows: Floats, clock: Callable[[], float]
    ) -> dict[str, float]:
        """What a block costs each side, whatever its size."""
        config = self._config
        few = rows if isinstance(config, OnPolicyConfig) else rows[: config.envs]
        order = bytearray(packets.pack(Packet("order", {}, learner.policy())))

        def hand_over(count: int) -> None:
            for _ in range(count):
                learner.store_transitions(
                    packets.unpack(bytearray(packets.pack(Packet("report", {}, {"rows": few})))).arrays["rows"]
                )
                bytearray(packets.pack(Packet("order", {}, learner.policy())))
                if any(config.normalisation):
                    learner.load_normaliser(learner.normaliser_state())

        def take_over(count: int) -> None:
            for _ in range(count):
                player.load_policy(packets.unpack(bytearray(order)).arrays)
                if any(config.normalisation):
                    player.load_normaliser(player.normaliser_state() | player.normaliser_state())
                player.take_transitions()
                if isinstance(config, OffPolicyConfig):
                    build_plan(self._spec, 0, config.envs)
                    fold_n_steps(few, config)

        return {"handover": _each(hand_over, clock), "takeover": _each(take_over, clock)}

    def _shard(self, backend: Backend, address: str, config: OffPolicyConfig, rows: Floats) -> ReplayShard | None:
        on_board = self._device.board and not boards.acquire(address, BitstreamRequirement()).design.describe_mismatch(
            REPLAY_REQUIREMENT
        )
        if self._device.kind != "cpu" and (config.cnn or not (on_board or "torch" in self._device.addresses)):
            return None
        priorities = config.priorities
        tree = priorities and backend.create_sum_tree(address, config.capacity, priorities.alpha, priorities.epsilon)
        storage = replay.make_storage(self._device, config.capacity, config.transition_size, config.frame_layout)
        shard = ReplayShard(config.capacity, storage, tree)
        shard.insert(rows)
        return shard

    def _sampling(self, shard: ReplayShard, rows: Floats, clock: Callable[[], float]) -> dict[str, float]:
        size, bundle = self._config.batch_size, min(self._bundle, 16)
        block = rows[: 64 * self._config.envs]
        figures = {"insert": _each(lambda _: shard.insert(block), clock, most=1) / len(block)}
        figures["sample"] = _each(lambda count: shard.sample(0, count, count * size, 0.5), clock, bundle)
        if getattr(self._config, "priorities", None):
            tickets, errors = shard.sample(0, 0, bundle * size, 0.5).row_numbers, np.ones(bundle * size, np.float32)
            figures["priority_update"] = _each(
                lambda count: shard.prioritize(tickets[: count * size], errors[: count * size]), clock, bundle
            )
        return figures

    def _speedups(self, backend: Backend, address: str, single: DistributedAgent, rows: Floats) -> dict[int, float]:
        """Each round times one thread afresh: a machine's pace can drift by more than threads gain."""

        def seconds(learner: DistributedAgent, threads: int) -> float:
            backend.switch_threads(threads)
            return self._update(learner, rows, time.perf_counter)

        config = self._config
        most = backend.thread_count(config, address, self._request.threads, 1) if self._device.kind == "cpu" else 1
        counts = sorted({most, *(2**bit for bit in range(1, int(math.log2(most)) + 1))} - {1})
        learners = {threads: _filled(backend.create_agent(config, address, threads), rows) for threads in counts}
        rounds = []
        for _ in range(_ROUNDS if learners else 0):
            one = seconds(single, 1)
            rounds.append({threads: one / seconds(learner, threads) for threads, learner in learners.items()})
        backend.switch_threads(1)
        return {threads: median(gains[threads] for gains in rounds) for threads in counts}


def _with_small_replay(config: AgentConfig) -> AgentConfig:
    if not isinstance(config, OffPolicyConfig):
        return config
    most = max(1, min(_MOST_ROWS, _MOST_BYTES // (4 * config.transition_size)) // config.envs) * config.envs
    return replace(config, capacity=min(config.capacity, most))


def _filled(learner: DistributedAgent, rows: Floats) -> DistributedAgent:
    learner.store_transitions(rows)
    return learner


def _learn(learner: DistributedAgent, config: AgentConfig, rows: Floats, updates: int) -> None:
    """On-policy, one epoch of a round at most if it is long, so that its estimates count about as they should."""
    if isinstance(config, OnPolicyConfig):
        learner.store_transitions(rows)
        updates = min(config.epochs * config.minibatches, max(config.minibatches, 20 * learner.updates_at_once))
    learner.learn(updates, 0)
    learner.finish()


def _shared_memory() -> LinkSpeed | None:
    if not shared_memory.IS_AVAILABLE:
        return None
    wiring = LinkSettings(secret=new_secret())
    with Multiplexer(wiring) as far:
        endpoint, echo = far.listen(), threading.Thread(target=link_benchmark.echo, args=(far, 5))
        echo.start()
        with Multiplexer(wiring) as near:
            speed = link_benchmark.measure(near, endpoint)
        echo.join()
    return speed
