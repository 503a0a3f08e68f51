"""What happens at each step of a run. Every placement follows the same plan, so each does the same updates."""

import numpy as np

from triga.core.spec import Spec
from triga.kernels.algorithms.common.settings import AlgorithmSettings
from triga.kernels.interfaces import STEP_PLAN_DTYPE, StepPlan
from triga.workers.training.progress import Progress

_STEPS_PLANNED = 8192  # of all environments together; the kernel plays them in some tens of milliseconds


def build_plan(spec: Spec, step: int, count: int = _STEPS_PLANNED, refill_until: int = 0) -> StepPlan:
    """For the next `count` steps. It has an entry for each step of all copies together."""
    settings = spec.settings
    steps = np.arange(step, step + count, settings.n_envs)
    plan = np.zeros(len(steps), STEP_PLAN_DTYPE)
    plan["progress"] = np.minimum(1, (steps + settings.n_envs) / spec.steps)
    settings.fill_plan(plan, steps, spec.steps)
    plan["updates"][steps + settings.n_envs <= refill_until] = 0
    return plan


def limit_updates(plan: StepPlan, most_updates: int) -> tuple[StepPlan, int]:
    """As much of the plan as has so many updates, and the round at its end that is left owed, if any."""
    fitting = int(plan["updates"].cumsum().searchsorted(most_updates, "right"))
    if fitting == len(plan):
        return plan, 0
    plan = plan[: fitting + 1].copy()
    owed, plan["updates"][-1] = int(plan["updates"][-1]), 0
    return plan, owed


def fraction_done(spec: Spec, progress: Progress) -> float:
    return min(1.0, progress.step / spec.steps)


def end_round_of_episodes(settings: AlgorithmSettings, progress: Progress) -> None:
    if progress.step > max(getattr(settings, "learning_starts", 0), progress.refill_until):
        progress.owed_updates += settings.updates_after(progress.step - progress.round_began)
    progress.round_began = progress.step
