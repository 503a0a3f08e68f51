"""Profiles a spec on a device, on each back end that can run it. The composer places runs by these costs."""

import contextlib
import threading
import time
from dataclasses import replace
from statistics import median

import numpy as np

from triga.core import protocol, work_sizes
from triga.core.error_text import describe_exception
from triga.kernels.compiler.errors import CompileError
from triga.kernels.config import AgentConfig, OffPolicyConfig, OnPolicyConfig
from triga.kernels.fpga.design import REPLAY_REQUIREMENT, BitstreamRequirement
from triga.kernels.interfaces import DistributedAgent
from triga.kernels.replay import hindsight_agent
from triga.kernels.replay.shard import ReplayShard
from triga.kernels.transitions import Transitions
from triga.workers.backends.fpga import boards
from triga.workers.backends.interface import Backend
from triga.workers.backends.selection import BACKENDS
from triga.workers.daemon.devices import power
from triga.workers.daemon.profiling import contention_benchmark, operation_timings
from triga.workers.envs.vec_env import VecEnv
from triga.workers.training import env_setup
from triga.workers.training.coordinator.learner import learner_config
from triga.workers.training.hindsight_setup import HindsightSetup
from triga.workers.training.roles import actor, replay
from triga.workers.training.transport import link_benchmark, shared_memory
from triga.workers.training.transport.multiplexer import Multiplexer

_SPEEDUP_ROUNDS = 3  # how often each number of threads is timed
_MAX_REPLAY_TRANSITIONS = 2**17
_MAX_REPLAY_BYTES = 2**26
_MAX_SAMPLED_BATCHES = 16


def profile(request: protocol.ProfileRequest) -> protocol.ProfileAnswer:
    assert request.device
    costs = {}
    try:
        with contextlib.ExitStack() as cleanup:
            profiler = _Profiler(request, cleanup)
            for name, address in request.device.addresses.items():
                if not BACKENDS[name].refusal_reason(hindsight_agent.learner_config(profiler.full_config), address):
                    if name == "fpga":
                        _acquire_board(address, profiler.full_config)
                    # A back end whose kernel differs from torch is left out, and the run then says why.
                    with contextlib.suppress(CompileError):
                        costs[name] = profiler.measure_costs(BACKENDS[name], address)
    except Exception as error:
        return protocol.ProfileAnswer(problem=f"Measuring raised {describe_exception(error)}")
    return protocol.ProfileAnswer(costs=costs, shared_memory=_measure_shared_memory())


