"""The actor role, which collects the steps that it is ordered to, with the newest weights that it has received."""

import time
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, NoReturn, cast

import numpy as np

from triga.core import work_sizes
from triga.core.spec import EvaluationSettings, Spec
from triga.kernels.config import AgentConfig, OffPolicyConfig
from triga.kernels.interfaces import STEP_PLAN_DTYPE, CompiledEnvAgent, DistributedAgent, StepPlan
from triga.kernels.replay.episodes import OpenEpisodes
from triga.kernels.replay.layout import fold_n_steps
from triga.kernels.transitions import Transitions, concatenate
from triga.workers.backends.interface import Backend
from triga.workers.envs.compiled import CompiledEnvChoice
from triga.workers.envs.info_metrics import InfoReport
from triga.workers.envs.vec_env import Episode, VecEnv
from triga.workers.training import env_setup, messages
from triga.workers.training.plans import build_plan
from triga.workers.training.roles.connection import CoordinatorConnection
from triga.workers.training.transport.packets import RoleMessage, expect

_MAX_ORDER_BYTES = 2**24  # This limits only off-policy orders.
_POLL_SECONDS = 0.1


def acting_config(config: AgentConfig, n_envs: int) -> AgentConfig:
    """Returns the config of an actor's agent, whose buffer holds the steps of one order."""
    if config.precision == "tf32":  # Only the learner's GPU uses that.
        config = replace(config, precision="float32")
    if isinstance(config, OffPolicyConfig):
        steps = min(work_sizes.MAX_ORDER_STEPS, _MAX_ORDER_BYTES // config.transition_dtype.itemsize)
        return replace(config, capacity=max(1, steps // n_envs) * n_envs, priorities=None)
    capacity = config.capacity // config.envs * n_envs
    return replace(config, envs=n_envs, capacity=capacity, batch_size=min(config.batch_size, capacity))


def without_evaluation(spec: Spec, n_envs: int) -> Spec:
    changes = {"evaluation": EvaluationSettings(every=0), "env_processes": min(n_envs, spec.env_processes)}
    return spec.model_copy(update=changes)


def collect_steps(
    agent: DistributedAgent, envs: VecEnv | None, n_envs: int, plan: StepPlan, step: int, poll: Callable[[], None]
) -> list[Episode]:
    """Takes the plan's steps without its updates, and returns the episodes that ended.

    The agent stores the transitions. With no `envs`, it steps its compiled environment.
    """
    if not envs:
        episodes: list[Episode] = []
        plan["updates"] = plan["should_update_target"] = 0
        while len(plan):
            entries, ended = cast(CompiledEnvAgent, agent).play(plan, step, 2**31)
            plan = plan[entries:]
            step += entries * n_envs
            episodes += [Episode(episode_return, int(length)) for episode_return, length in ended]
        return episodes
    act, insert, now = agent.act, agent.insert, time.perf_counter  # Local names keep the loop fast.
    observations, transitions = envs.observations, envs.transitions
    poll_at = now() + _POLL_SECONDS
    envs.episodes.clear()
    for exploration in plan["exploration"].tolist():
        envs.step(act(observations, step, exploration))
        insert(transitions)
        step += n_envs
        if now() > poll_at:
            poll()
            poll_at = now() + _POLL_SECONDS
    return envs.episodes


def run_actor(connection: CoordinatorConnection) -> NoReturn:
    _Actor(connection).serve()


class _QueuedOrder(NamedTuple):
    order: messages.CollectSteps
    received_at: float


class _Actor:
    def __init__(self, connection: CoordinatorConnection) -> None:
        self._connection = connection
        job, assignment = connection.job, connection.assignment
        setup = connection.join(messages.ActorSetup)
        spec = without_evaluation(job.spec, setup.n_envs)
        instances, config = connection.open_environment(spec, setup.spaces, assignment.number)
        instances.first.step_label = f"{assignment.name}'s step"
        self._open_episodes = OpenEpisodes(config) if isinstance(config, OffPolicyConfig) and config.hindsight else None
        self._config = config = acting_config(config, setup.n_envs)
        self._envs: VecEnv | None = None

        def create_agent(backend: Backend) -> CompiledEnvChoice:
            choice = env_setup.choose_compiled_env(spec, instances.first, backend.name)
            if not (choice.compiled_env or self._envs):
                self._envs = instances.open_for_training(config, is_compiled=False)
            self._agent = backend.create_agent(config, job.device.addresses[backend.name], 1, choice.compiled_env)
            return choice

        backend, (compiled_env, reason) = connection.create_on_backend(config, create_agent)
        self._sinks = [connection.connect(shard, "the replay") for shard in setup.shards] or [connection.link]
        self._queue: deque[_QueuedOrder] = deque()
        self._unfolded = np.zeros(0, config.transition_dtype)
        self._policy_version = -1
        self._has_reset = False
        connection.send(messages.Ready(backend.name, bool(compiled_env), reason))

    def serve(self) -> NoReturn:
        while True:
            if not self._queue:
                self._enqueue(self._connection.receive())
            self._poll()
            self._load_newest_weights()
            self._fulfil(*self._queue.popleft())

    def _enqueue(self, message: RoleMessage) -> None:
        self._queue.append(_QueuedOrder(expect(messages.CollectSteps, message), time.perf_counter()))

    def _poll(self) -> None:
        while received := self._connection.poll():
            self._enqueue(received[1])

    def _load_newest_weights(self) -> None:
        for order, _ in reversed(self._queue):
            if order.policy and order.policy_version > self._policy_version:
                self._agent.load_policy(order.policy)
                self._policy_version = order.policy_version
                break
        if any(self._config.normalisation):
            self._agent.load_normaliser(self._queue[-1].order.normaliser)

    def _fulfil(self, order: messages.CollectSteps, received_at: float) -> None:
        agent, config = self._agent, self._config
        if order.levels and self._envs:
            self._envs.set_level(order.levels[0].level)
        if not self._has_reset:
            self._reset_envs(order.first_step)
        began = time.perf_counter()
        if isinstance(config, OffPolicyConfig):
            plan = build_plan(self._connection.job.spec, order.first_step, order.steps)
        else:
            plan = np.zeros(order.steps // config.envs, STEP_PLAN_DTYPE)
        normalises = any(config.normalisation)
        normaliser_before = agent.normaliser_state() if normalises else {}
        episodes = self._collect(plan, order)
        transitions = self._ready_for_replay(agent.take_transitions())
        normaliser_after = agent.normaliser_state() if normalises else {}
        self._connection.work += order.steps
        report = messages.OrderReport(
            order_id=order.order_id,
            policy_version=self._policy_version,
            collect_seconds=time.perf_counter() - began,
            held_seconds=time.perf_counter() - received_at,
            episodes=episodes,
            infos=self._envs.infos.take_report() if self._envs else InfoReport({}),
        )
        reply = messages.StepsCollected(report, normaliser_before, normaliser_after, transitions)
        self._connection.multiplexer.send(self._sinks[order.shard], reply)

    def _collect(self, plan: StepPlan, order: messages.CollectSteps) -> list[Episode]:
        n_envs, first = self._config.envs, 0
        episodes: list[Episode] = []
        for end, next_level in (*order.levels[1:], (len(plan), None)):
            step = order.first_step + first * n_envs
            episodes += collect_steps(self._agent, self._envs, n_envs, plan[first:end], step, self._poll)
            if self._envs and next_level is not None:
                self._envs.set_level(next_level)
            first = end
        return episodes

    def _reset_envs(self, step: int) -> None:
        self._has_reset = True
        if self._envs:
            index = self._connection.assignment.number - 1
            self._envs.reset(env_setup.env_seeds(self._config.seed, step, self._config.envs, index), 0)
        else:
            cast(CompiledEnvAgent, self._agent).reset(step)

    def _ready_for_replay(self, transitions: Transitions) -> Transitions:
        """HER's replay takes only whole episodes."""
        if not self._open_episodes:
            return self._fold_n_steps(transitions)
        ended = self._open_episodes.add(transitions)
        return transitions[:0] if ended is None else ended

    def _fold_n_steps(self, transitions: Transitions) -> Transitions:
        """The replay interleaves the actors' transitions, so it could not compute n-step returns itself.

        The newest transitions are held back until their successors are known.
        """
        config = self._config
        if not isinstance(config, OffPolicyConfig):
            return transitions
        transitions = concatenate([self._unfolded, transitions])
        complete = max(0, len(transitions) - config.envs * (config.n_steps - 1))
        self._unfolded = transitions[complete:]
        return fold_n_steps(transitions, config)[:complete]
