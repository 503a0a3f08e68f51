"""Times each primitive of a run: stepping, learning, passing steps between roles, and the replay.

A function that returns a dict names each figure by its field in PrimitiveTimes.
"""

import time
from collections.abc import Callable
from statistics import median
from typing import cast

import numpy as np

from triga.core.spec import Spec
from triga.kernels.config import AgentConfig, OffPolicyConfig, OnPolicyConfig
from triga.kernels.interfaces import STEP_PLAN_DTYPE, CompiledEnvAgent, DistributedAgent, Floats
from triga.kernels.replay.layout import fold_n_steps
from triga.kernels.replay.shard import ReplayShard
from triga.kernels.transitions import Transitions
from triga.workers.envs.info_metrics import InfoReport
from triga.workers.envs.vec_env import VecEnv
from triga.workers.training import messages
from triga.workers.training.plans import build_plan
from triga.workers.training.roles.actor import collect_steps
from triga.workers.training.transport import packets

MEASURE_SECONDS = 0.25  # for each figure
_MIN_SAMPLE_SECONDS = 0.005
Clock = Callable[[], float]


def time_per_unit(work: Callable[[int], object], clock: Clock, max_count: int = 2**20) -> float:
    """Returns the median seconds for one unit, where `work(count)` does `count` units."""
    work(1)
    count = 1
    samples: list[float] = []
    began = time.perf_counter()
    while len(samples) < 3 or time.perf_counter() - began < MEASURE_SECONDS:
        wall_before, before = time.perf_counter(), clock()
        work(count)
        spent = clock() - before
        if time.perf_counter() - wall_before < _MIN_SAMPLE_SECONDS and 2 * count <= max_count:
            count *= 2
        else:
            samples.append(spent / count)
    return median(samples)


def take_steps(actor: DistributedAgent, envs: VecEnv | None, config: AgentConfig, steps: int) -> None:
    """With no `envs`, the actor steps its compiled environment."""
    plan = np.zeros(steps, STEP_PLAN_DTYPE)
    if isinstance(config, OffPolicyConfig):
        plan["exploration"] = 0.1
    collect_steps(actor, envs, config.envs, plan, 0, lambda: None)


def time_step(actor: DistributedAgent, envs: VecEnv | None, config: AgentConfig, clock: Clock) -> float:
    if not envs:
        cast(CompiledEnvAgent, actor).reset(0)
    return time_per_unit(lambda steps: take_steps(actor, envs, config, steps), clock) / config.envs


class _TimedVecEnv:
    """Adds up the time that is spent inside `step`."""

    def __init__(self, envs: VecEnv) -> None:
        self.observations = envs.observations
        self.transitions = envs.transitions
        self.episodes = envs.episodes
        self.infos = envs.infos
        self.reset = envs.reset
        self.set_level = envs.set_level
        self.seconds = 0.0
        self._envs = envs

    def step(self, actions: Floats) -> None:
        began = time.perf_counter()
        self._envs.step(actions)
        self.seconds += time.perf_counter() - began


def time_env_and_inference(actor: DistributedAgent, envs: VecEnv, config: AgentConfig) -> dict[str, float]:
    """Inference is whatever the loop costs beyond its environment, so that the two add up to a step."""
    wall_seconds = time_step(actor, envs, config, time.perf_counter)
    cpu_seconds = time_step(actor, envs, config, time.process_time)
    timed_envs, began = _TimedVecEnv(envs), time.perf_counter()
    time_step(actor, timed_envs, config, time.perf_counter)
    env_step = wall_seconds * timed_envs.seconds / (time.perf_counter() - began)
    inference = min(wall_seconds - env_step, cpu_seconds)
    return {"env_step": env_step, "env_busy": min(env_step, cpu_seconds - inference), "inference": inference}


