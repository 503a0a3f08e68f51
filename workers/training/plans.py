"""The plan of what happens at each step. Every placement follows the same plan, so each does the same updates."""

from typing import NamedTuple

import numpy as np

from triga.core.spec import Spec
from triga.kernels.algorithms.common.settings import AlgorithmSettings
from triga.kernels.interfaces import STEP_PLAN_DTYPE, StepPlan
from triga.workers.training.progress import Progress

_STEPS_PLANNED = 8192  # The kernel takes this many steps in some tens of milliseconds.


class LimitedPlan(NamedTuple):
    plan: StepPlan
    owed_updates: int  # These were taken out of the plan's last entry.


def build_plan(spec: Spec, step: int, count: int = _STEPS_PLANNED, refill_until: int = 0) -> StepPlan:
    """Plan the next `count` steps. One entry covers a step of every copy of the environment."""
    settings = spec.settings
    steps = np.arange(step, step + count, settings.n_envs)
    plan = np.zeros(len(steps), STEP_PLAN_DTYPE)
    plan["progress"] = np.minimum(1, (steps + settings.n_envs) / spec.steps)
    settings.fill_plan(plan, steps, spec.steps)
    plan["updates"][steps + settings.n_envs <= refill_until] = 0
    return plan


def limit_updates(plan: StepPlan, max_updates: int) -> LimitedPlan:
    """Cut the plan at the first entry that would take it past `max_updates`. That entry's updates are left owed."""
    fitting = int(plan["updates"].cumsum().searchsorted(max_updates, "right"))
    if fitting == len(plan):
        return LimitedPlan(plan, 0)
    plan = plan[: fitting + 1].copy()
    owed_updates = int(plan["updates"][-1])
    plan["updates"][-1] = 0
    return LimitedPlan(plan, owed_updates)


def fraction_done(spec: Spec, progress: Progress) -> float:
    return min(1.0, progress.step / spec.steps)


def end_round_of_episodes(settings: AlgorithmSettings, progress: Progress) -> None:
    """Add the updates of a round that `train_freq` counts in episodes. A plan cannot foresee those."""
    if progress.step > max(getattr(settings, "learning_starts", 0), progress.refill_until):
        progress.owed_updates += settings.updates_after(progress.step - progress.round_began)
    progress.round_began = progress.step
