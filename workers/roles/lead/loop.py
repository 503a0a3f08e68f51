"""The learner's loop in a split run: the plan's updates, for the steps that the actors have played."""

import math
from collections.abc import Callable
from time import perf_counter

import numpy as np

from triga.kernels.interfaces import PLAN, Plan
from triga.workers.roles import pacing
from triga.workers.roles.lead.learning import Learning
from triga.workers.roles.lead.limiter import Block, Limiter
from triga.workers.roles.plans import end_round_of_episodes, plan_from, share_done, within
from triga.workers.roles.progress import Progress, StopRequest
from triga.workers.spec import Spec


class SplitLoop:
    def __init__(
        self, spec: Spec, learning: Learning, limiter: Limiter, progress: Progress, between: Callable[[], None]
    ) -> None:
        """`between` is called after each slice of work."""
        self._spec = spec
        self._settings = spec.settings
        self._learning = learning
        self._limiter = limiter
        self._progress = progress
        self._between = between
        self._plan: Plan = np.zeros(0, PLAN)  # from the current step on

    def advance(self, until: int, stop: StopRequest, deadline: float = math.inf) -> None:
        progress, limiter = self._progress, self._limiter
        while not stop.requested and perf_counter() < deadline and (progress.owed_updates or progress.step < until):
            limiter.tend()
            if progress.owed_updates:
                updates = min(progress.owed_updates, self._slice())
                self._follow(np.array([(0, updates, 0, share_done(self._spec, progress))], PLAN))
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
        return max(1, int(pacing.BLOCK_SECONDS / seconds)) if seconds else 1

    def _count(self, block: Block, until: int) -> None:
        settings, progress, learning = self._settings, self._progress, self._learning
        if not len(self._plan):
            self._plan = plan_from(self._spec, progress.step, refill_until=progress.refill_until)
        entries = min(block.steps // settings.n_envs, -((progress.step - until) // settings.n_envs))
        plan, owed = within(self._plan[:entries], self._slice())
        self._follow(plan)
        self._plan, steps = self._plan[len(plan) :], len(plan) * settings.n_envs
        progress.step, progress.owed_updates, block.steps = progress.step + steps, owed, block.steps - steps
        learning.unlearnt = max(0, learning.unlearnt - steps)
        if not block.steps:
            self._limiter.blocks.popleft()
            before = progress.episodes
            progress.end_episodes(block.episodes, settings.stats_window_size)
            if per_round := settings.episodes_per_round:
                for _ in range(progress.episodes // per_round - before // per_round):
                    end_round_of_episodes(settings, progress)

    def _follow(self, plan: Plan) -> None:
        """The updates between two moves of the target network go to the learner as one."""
        learning, began, before = self._learning, perf_counter(), self._learning.updates
        entries, waiting = plan.tolist(), 0
        usual = int(plan["updates"].sum()) * learning.has_rows  # the first n-step rows come a few steps late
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
            limiter.update_seconds = pacing.smoothed(limiter.update_seconds, (perf_counter() - began) / done)