def learn(learner: DistributedAgent, config: AgentConfig, transitions: Transitions, updates: int) -> None:
    """An on-policy learner ignores `updates`, and does a round, or at least an epoch of a long one.

    The cost of estimating its advantages then has about its true weight.
    """
    if isinstance(config, OnPolicyConfig):
        learner.store_transitions(transitions)
        updates = min(config.epochs * config.minibatches, max(config.minibatches, 20 * learner.updates_at_once))
    learner.learn(updates, 0)
    learner.finish()


def time_update_with_replay(
    learner: DistributedAgent, config: AgentConfig, transitions: Transitions, clock: Clock
) -> float:
    if not isinstance(config, OnPolicyConfig):
        return time_per_unit(lambda count: learn(learner, config, transitions, count), clock)
    updates_before, wall_before, before = learner.updates, time.perf_counter(), clock()
    while learner.updates == updates_before or time.perf_counter() - wall_before < MEASURE_SECONDS:
        learn(learner, config, transitions, 1)
    return (clock() - before) / (learner.updates - updates_before)


def time_update_from_batches(
    learner: DistributedAgent, batch_size: int, max_batches: int, transitions: Transitions, clock: Clock
) -> float:
    batches = transitions.take(np.arange(max_batches * batch_size) % len(transitions))
    weights = np.ones(len(batches), np.float32)

    def learn_from(count: int) -> None:
        learner.learn_from(batches[: count * batch_size], weights[: count * batch_size], 0)

    return time_per_unit(learn_from, clock, max_batches)


def time_handover(
    learner: DistributedAgent,
    actor: DistributedAgent,
    spec: Spec,
    config: AgentConfig,
    block: Transitions,
    clock: Clock,
) -> dict[str, float]:
    """Times the fixed cost of a block of steps, for the learner and for the actor."""

    def pack_order() -> bytearray:
        policy = learner.policy()
        order = messages.CollectSteps(
            0, 0, len(block), shard=0, policy_version=0, policy=policy, normaliser={}, levels=[]
        )
        return bytearray(packets.encode(order))

    report = messages.OrderReport(0, 0, 0.0, 0.0, [], InfoReport({}))

    def run_learner_side(count: int) -> None:
        for _ in range(count):
            data = bytearray(packets.encode(messages.StepsCollected(report, {}, {}, block)))
            learner.store_transitions(packets.expect(messages.StepsCollected, packets.decode(data)).transitions)
            pack_order()
            if any(config.normalisation):
                learner.load_normaliser(learner.normaliser_state())

    order = pack_order()

    def run_actor_side(count: int) -> None:
        for _ in range(count):
            actor.load_policy(packets.expect(messages.CollectSteps, packets.decode(bytearray(order))).policy)
            if any(config.normalisation):  # An actor reads its normaliser before and after each block.
                actor.load_normaliser(actor.normaliser_state() | actor.normaliser_state())
            actor.take_transitions()
            if isinstance(config, OffPolicyConfig):
                build_plan(spec, 0, config.envs)
                fold_n_steps(block, config)

    return {"handover": time_per_unit(run_learner_side, clock), "takeover": time_per_unit(run_actor_side, clock)}


def time_replay(
    shard: ReplayShard, config: AgentConfig, max_batches: int, transitions: Transitions, clock: Clock
) -> dict[str, float]:
    size = config.batch_size
    block = transitions[: 64 * config.envs]
    figures = {
        "insert": time_per_unit(lambda _: shard.insert(block), clock, max_count=1) / len(block),
        "sample": time_per_unit(lambda count: shard.sample(0, count, count * size, 0.5), clock, max_batches),
    }
    if isinstance(config, OffPolicyConfig) and config.priorities:
        numbers = shard.sample(0, 0, max_batches * size, 0.5).numbers
        td_errors = np.ones(max_batches * size, np.float32)
        figures["priority_update"] = time_per_unit(
            lambda count: shard.prioritize(numbers[: count * size], td_errors[: count * size]), clock, max_batches
        )
    return figures
