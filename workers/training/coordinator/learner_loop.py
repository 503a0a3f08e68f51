"""The learner's loop in a split run: the plan's updates, for the steps that the actors have played."""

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
    def __init__(
        self,
        spec: Spec,
        learning: DistributedLearner,
        limiter: RateLimiter,
        progress: Progress,
        between: Callable[[], None],
    ) -> None:
        """`between` is called after each slice of work."""
        self._spec = spec
        self._settings = spec.settings
        self._learning = learning
        self._limiter = limiter
        self._progress = progress
        self._between = between
        self._plan: StepPlan = np.zeros(0, STEP_PLAN_DTYPE)  # from the current step on

    def advance(self, until: int, stop: StopRequest, deadline: float = math.inf) -> None:
        progress, limiter = self._progress, self._limiter
        while not stop.requested and perf_counter() < deadline and (progress.owed_updates or progress.step < until):
            limiter.request_steps()
            if progress.owed_updates:
                updates = min(progress.owed_updates, self._slice())
                self._follow(np.array([(0, updates, 0, fraction_done(self._spec, progress))], STEP_PLAN_DTYPE))
                progress.owed_updates -= updates
            elif limiter.blocks:
                self._count(limiter.blocks[0], until)
            else:
                limiter.wait()
            self._between()
        progress.updates = self._learning.updates

    def _slice(self) -> int:
        """The updates between two looks at the actors."""
        seconds = self._limiter.update_seconds
        return max(1, int(work_sizes.BLOCK_SECONDS / seconds)) if seconds else 1

    def _count(self, block: StepBlock, until: int) -> None:
        settings, progress, learning = self._settings, self._progress, self._learning
        if not len(self._plan):
            self._plan = build_plan(self._spec, progress.step, refill_until=progress.refill_until)
        entries = min(block.steps // settings.n_envs, -((progress.step - until) // settings.n_envs))
        plan, owed = limit_updates(self._plan[:entries], self._slice())
        self._follow(plan)
        self._plan, steps = self._plan[len(plan) :], len(plan) * settings.n_envs
        progress.step, progress.owed_updates, block.steps = progress.step + steps, owed, block.steps - steps
        learning.uncounted_steps = max(0, learning.uncounted_steps - steps)
        if not block.steps:
            self._limiter.blocks.popleft()
            before = progress.episodes
            progress.record_episodes(block.episodes, settings.stats_window_size)
            if per_round := settings.episodes_per_round:
                for _ in range(progress.episodes // per_round - before // per_round):
                    end_round_of_episodes(settings, progress)

    def _follow(self, plan: StepPlan) -> None:
        """The updates between two moves of the target network go to the learner as one."""
        learning, began, before = self._learning, perf_counter(), self._learning.updates
        entries, waiting = plan.tolist(), 0
        usual = int(plan["updates"].sum()) * learning.has_transitions  # the first n-step rows come a few steps late
        for updates_target, updates, _, share in entries:
            if updates_target:
                if waiting and usual:
                    learning.learn(waiting, share, usual)
                learning.update_target()
                waiting = 0
            waiting += updates
        if waiting and usual:
            learning.learn(waiting, entries[-1][-1], usual)
        if done := learning.updates - before:
            limiter = self._limiter
            limiter.update_seconds = work_sizes.moving_average(limiter.update_seconds, (perf_counter() - began) / done)
