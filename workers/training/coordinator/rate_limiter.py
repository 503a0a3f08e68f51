"""The rate limiter. Actors take only the steps that it orders, so they are never far ahead of the learner.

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
from triga.kernels.transitions import concatenate
from triga.workers.envs.info_metrics import InfoMeans
from triga.workers.envs.vec_env import Episode
from triga.workers.training import messages
from triga.workers.training.coordinator.learner import DistributedLearner
from triga.workers.training.coordinator.remote_roles import Peer, RemoteRoles
from triga.workers.training.coordinator.role_statistics import Staleness
from triga.workers.training.coordinator.sharded_replay import ShardedReplay
from triga.workers.training.progress import Progress
from triga.workers.training.roles.actor import acting_config


@dataclass
class StepBlock:
    """Steps that are in the replay or rollout, and whose updates are still due."""

    steps: int
    episodes: list[Episode]


@dataclass(eq=False)
class _ActorState:
    peer: Peer
    n_envs: int
    is_parked: bool  # A parked actor gets no orders while another one is ready.
    pending_orders: int = 0
    policy_version: int = -1
    step_seconds: float = math.inf
    round_trip_seconds: float = math.inf
    rollout_part: messages.StepsCollected | None = None
    ordered_at: float = 0.0


class _PendingOrder(NamedTuple):
    actor: _ActorState
    steps: int
    sent_at: float


def envs_per_actor(config: AgentConfig, actors: int) -> list[int]:
    """On-policy actors divide the spec's n_envs, so that the rollout is the same. Each off-policy actor has n_envs."""
    if isinstance(config, OnPolicyConfig):
        return [len(share) for share in np.array_split(np.arange(config.envs), actors)]
    return [config.envs] * actors


