"""An actor: it plays the steps that it is ordered to, with the newest weights that it has been sent."""

import time
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from typing import cast

import numpy as np

from triga.kernels import draws, networks
from triga.kernels.config import Config, OffPolicyConfig
from triga.kernels.interfaces import PLAN, Detachable, Floats, Plan, Player
from triga.kernels.replay import fold
from triga.workers import backends
from triga.workers.envs.vector import Episode, Vector
from triga.workers.links.parcels import Parcel
from triga.workers.protocol import Endpoint
from triga.workers.roles import pacing, setting
from triga.workers.roles.parts.post import Post
from triga.workers.roles.plans import plan_from
from triga.workers.spaces import Spaces
from triga.workers.spec import Evaluation, Spec

_MOST_BYTES = 2**24  # of an off-policy order
_LISTEN_SECONDS = 0.1


def acting_config(config: Config, copies: int) -> Config:
    """Its ring holds one order's steps."""
    config = replace(config, precision="float32") if config.precision == "tf32" else config  # that is the card's
    if isinstance(config, OffPolicyConfig):
        steps = min(pacing.MOST_STEPS, _MOST_BYTES // (4 * config.row_size))
        return replace(config, capacity=max(1, steps // copies) * copies, priorities=None)
    capacity = config.capacity // config.envs * copies
    return replace(config, envs=copies, capacity=capacity, batch_size=min(config.batch_size, capacity))


def without_evaluation(spec: Spec, copies: int) -> Spec:
    return spec.model_copy(update={"evaluation": Evaluation(every=0), "env_processes": min(copies, spec.env_processes)})


def play(
    agent: Detachable, envs: Vector | None, copies: int, plan: Plan, step: int, listen: Callable[[], None]
) -> list[Episode]:
    """The plan's steps, with none of its updates. The agent keeps their rows."""
    if not envs:
        ended: list[Episode] = []
        plan["updates"] = plan["updates_target"] = 0
        while len(plan):
            done, log = cast(Player, agent).play(plan, step, 2**31)
            plan, step = plan[done:], step + done * copies
            ended += [Episode(total, int(length)) for total, length in log]
        return ended
    act, insert, observations, rows, now = agent.act, agent.insert, envs.observations, envs.rows, time.perf_counter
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


def act(post: Post) -> None:
    _Actor(post).serve()


class _Actor:
    def __init__(self, post: Post) -> None:
        self._post = post
        job, brief = post.job, post.arrive().facts
        spec, copies = without_evaluation(job.spec, brief["copies"]), brief["copies"]
        instances, config = setting.open_environment(
            spec, job.seed, post.cleanup, post.warn, post.seat.number, Spaces(**brief["spaces"])
        )
        instances.first.step_label = f"{post.seat.name}'s step"
        self._config = config = acting_config(config, copies)
        backend = backends.choose(post.seat.backend, config, job.device).backend
        world, reason = setting.world_for(spec, instances.first, backend.name)
        self._envs = instances.for_training(config, in_kernel=bool(world))
        self._agent = backend.agent(config, job.device.addresses[backend.name], 1, world)
        post.exchange.send_frames_once(config.framing)
        self._sinks = [post.dial(Endpoint(**each), "the replay") for each in brief["shards"]] or [post.lead]
        self._orders: deque[tuple[Parcel, float]] = deque()
        self._unfolded = np.zeros((0, config.row_size), np.float32)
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

    def _fulfil(self, order: Parcel, received: float) -> None:
        agent, envs, config, step = self._agent, self._envs, self._config, order.facts["step"]
        if not self._has_begun:
            self._begin(step)
        steps, began = order.facts["steps"], time.perf_counter()
        is_off_policy, normalises = isinstance(config, OffPolicyConfig), any(config.normalisation)
        plan = plan_from(self._post.job.spec, step, steps) if is_off_policy else np.zeros(steps // config.envs, PLAN)
        arrays = networks.with_prefix("before", agent.normaliser_state()) if normalises else {}
        episodes = play(agent, envs, config.envs, plan, step, self._listen)
        arrays |= {"rows": self._folded(agent.take_rows()), **(agent.normaliser_state() if normalises else {})}
        self._post.work += steps
        facts = {
            "order": order.facts["order"],
            "version": self._version,
            "episodes": episodes,
            "infos": envs and [envs.infos.take_totals(), envs.infos.overflowed, envs.infos.has_masks],
            "seconds": time.perf_counter() - began,
            "held": time.perf_counter() - received,
        }
        self._post.exchange.send(self._sinks[order.facts["shard"]], Parcel("report", facts, arrays))

    def _begin(self, step: int) -> None:
        config, self._has_begun = self._config, True
        if self._envs:
            first = draws.bits(config.seed, draws.Stream.ENVIRONMENT, step, self._post.seat.number - 1)
            self._envs.reset([(first + index) % 2**32 for index in range(config.envs)], 0)
        else:
            cast(Player, self._agent).reset(step)

    def _folded(self, rows: Floats) -> Floats:
        """Several actors' rows mingle in the replay, so n-step returns are made here. The newest rows wait."""
        if not isinstance(config := self._config, OffPolicyConfig):
            return rows
        rows = np.concatenate((self._unfolded, rows))
        complete = max(0, len(rows) - config.envs * (config.n_steps - 1))
        self._unfolded = rows[complete:]
        return fold(rows, config)[:complete]
