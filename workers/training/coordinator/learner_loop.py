"""The learner's loop in a split run. It does the plan's updates for the steps that the actors have taken."""

import math
from collections.abc import Callable
from time import perf_counter

import numpy as np

from triga.core import work_sizes
from triga.core.spec import Spec
from triga.kernels.interfaces import STEP_PLAN_DTYPE, StepPlan
from triga.workers.training.coordinator.learner import DistributedLearner
from triga.workers.training.coordinator.rate_limiter import RateLimiter, StepBlock
from triga.workers.training.plans import build_plan, end_round_of_episodes, fraction_done, limit_updates
from triga.workers.training.progress import Progress, StopRequest


class LearnerLoop:
    """Works in slices of a few milliseconds, so that actors never wait long."""

    def __init__(self, spec: Spec, learner: DistributedLearner, limiter: RateLimiter, progress: Progress) -> None:
        self._spec = spec
        self._learner = learner
        self._limiter = limiter
        self._progress = progress
        self._plan: StepPlan = np.zeros(0, STEP_PLAN_DTYPE)  # It starts at the current step.

    def advance(self, until: int, stop: StopRequest, deadline: float, after_slice: Callable[[], None]) -> None:
        progress, limiter = self._progress, self._limiter
        while not stop.requested and perf_counter() < deadline and (progress.owed_updates or progress.step < until):
            limiter.request_steps()
            if progress.owed_updates:
                self._do_owed_updates()
            elif limiter.blocks:
                self._consume_block(limiter.blocks[0], until)
            else:
                limiter.wait()
            after_slice()
        progress.updates = self._learner.updates

    def _updates_per_slice(self) -> int:
        seconds = self._limiter.update_seconds
        return max(1, int(work_sizes.BLOCK_SECONDS / seconds)) if seconds else 1

    def _do_owed_updates(self) -> None:
        progress = self._progress
        updates = min(progress.owed_updates, self._updates_per_slice())
        plan = np.zeros(1, STEP_PLAN_DTYPE)
        plan["updates"], plan["progress"] = updates, fraction_done(self._spec, progress)
        self._do_updates(plan)
        progress.owed_updates -= updates

    def _consume_block(self, block: StepBlock, until: int) -> None:
        """Do the updates for one slice of the block's steps, and count those steps as taken."""
        progress, learner, n_envs = self._progress, self._learner, self._spec.settings.n_envs
        if not len(self._plan):
            self._plan = build_plan(self._spec, progress.step, refill_until=progress.refill_until)
        entries = min(block.steps // n_envs, math.ceil((until - progress.step) / n_envs))
        plan, owed_updates = limit_updates(self._plan[:entries], self._updates_per_slice())
        self._do_updates(plan)
        self._plan = self._plan[len(plan) :]
        steps = len(plan) * n_envs
        progress.step += steps
        progress.owed_updates = owed_updates
        learner.uncounted_steps = max(0, learner.uncounted_steps - steps)
        block.steps -= steps
        if not block.steps:
            self._limiter.blocks.popleft()
            self._record_episodes(block)

    def _record_episodes(self, block: StepBlock) -> None:
        settings, progress = self._spec.settings, self._progress
        episodes_before = progress.episodes
        progress.record_episodes(block.episodes, settings.stats_window_size)
        if per_round := settings.episodes_per_round:
            for _ in range(progress.episodes // per_round - episodes_before // per_round):
                end_round_of_episodes(settings, progress)

    def _do_updates(self, plan: StepPlan) -> None:
        """All the updates between two updates of the target network go to the learner in one call."""
        learner, limiter = self._learner, self._limiter
        began, updates_before = perf_counter(), learner.updates
        # The first n-step transitions arrive a few steps late, and until then there is nothing to learn from.
        total_updates = int(plan["updates"].sum()) if learner.has_transitions else 0
        pending_updates, fraction = 0, 0.0
        for should_update_target, updates, _, fraction in plan.tolist():
            if should_update_target:
                if pending_updates and total_updates:
                    learner.learn(pending_updates, fraction, total_updates)
                learner.update_target()
                pending_updates = 0
            pending_updates += updates
        if pending_updates and total_updates:
            learner.learn(pending_updates, fraction, total_updates)
        if updates_done := learner.updates - updates_before:
            seconds_per_update = (perf_counter() - began) / updates_done
            limiter.update_seconds = work_sizes.moving_average(limiter.update_seconds, seconds_per_update)