class _Profiler:
    def __init__(self, request: protocol.ProfileRequest, cleanup: contextlib.ExitStack) -> None:
        assert request.device
        self._device = request.device
        self._offered_threads = request.threads
        self._spec = actor.without_evaluation(request.spec, 0)
        self._instances, self.full_config = env_setup.open_environment(self._spec, 0, cleanup, lambda _: None)
        self._config = config = _with_small_replay(self.full_config)
        self._hindsight = HindsightSetup(self._spec, config, self._instances)
        self._actor_config = actor.acting_config(config, config.envs)
        is_prioritized = isinstance(config, OffPolicyConfig) and bool(config.priorities)
        self._max_batches = work_sizes.max_bundle_batches(
            config.batch_size, config.transition_dtype.itemsize, is_prioritized
        )
        envs = self._instances.open_for_training(self._actor_config, is_compiled=False)
        assert envs
        self._envs: VecEnv = envs
        envs.reset(range(config.envs), 0)

    def measure_costs(self, backend: Backend, address: str) -> protocol.BackendCosts:
        config = self._config
        actor_agent = backend.create_agent(self._actor_config, address)
        compiled_actor = self._create_compiled_actor(backend, address)
        transitions = self._collect_transitions(actor_agent)
        learner = self._create_learner(backend, address, transitions, threads=1)
        shard = batch_learner = None  # These are for a replay that is a role of its own.
        if isinstance(config, OffPolicyConfig) and not config.hindsight:
            shard = self._create_shard(backend, address, config, transitions)
            if config.priorities or backend.name != "opencl":  # The kernel's uniform sampling costs next to nothing.
                batch_config = learner_config(config, self._max_batches, is_data_parallel=False)
                batch_learner = backend.create_agent(batch_config, address)
        block = transitions if isinstance(config, OnPolicyConfig) else transitions[: config.envs]

        def measure(clock: operation_timings.Clock) -> protocol.PrimitiveTimes:
            update = operation_timings.time_update_with_replay(learner, config, transitions, clock)
            figures = {"learn_with_replay": update, "learn": update}
            if batch_learner:
                figures["learn"] = operation_timings.time_update_from_batches(
                    batch_learner, config.batch_size, self._max_batches, transitions, clock
                )
            if compiled_actor:
                figures["native_step"] = operation_timings.time_step(compiled_actor, None, config, clock)
            figures |= operation_timings.time_env_and_inference(actor_agent, self._envs, config)
            figures |= operation_timings.time_handover(learner, actor_agent, self._spec, config, block, clock)
            if shard:
                max_batches = min(self._max_batches, _MAX_SAMPLED_BATCHES)
                figures |= operation_timings.time_replay(shard, config, max_batches, transitions, clock)
            return protocol.PrimitiveTimes(**figures)

        alone = measure(time.perf_counter)
        watts = power.measure_watts(self._device, lambda: operation_timings.learn(learner, config, transitions, 1))
        speedups = self._measure_speedups(backend, address, learner, transitions)
        if self._device.board:  # An FPGA board is never shared.
            return protocol.BackendCosts(alone=alone, shared=alone, watts=watts)
        with contention_benchmark.competing_learner(self._device):
            # On a CPU the two may take turns on a core, which the composer accounts for by itself.
            shared = measure(time.process_time if self._device.kind == "cpu" else time.perf_counter)
        return protocol.BackendCosts(alone=alone, shared=_apportion_step(alone, shared), speedups=speedups, watts=watts)

    def _create_compiled_actor(self, backend: Backend, address: str) -> DistributedAgent | None:
        # Other specs share this profile, and may use the compiled environment where this one does not.
        spec = self._spec.model_copy(update={"native_env": "auto", "together": "auto", "curriculum": None})
        compiled_env, _ = env_setup.choose_compiled_env(spec, self._instances.first, backend.name)
        return None if compiled_env is None else backend.create_agent(self._actor_config, address, 1, compiled_env)

    def _collect_transitions(self, actor_agent: DistributedAgent) -> Transitions:
        """Steps the environment for a moment, and repeats its transitions to fill the learner's buffer."""
        config = self._config
        operation_timings.take_steps(actor_agent, self._envs, config, 1)
        began = time.perf_counter()
        for _ in range(self._actor_config.capacity // config.envs - 1):
            if time.perf_counter() - began >= operation_timings.MEASURE_SECONDS:
                break
            operation_timings.take_steps(actor_agent, self._envs, config, 1)
        transitions = actor_agent.take_transitions()
        return transitions.take(np.arange(config.capacity) % len(transitions))

    def _create_learner(
        self, backend: Backend, address: str, transitions: Transitions, threads: int
    ) -> DistributedAgent:
        learner = backend.create_agent(self._hindsight.learner_config, address, threads)
        learner = self._hindsight.wrap(learner, lambda _: None, lambda _: None)
        learner.store_transitions(transitions)
        return learner

    def _create_shard(
        self, backend: Backend, address: str, config: OffPolicyConfig, transitions: Transitions
    ) -> ReplayShard | None:
        """Returns None if the device cannot hold a replay."""
        can_hold_replay = "torch" in self._device.addresses
        if self._device.board:
            design = boards.acquire(address, BitstreamRequirement()).design
            can_hold_replay = can_hold_replay or not design.describe_mismatch(REPLAY_REQUIREMENT)
        if self._device.kind != "cpu" and (config.cnn or not can_hold_replay):
            return None
        tree = None
        if config.priorities:
            tree = backend.create_sum_tree(address, config.capacity, config.priorities.alpha, config.priorities.epsilon)
        storage = replay.make_storage(self._device, config.capacity, config.transition_dtype)
        shard = ReplayShard(config.capacity, storage, tree)
        shard.insert(transitions)
        return shard

    def _measure_speedups(
        self, backend: Backend, address: str, single_threaded: DistributedAgent, transitions: Transitions
    ) -> dict[int, float]:
        """Each round times one thread afresh, because a machine's speed can drift by more than threads gain."""

        def time_with_threads(learner: DistributedAgent, threads: int) -> float:
            backend.switch_threads(threads)
            return operation_timings.time_update_with_replay(learner, self._config, transitions, time.perf_counter)

        max_threads = 1
        if self._device.kind == "cpu":
            max_threads = backend.thread_count(self._config, address, self._offered_threads, 1)
        powers_of_two = {2**exponent for exponent in range(max_threads.bit_length())}
        counts = sorted((powers_of_two | {max_threads}) - {1})
        learners = {threads: self._create_learner(backend, address, transitions, threads) for threads in counts}
        speedups: dict[int, list[float]] = {threads: [] for threads in counts}
        if learners:
            for _ in range(_SPEEDUP_ROUNDS):
                baseline = time_with_threads(single_threaded, 1)
                for threads, learner in learners.items():
                    speedups[threads].append(baseline / time_with_threads(learner, threads))
        backend.switch_threads(1)
        return {threads: median(samples) for threads, samples in speedups.items()}


def _acquire_board(address: str, config: AgentConfig) -> None:
    """A process can load only one bitstream, so this prefers one that has the replay too."""
    learner_only = BitstreamRequirement.for_config(config)
    with_replay = replace(learner_only, services=(*learner_only.services, *REPLAY_REQUIREMENT.services))
    has_both = boards.read_inventory_at(address).matching_bitstreams(with_replay)
    boards.acquire(address, with_replay if has_both else learner_only)


def _apportion_step(alone: protocol.PrimitiveTimes, shared: protocol.PrimitiveTimes) -> protocol.PrimitiveTimes:
    """Divides the cost of a shared step in the proportions of a step alone.

    On a shared core only a step's total can be trusted, because its parts are measured in wall time.
    """
    slowdown = (shared.inference + shared.env_busy) / (alone.inference + alone.env_busy)
    env_busy = slowdown * alone.env_busy
    env_waiting = alone.env_step - alone.env_busy
    parts = {"inference": slowdown * alone.inference, "env_busy": env_busy, "env_step": env_busy + env_waiting}
    return shared.model_copy(update=parts)


def _with_small_replay(config: AgentConfig) -> AgentConfig:
    if not isinstance(config, OffPolicyConfig):
        return config
    max_transitions = min(_MAX_REPLAY_TRANSITIONS, _MAX_REPLAY_BYTES // config.transition_dtype.itemsize)
    max_steps = max(1, max_transitions // config.envs)
    return replace(config, capacity=min(config.capacity, max_steps * config.envs))


def _measure_shared_memory() -> protocol.LinkSpeed | None:
    if not shared_memory.IS_AVAILABLE:
        return None
    settings = protocol.LinkSettings(secret=protocol.new_secret())
    with Multiplexer(settings) as listener:
        endpoint = listener.listen()
        echo = threading.Thread(target=link_benchmark.echo, args=(listener, 5))
        echo.start()
        with Multiplexer(settings) as caller:
            speed = link_benchmark.measure(caller, endpoint)
        echo.join()
    return speed