class RateLimiter:
    def __init__(
        self,
        spec: Spec,
        config: AgentConfig,
        roles: RemoteRoles,
        learner: DistributedLearner,
        shards: ShardedReplay | None,
        progress: Progress,
        infos: InfoMeans,
    ) -> None:
        self.blocks: deque[StepBlock] = deque()
        self.staleness = Staleness()
        self.update_seconds = 0.0
        peers = roles.with_role("actor")
        self.actors = [
            _ActorState(peer, n_envs, peer.assignment.is_spare)
            for peer, n_envs in zip(peers, envs_per_actor(config, len(peers)), strict=True)
        ]
        self._config, self._roles, self._learner, self._shards = config, roles, learner, shards
        self._progress, self._infos = progress, infos
        self._total_steps = spec.total_steps
        self._curriculum = spec.curriculum
        self._steps_per_round = spec.settings.steps_per_round
        self._updates_per_step = spec.settings.updates_per_step
        self._max_order_steps = acting_config(config, config.envs).capacity
        self._max_steps_ahead = work_sizes.max_steps_ahead(spec.total_steps, config.capacity)
        self._steps_ordered = progress.step
        self._orders: dict[int, _PendingOrder] = {}
        self._order_ids = itertools.count()
        roles.on_steps = self._receive_steps
        roles.on_loss = self._cancel_orders

    def request_steps(self) -> None:
        """Takes in the steps that have arrived, and orders as many more as the limit allows."""
        self._roles.poll()
        if isinstance(self._config, OnPolicyConfig):
            self._order_rollout()
        else:
            self._order_blocks()

    def wait(self) -> None:
        """An on-policy run needs every actor, and an off-policy run needs any one."""
        peers = [actor.peer for actor in self.actors]
        if isinstance(self._config, OnPolicyConfig) or not any(peer.link for peer in peers):
            self._roles.wait_briefly(*peers)
        else:
            self._roles.wait_briefly()

    def _order_blocks(self) -> None:
        ready = [actor for actor in self.actors if actor.peer.ready]
        active = [actor for actor in ready if not actor.is_parked] or ready
        sizes = {actor: self._block_steps(actor, len(active)) for actor in active}
        max_ahead = self._steps_per_round + work_sizes.MAX_PENDING_ORDERS * sum(sizes.values())
        while active and self._steps_ordered < self._total_steps:
            actor = min(active, key=lambda candidate: (candidate.pending_orders, candidate.ordered_at))
            steps = min(sizes[actor], self._total_steps - self._steps_ordered)
            ahead = self._steps_ordered + steps - self._progress.step
            if actor.pending_orders >= work_sizes.MAX_PENDING_ORDERS or ahead > max_ahead:
                return
            self._order(actor, self._steps_ordered, steps)
            self._steps_ordered += steps

    def _block_steps(self, actor: _ActorState, actors: int) -> int:
        step_seconds = max(actor.step_seconds, actors * self.update_seconds * self._updates_per_step)
        steps = work_sizes.block_steps(step_seconds, actors, min(actor.round_trip_seconds, 1.0), self._max_steps_ahead)
        return max(1, min(steps, self._max_order_steps) // actor.n_envs) * actor.n_envs

    def _order_rollout(self) -> None:
        """Waits until every update on the last rollout is done, so that the next uses only the newest weights."""
        progress = self._progress
        if self.blocks or progress.owed_updates or progress.step >= self._total_steps:
            return
        step = progress.step
        steps_per_env = (self._steps_per_round - step % self._steps_per_round) // self._config.envs
        for actor in self.actors:
            if actor.peer.ready and not (actor.pending_orders or actor.rollout_part):
                self._order(actor, step, steps_per_env * actor.n_envs)
            step += steps_per_env * actor.n_envs

    def _order(self, actor: _ActorState, first_step: int, steps: int) -> None:
        version = self._learner.updates
        order = messages.CollectSteps(
            order_id=next(self._order_ids),
            first_step=first_step,
            steps=steps,
            shard=self._shards.assign_shard(steps) if self._shards else 0,
            policy_version=version,
            policy=self._learner.policy() if actor.policy_version != version else {},
            normaliser=self._learner.normaliser_state(),
            levels=self._plan_levels(first_step, steps // actor.n_envs),
        )
        actor.pending_orders += 1
        actor.policy_version, actor.ordered_at = version, time.perf_counter()
        self._orders[order.order_id] = _PendingOrder(actor, steps, actor.ordered_at)
        self._roles.send(actor.peer, order)

    def _plan_levels(self, first_step: int, entries: int) -> list[messages.LevelChange]:
        """Actors are ahead of the run's step, so a schedule is planned for the steps of their order."""
        curriculum, state, n_envs = self._curriculum, self._progress.curriculum, self._config.envs
        if not (curriculum and state):
            return []
        if not curriculum.steps:
            return [messages.LevelChange(0, state.level)]
        if isinstance(self._config, OnPolicyConfig):  # Its actors take the same steps side by side.
            first_step = self._progress.step
        moves = {math.ceil((step - first_step) / n_envs) for step in curriculum.move_steps}
        changes = [0, *sorted(entry for entry in moves if 0 < entry < entries)]
        return [
            messages.LevelChange(entry, curriculum.scheduled_level(first_step + entry * n_envs)) for entry in changes
        ]

    def _receive_steps(self, sender: Peer, message: messages.StepsCollected | messages.StepsStored) -> None:
        learner, report = self._learner, message.report
        if report.order_id not in self._orders:  # Its actor was lost, and these steps were ordered again.
            return
        actor, steps, sent_at = self._orders.pop(report.order_id)
        actor.pending_orders -= 1
        round_trip_seconds = max(0.0, time.perf_counter() - sent_at - report.held_seconds)
        actor.round_trip_seconds = min(actor.round_trip_seconds, round_trip_seconds)
        actor.step_seconds = work_sizes.moving_average(actor.step_seconds, report.collect_seconds / steps)
        self.staleness = self.staleness.plus(steps, learner.updates - report.policy_version)
        learner.merge_normaliser(message.normaliser_before, message.normaliser_after)
        self._infos.merge(report.infos)
        if isinstance(message, messages.StepsStored):
            assert self._shards
            self._shards.update_summary(sender, message.summary)
            learner.has_transitions |= message.count > 0
        elif isinstance(self._config, OnPolicyConfig):
            actor.rollout_part = message
            self._store_rollout_if_complete()
            return
        else:
            learner.store_transitions(message.transitions)
        self.blocks.append(StepBlock(steps, report.episodes))

    def _store_rollout_if_complete(self) -> None:
        parts, episodes = [], []
        for actor in self.actors:
            if not actor.rollout_part:
                return
            parts.append(actor.rollout_part.transitions.reshape(-1, actor.n_envs))
            episodes += actor.rollout_part.report.episodes
        transitions = concatenate(parts, axis=1).reshape(-1)
        self._learner.store_transitions(transitions)
        self._learner.uncounted_steps = len(transitions)
        self.blocks.append(StepBlock(len(transitions), episodes))
        for actor in self.actors:
            actor.rollout_part = None

    def _cancel_orders(self, lost: Peer) -> None:
        for order_id, order in list(self._orders.items()):
            if order.actor.peer is lost:
                self._steps_ordered -= self._orders.pop(order_id).steps
        for actor in self.actors:
            if actor.peer is lost:
                actor.pending_orders, actor.policy_version = 0, -1
                actor.step_seconds = actor.round_trip_seconds = math.inf
