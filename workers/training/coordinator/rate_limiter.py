"""The limiter. Actors play only the steps that they are ordered to, and never far ahead of the learner.

The learner does the plan's updates for each step that has arrived, so the spec's updates per step hold exactly.
"""

import itertools
import math
import time
from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from triga.core import work_sizes
from triga.core.spec import Spec
from triga.kernels.config import AgentConfig, OnPolicyConfig
from triga.kernels.interfaces import Floats
from triga.workers.envs.info import InfoMeans
from triga.workers.envs.vec_env import Episode
from triga.workers.training.coordinator.learner import DistributedLearner
from triga.workers.training.coordinator.remote_roles import Peer, RemoteRoles
from triga.workers.training.coordinator.sharded_replay import ShardedReplay
from triga.workers.training.progress import Progress
from triga.workers.training.roles.actor import acting_config
from triga.workers.training.transport.packets import Packet


@dataclass
class StepBlock:
    """Steps that are in the replay, and whose updates are still to do."""

    steps: int
    episodes: list[Episode]


class _Order(NamedTuple):
    actor: "_Actor"
    steps: int
    sent: float


@dataclass(eq=False)
class _Actor:
    member: Peer
    copies: int
    is_parked: bool
    orders: int = 0
    version: int = -1
    step_seconds: float = math.inf
    round_trip: float = math.inf
    rollout: tuple[Floats, list[Episode]] | None = None
    ordered_at: float = 0.0


def envs_per_actor(config: AgentConfig, actors: int) -> list[int]:
    """On-policy actors share the spec's copies, so the rollout is the same. Off-policy each has as many."""
    if isinstance(config, OnPolicyConfig):
        return [len(share) for share in np.array_split(np.arange(config.envs), actors)]
    return [config.envs] * actors


