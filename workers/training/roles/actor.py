"""An actor: it plays the steps that it is ordered to, with the newest weights that it has been sent."""

import time
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from typing import cast

import numpy as np

from triga.core import work_sizes
from triga.core.protocol import Endpoint
from triga.core.spaces import Spaces
from triga.core.spec import EvaluationSettings, Spec
from triga.kernels import networks, random_numbers
from triga.kernels.config import AgentConfig, OffPolicyConfig
from triga.kernels.interfaces import STEP_PLAN_DTYPE, CompiledEnvAgent, DistributedAgent, Floats, StepPlan
from triga.kernels.replay.layout import fold_n_steps
from triga.workers.backends import selection
from triga.workers.envs.vec_env import Episode, VecEnv
from triga.workers.training import env_setup
from triga.workers.training.plans import build_plan
from triga.workers.training.roles.connection import CoordinatorConnection
from triga.workers.training.transport.packets import Packet

_MOST_BYTES = 2**24  # of an off-policy order
_LISTEN_SECONDS = 0.1


def acting_config(config: AgentConfig, copies: int) -> AgentConfig:
    """Its ring holds one order's steps."""
    config = replace(config, precision="float32") if config.precision == "tf32" else config  # that is the card's
    if isinstance(config, OffPolicyConfig):
        steps = min(work_sizes.MAX_ORDER_STEPS, _MOST_BYTES // (4 * config.transition_size))
        return replace(config, capacity=max(1, steps // copies) * copies, priorities=None)
    capacity = config.capacity // config.envs * copies
    return replace(config, envs=copies, capacity=capacity, batch_size=min(config.batch_size, capacity))


def without_evaluation(spec: Spec, copies: int) -> Spec:
    return spec.model_copy(
        update={"evaluation": EvaluationSettings(every=0), "env_processes": min(copies, spec.env_processes)}
    )


def collect_steps(
    agent: DistributedAgent, envs: VecEnv | None, copies: int, plan: StepPlan, step: int, listen: Callable[[], None]
) -> list[Episode]:
    """The plan's steps, with none of its updates. The agent keeps their rows."""
    if not envs:
        ended: list[Episode] = []
        plan["updates"] = plan["updates_target"] = 0
        while len(plan):
            done, log = cast(CompiledEnvAgent, agent).play(plan, step, 2**31)
            plan, step = plan[done:], step + done * copies
            ended += [Episode(total, int(length)) for total, length in log]
        return ended
    act, insert, observations, rows, now = (
        agent.act,
        agent.insert,
        envs.observations,
        envs.transitions,
        time.perf_counter,
    )
    listen_at = now() + _LISTEN_SECONDS
    envs.episodes.clear()
    for exploration in plan["exploration"].tolist():
        envs.step(act(observations, step, exploration))
        insert(rows)
        step += copies
        if now() > listen_at:
            listen()
            listen_at = now() + _LISTEN_SECONDS
    return envs.episodes


def run_actor(post: CoordinatorConnection) -> None:
    _Actor(post).serve()


class _Actor:
    def __init__(self, post: CoordinatorConnection) -> None:
        self._post = post
        job, brief = post.job, post.arrive().facts
        spec, copies = without_evaluation(job.spec, brief["copies"]), brief["copies"]
        instances, config = env_setup.open_environment(
            spec, job.seed, post.cleanup, post.warn, post.seat.number, Spaces(**brief["spaces"])
        )
        instances.first.step_label = f"{post.seat.name}'s step"
        self._config = config = acting_config(config, copies)
        backend = selection.choose_backend(post.seat.backend, config, job.device).backend
        world, reason = env_setup.choose_compiled_env(spec, instances.first, backend.name)
        self._envs = instances.open_for_training(config, in_kernel=bool(world))
        self._agent = backend.create_agent(config, job.device.addresses[backend.name], 1, world)
        post.exchange.deduplicate_frames(config.frame_layout)
        self._sinks = [post.dial(Endpoint(**each), "the replay") for each in brief["shards"]] or [post.lead]
        self._orders: deque[tuple[Packet, float]] = deque()
        self._unfolded = np.zeros((0, config.transition_size), np.float32)
        self._version = -1
        self._has_begun = False
        post.tell("ready", backend=backend.name, native_env=bool(world), native_env_reason=reason)

    def serve(self) -> None:
        while True:
            if not self._orders:
                self._orders.append((self._post.next()[1], time.perf_counter()))
            self._listen()
            self._load_newest()
            self._fulfil(*self._orders.popleft())

    def _listen(self) -> None:
        while arrival := self._post.poll():
            self._orders.append((arrival[1], time.perf_counter()))

    def _load_newest(self) -> None:
        for order, _ in reversed(self._orders):
            weights = networks.under_prefix(networks.ONLINE, order.arrays)
            if weights and order.facts["version"] > self._version:
                self._agent.load_policy(weights)
                self._version = order.facts["version"]
                break
        if any(self._config.normalisation):
            self._agent.load_normaliser(self._orders[-1][0].arrays)

    def _fulfil(self, order: Packet, received: float) -> None:
        agent, envs, config, step = self._agent, self._envs, self._config, order.facts["step"]
        if not self._has_begun:
            self._begin(step)
        steps, began = order.facts["steps"], time.perf_counter()
        is_off_policy, normalises = isinstance(config, OffPolicyConfig), any(config.normalisation)
        plan = (
            build_plan(self._post.job.spec, step, steps)
            if is_off_policy
            else np.zeros(steps // config.envs, STEP_PLAN_DTYPE)
        )
        arrays = networks.with_prefix("before", agent.normaliser_state()) if normalises else {}
        episodes = collect_steps(agent, envs, config.envs, plan, step, self._listen)
        arrays |= {"rows": self._folded(agent.take_transitions()), **(agent.normaliser_state() if normalises else {})}
        self._post.work += steps
        facts = {
            "order": order.facts["order"],
            "version": self._version,
            "episodes": episodes,
            "infos": envs and [envs.infos.take_totals(), envs.infos.overflowed, envs.infos.has_masks],
            "seconds": time.perf_counter() - began,
            "held": time.perf_counter() - received,
        }
        self._post.exchange.send(self._sinks[order.facts["shard"]], Packet("report", facts, arrays))

    def _begin(self, step: int) -> None:
        config, self._has_begun = self._config, True
        if self._envs:
            first = random_numbers.bits(
                config.seed, random_numbers.Stream.ENVIRONMENT, step, self._post.seat.number - 1
            )
            self._envs.reset([(first + index) % 2**32 for index in range(config.envs)], 0)
        else:
            cast(CompiledEnvAgent, self._agent).reset(step)

    def _folded(self, rows: Floats) -> Floats:
        """Several actors' rows mingle in the replay, so n-step returns are made here. The newest rows wait."""
        if not isinstance(config := self._config, OffPolicyConfig):
            return rows
        rows = np.concatenate((self._unfolded, rows))
        complete = max(0, len(rows) - config.envs * (config.n_steps - 1))
        self._unfolded = rows[complete:]
        return fold_n_steps(rows, config)[:complete]
