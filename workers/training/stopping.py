"""Decides when the spec's `stop` rules end a run before its total of steps."""

import hashlib
import json
import math
from dataclasses import replace
from time import perf_counter
from typing import NamedTuple

from triga.core.protocol import Cause, Job
from triga.core.spec import Spec
from triga.core.stop_settings import StopSettings
from triga.core.units import format_duration
from triga.workers.training.plans import fraction_done
from triga.workers.training.progress import Progress, StoppingState

_HIGH_EPSILON = 0.5


class EarlyStop(NamedTuple):
    cause: Cause
    reason: str  # One or more sentences, which follow "Stopped early at step N."


class StoppingRules:
    """Keeps its state in the run's progress, so that checkpoints have it.

    The rules count within a stage. A run that finished, and is trained further, gets its time and its evaluations
    afresh, and a return that it has reached does not stop it again.
    """

    def __init__(self, job: Job, progress: Progress) -> None:
        self.settings = job.spec.stop or StopSettings()
        self._is_counting = not job.only_evaluates
        if self._is_counting:
            progress.stopping = _state_for(job, progress.stopping)
        self._state = progress.stopping
        self._progress, self._first_step = progress, progress.step
        self._counted_at = perf_counter()

    def count_time(self) -> None:
        if self._progress.step == self._first_step:  # A run that has nothing left to train keeps its state as it is.
            return
        now = perf_counter()
        if self._is_counting:
            self._state.seconds += now - self._counted_at
        self._counted_at = now

    def seconds_left(self) -> float:
        """It is infinite without a time limit."""
        self.count_time()
        return max(0.0, (self.settings.time or math.inf) - self._state.seconds)

    def record_evaluation(self, mean: float, is_on_last_level: bool) -> None:
        """While a curriculum is on an easier level, the task's return is not expected to improve."""
        state, threshold = self._state, self.settings.reward_threshold
        if not self._is_counting:
            return
        state.last_mean = mean
        if threshold is not None and mean >= threshold:
            state.reached_threshold = threshold
        if not is_on_last_level:
            return
        state.evaluations += 1
        if state.best_mean is None or mean > state.best_mean:
            state.best_mean, state.without_improvement = mean, 0
        elif state.evaluations > self.settings.min_evals:
            state.without_improvement += 1

    def early_stop(self) -> EarlyStop | None:
        """The rule that is met, if any. It depends only on the state, so a restart comes to the same answer."""
        settings, state = self.settings, self._state
        threshold, patience = settings.reward_threshold, settings.max_no_improvement_evals
        is_new_threshold = threshold is not None and (
            state.earlier_threshold is None or threshold > state.earlier_threshold
        )
        if threshold is not None and is_new_threshold and state.last_mean is not None and state.last_mean >= threshold:
            reason = f"An evaluation gave {state.last_mean:.5g}, and stop.reward_threshold is {threshold:g}."
            return EarlyStop("reward_threshold", reason)
        if patience is not None and state.without_improvement > patience:
            count = state.without_improvement
            evaluations = "evaluation" if count == 1 else f"{count:,} evaluations"
            return EarlyStop("no_improvement", f"Its last {evaluations} did not improve on {state.best_mean:.5g}.")
        if settings.time and not self.seconds_left():
            return EarlyStop("time_limit", f"It had run for the {format_duration(settings.time)} of stop.time.")
        return None


def exploration_warning(spec: Spec, progress: Progress, early_stop: EarlyStop) -> str | None:
    """Warns of a run that a rule ended before it had solved its task, while most of its actions were still random."""
    if early_stop.cause not in ("time_limit", "no_improvement"):
        return None
    scheduled = spec.settings.scheduled_metrics(fraction_done(spec, progress), spec.steps)
    epsilon = scheduled.get("rollout/exploration_rate", 0.0)
    if epsilon <= _HIGH_EPSILON:
        return None
    return (
        f"At step {progress.step:,} the run stopped while ε was still {epsilon:.2g}, "
        f"because its schedule spanned all {spec.steps:,} steps. Lower steps or exploration_fraction."
    )


def _state_for(job: Job, saved: StoppingState) -> StoppingState:
    stage, task = job.stage or str(job.spec.steps), _task_digest(job.spec)
    is_new_stage = saved.has_finished and saved.stage != stage
    seconds = 0.0 if is_new_stage else saved.seconds
    if saved.task != task:  # Returns of another environment say nothing about this one.
        return StoppingState(stage, task, seconds=seconds)
    if is_new_stage:
        reached = [value for value in (saved.reached_threshold, saved.earlier_threshold) if value is not None]
        return StoppingState(stage, task, earlier_threshold=max(reached, default=None))
    return replace(saved, stage=stage, has_finished=False)


def _task_digest(spec: Spec) -> str:
    task = [spec.env_kwargs, spec.wrappers, spec.evaluation.env_kwargs, spec.evaluated_level]
    return hashlib.sha256(json.dumps(task, sort_keys=True).encode()).hexdigest()[:16]