class RateLimiter:
    def __init__(
        self,
        spec: Spec,
        config: AgentConfig,
        crew: RemoteRoles,
        learning: DistributedLearner,
        shards: ShardedReplay | None,
        progress: Progress,
        infos: InfoMeans,
    ) -> None:
        self.blocks: deque[StepBlock] = deque()
        self.staleness = [0.0, 0]  # summed over steps, and the steps
        self.update_seconds = 0.0
        members = crew.with_role("actor")
        copies = envs_per_actor(config, len(members))
        self.actors = [_Actor(it, own, it.assignment.is_spare) for it, own in zip(members, copies, strict=True)]
        self._config, self._crew, self._learning, self._shards = config, crew, learning, shards
        self._progress, self._infos = progress, infos
        self._total, self._round = spec.total_steps, spec.settings.steps_per_round
        self._updates_per_step = spec.settings.updates_per_step
        self._most_steps = acting_config(config, config.envs).capacity
        self._most_ahead = work_sizes.max_steps_ahead(self._total, config.capacity)
        self._ordered = progress.step
        self._orders: dict[int, _Order] = {}
        self._numbers = itertools.count()
        crew.on_report, crew.on_loss = self._take_report, self._reclaim

    def request_steps(self) -> None:
        self._crew.poll()
        if isinstance(self._config, OnPolicyConfig):
            self._order_rollout()
        else:
            self._order_blocks()

    def wait(self) -> None:
        """Off-policy, any one actor will do."""
        members = [actor.member for actor in self.actors]
        is_enough = not isinstance(self._config, OnPolicyConfig) and any(member.link for member in members)
        self._crew.wait_briefly(*([] if is_enough else members))

    def _order_blocks(self) -> None:
        ready = [actor for actor in self.actors if actor.member.ready]
        active = [actor for actor in ready if not actor.is_parked] or ready
        sizes = {actor: self._block_steps(actor, len(active)) for actor in active}
        ahead = self._round + work_sizes.MAX_PENDING_ORDERS * sum(sizes.values())
        while active and self._ordered < self._total:
            actor = min(active, key=lambda each: (each.orders, each.ordered_at))
            steps = min(sizes[actor], self._total - self._ordered)
            if actor.orders >= work_sizes.MAX_PENDING_ORDERS or self._ordered + steps - self._progress.step > ahead:
                return
            self._order(actor, self._ordered, steps)
            self._ordered += steps

    def _block_steps(self, actor: _Actor, actors: int) -> int:
        step_seconds = max(actor.step_seconds, actors * self.update_seconds * self._updates_per_step)
        steps = work_sizes.block_steps(step_seconds, actors, min(actor.round_trip, 1.0), self._most_ahead)
        return max(1, min(steps, self._most_steps) // actor.copies) * actor.copies

    def _order_rollout(self) -> None:
        """Only once every update on the last one is done, so that all of it is played with the newest weights."""
        progress = self._progress
        if self.blocks or progress.owed_updates or progress.step >= self._total:
            return
        step, length = progress.step, (self._round - progress.step % self._round) // self._config.envs
        for actor in self.actors:
            if actor.member.ready and not (actor.orders or actor.rollout):
                self._order(actor, step, length * actor.copies)
            step += length * actor.copies

    def _order(self, actor: _Actor, step: int, steps: int) -> None:
        learning, number, version = self._learning, next(self._numbers), self._learning.updates
        arrays = learning.normaliser_state() | (learning.policy() if actor.version != version else {})
        shard = self._shards.assign(steps) if self._shards else 0
        facts = {"order": number, "step": step, "steps": steps, "version": version, "shard": shard}
        actor.orders, actor.version, actor.ordered_at = actor.orders + 1, version, time.perf_counter()
        self._orders[number] = _Order(actor, steps, actor.ordered_at)
        self._crew.send(actor.member, Packet("order", facts, arrays))

    def _take_report(self, sender: Peer, parcel: Packet) -> None:
        learning, (_, facts, arrays) = self._learning, parcel
        if not (order := self._orders.pop(facts["order"], None)):  # its actor was lost, and another plays these steps
            return
        actor, steps, sent = order
        actor.orders -= 1
        actor.round_trip = min(actor.round_trip, max(0.0, time.perf_counter() - sent - facts["held"]))
        actor.step_seconds = work_sizes.moving_average(actor.step_seconds, facts["seconds"] / steps)
        self.staleness[0] += steps * (learning.updates - facts["version"])
        self.staleness[1] += steps
        learning.absorb(arrays)
        if facts["infos"]:
            self._infos.merge(*facts["infos"][:2])
            self._infos.has_masks |= facts["infos"][2]
        episodes = [Episode(*episode) for episode in facts["episodes"]]
        if isinstance(self._config, OnPolicyConfig):
            actor.rollout = arrays["rows"].reshape(-1, actor.copies, self._config.transition_size), episodes
            self._join_rollouts()
            return
        if self._shards:
            self._shards.note(sender, parcel)
            learning.has_transitions |= facts["stored"] > 0
        else:
            learning.store(arrays["rows"])
        self.blocks.append(StepBlock(steps, episodes))

    def _join_rollouts(self) -> None:
        if len(parts := [actor.rollout for actor in self.actors if actor.rollout]) == len(self.actors):
            rows = np.concatenate([rows for rows, _ in parts], axis=1).reshape(-1, self._config.transition_size)
            self._learning.store(rows)
            self._learning.uncounted_steps = len(rows)
            self.blocks.append(StepBlock(len(rows), [episode for _, episodes in parts for episode in episodes]))
            for actor in self.actors:
                actor.rollout = None

    def _reclaim(self, member: Peer) -> None:
        for actor in self.actors:
            if actor.member is member:
                for number in [number for number, order in self._orders.items() if order.actor is actor]:
                    self._ordered -= self._orders.pop(number).steps
                actor.orders, actor.version, actor.step_seconds, actor.round_trip = 0, -1, math.inf, math.inf
