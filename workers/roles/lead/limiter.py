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

from triga.kernels.config import Config, OnPolicyConfig
from triga.kernels.interfaces import Floats
from triga.workers.envs.info import InfoMeans
from triga.workers.envs.vector import Episode
from triga.workers.links.parcels import Parcel
from triga.workers.roles import pacing
from triga.workers.roles.lead.crew import Crew, Member
from triga.workers.roles.lead.learning import Learning
from triga.workers.roles.lead.shards import Shards
from triga.workers.roles.parts.actor import acting_config
from triga.workers.roles.progress import Progress
from triga.workers.spec import Spec


@dataclass
class Block:
    """Steps that are in the replay, and whose updates are still to do."""

    steps: int
    episodes: list[Episode]


class _Order(NamedTuple):
    actor: "_Actor"
    steps: int
    sent: float


@dataclass(eq=False)
class _Actor:
    member: Member
    copies: int
    is_parked: bool
    orders: int = 0
    version: int = -1
    step_seconds: float = math.inf
    round_trip: float = math.inf
    rollout: tuple[Floats, list[Episode]] | None = None
    ordered_at: float = 0.0


def copies_of(config: Config, actors: int) -> list[int]:
    """On-policy actors share the spec's copies, so the rollout is the same. Off-policy each has as many."""
    if isinstance(config, OnPolicyConfig):
        return [len(share) for share in np.array_split(np.arange(config.envs), actors)]
    return [config.envs] * actors


class Limiter:
    def __init__(
        self,
        spec: Spec,
        config: Config,
        crew: Crew,
        learning: Learning,
        shards: Shards | None,
        progress: Progress,
        infos: InfoMeans,
    ) -> None:
        self.blocks: deque[Block] = deque()
        self.staleness = [0.0, 0]  # summed over steps, and the steps
        self.update_seconds = 0.0
        members = crew.of("actor")
        copies = copies_of(config, len(members))
        self.actors = [_Actor(it, own, it.seat.is_spare) for it, own in zip(members, copies, strict=True)]
        self._config, self._crew, self._learning, self._shards = config, crew, learning, shards
        self._progress, self._infos = progress, infos
        self._total, self._round = spec.total_steps, spec.settings.steps_per_round
        self._updates_per_step = spec.settings.updates_per_step
        self._most_steps = acting_config(config, config.envs).capacity
        self._most_ahead = pacing.most_ahead(self._total, config.capacity)
        self._ordered = progress.step
        self._orders: dict[int, _Order] = {}
        self._numbers = itertools.count()
        crew.on_report, crew.on_loss = self._take_report, self._reclaim

    def tend(self) -> None:
        self._crew.listen()
        if isinstance(self._config, OnPolicyConfig):
            self._order_rollout()
        else:
            self._order_blocks()

    def wait(self) -> None:
        """Off-policy, any one actor will do."""
        members = [actor.member for actor in self.actors]
        is_enough = not isinstance(self._config, OnPolicyConfig) and any(member.link for member in members)
        self._crew.wait_on(*([] if is_enough else members))

    def _order_blocks(self) -> None:
        ready = [actor for actor in self.actors if actor.member.ready]
        active = [actor for actor in ready if not actor.is_parked] or ready
        sizes = {actor: self._block_steps(actor, len(active)) for actor in active}
        ahead = self._round + pacing.ORDERS * sum(sizes.values())
        while active and self._ordered < self._total:
            actor = min(active, key=lambda each: (each.orders, each.ordered_at))
            steps = min(sizes[actor], self._total - self._ordered)
            if actor.orders >= pacing.ORDERS or self._ordered + steps - self._progress.step > ahead:
                return
            self._order(actor, self._ordered, steps)
            self._ordered += steps

    def _block_steps(self, actor: _Actor, actors: int) -> int:
        step_seconds = max(actor.step_seconds, actors * self.update_seconds * self._updates_per_step)
        steps = pacing.block_steps(step_seconds, actors, min(actor.round_trip, 1.0), self._most_ahead)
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
        self._crew.send(actor.member, Parcel("order", facts, arrays))

    def _take_report(self, sender: Member, parcel: Parcel) -> None:
        learning, (_, facts, arrays) = self._learning, parcel
        if not (order := self._orders.pop(facts["order"], None)):  # its actor was lost, and another plays these steps
            return
        actor, steps, sent = order
        actor.orders -= 1
        actor.round_trip = min(actor.round_trip, max(0.0, time.perf_counter() - sent - facts["held"]))
        actor.step_seconds = pacing.smoothed(actor.step_seconds, facts["seconds"] / steps)
        self.staleness[0] += steps * (learning.updates - facts["version"])
        self.staleness[1] += steps
        learning.absorb(arrays)
        if facts["infos"]:
            self._infos.merge(*facts["infos"][:2])
            self._infos.has_masks |= facts["infos"][2]
        episodes = [Episode(*episode) for episode in facts["episodes"]]
        if isinstance(self._config, OnPolicyConfig):
            actor.rollout = arrays["rows"].reshape(-1, actor.copies, self._config.row_size), episodes
            self._join_rollouts()
            return
        if self._shards:
            self._shards.note(sender, parcel)
            learning.has_rows |= facts["stored"] > 0
        else:
            learning.store(arrays["rows"])
        self.blocks.append(Block(steps, episodes))

    def _join_rollouts(self) -> None:
        if len(parts := [actor.rollout for actor in self.actors if actor.rollout]) == len(self.actors):
            rows = np.concatenate([rows for rows, _ in parts], axis=1).reshape(-1, self._config.row_size)
            self._learning.store(rows)
            self._learning.unlearnt = len(rows)
            self.blocks.append(Block(len(rows), [episode for _, episodes in parts for episode in episodes]))
            for actor in self.actors:
                actor.rollout = None

    def _reclaim(self, member: Member) -> None:
        for actor in self.actors:
            if actor.member is member:
                for number in [number for number, order in self._orders.items() if order.actor is actor]:
                    self._ordered -= self._orders.pop(number).steps
                actor.orders, actor.version, actor.step_seconds, actor.round_trip = 0, -1, math.inf, math.inf
