"""Decides which level of its curriculum a run trains on. The run's driver passes that on to the environments."""

from statistics import fmean

from triga.core.spec import MAX_STEPS, Spec
from triga.workers.training.drivers.base import Driver
from triga.workers.training.progress import CurriculumState, Progress
from triga.workers.training.run_log import RunLog

# Returns are compared with the threshold at multiples of this, so that log_every does not change what is learnt.
_CHECK_STEPS = 250


class Curriculum:
    """Keeps its state in the run's progress, so that checkpoints have it. Create it before the driver starts."""

    def __init__(self, spec: Spec, progress: Progress, driver: Driver, log: RunLog) -> None:
        assert spec.curriculum
        self._settings = settings = spec.curriculum
        self._progress = progress
        self._driver = driver
        self._log = log
        self._state = progress.curriculum = progress.curriculum or CurriculumState()
        # With fewer episodes than copies, the mean would be of the shortest episodes only.
        self._state.window = max(settings.episodes, spec.settings.n_envs)
        if settings.steps:
            self._state.level = settings.scheduled_level(progress.step)
        self._episodes_before = progress.episodes
        self.next_pause = self._find_next_pause()
        driver.set_level(self._state.level)
        evaluated = spec.evaluated_level or "the value in evaluation.env_kwargs"
        log.info(f"The curriculum is at {self._describe_level()}. Evaluations and videos use {evaluated}.")

    @property
    def is_on_last_level(self) -> bool:
        return self._state.level == self._settings.last_level

    def move_on_if_due(self) -> None:
        """Training must pause for this at `next_pause`."""
        settings, state, step = self._settings, self._state, self._progress.step
        if step < self.next_pause:
            return
        threshold = settings.threshold_of(state.level)
        if threshold is None:
            self._move_to(settings.scheduled_level(step), "")
        elif len(state.returns) >= state.window and (mean := self._mean_return()) >= threshold:
            self._move_to(state.level + 1, f" The last {state.window:,} episodes had a mean return of {mean:.5g}.")
        self.next_pause = self._find_next_pause()

    def metrics(self) -> dict[str, float]:
        level = self._state.level
        metrics = {"curriculum/level": level + 1.0}
        value = self._settings.values[level]
        if isinstance(value, int | float) and abs(value) < 1e300:
            metrics["curriculum/value"] = float(value)
        if self._state.returns:
            metrics["curriculum/ep_rew_mean"] = self._mean_return()
        return metrics

    def warn_if_incomplete(self) -> None:
        if not self.is_on_last_level:
            # The warning stays on the run's page, so it must remain true when the run is trained further.
            self._log.warn(
                f"At step {self._progress.step:,} the run finished at {self._describe_level()}. "
                "Up to that step it had not trained on the last level, and its training returns are of easier ones."
            )

    def _move_to(self, level: int, cause: str) -> None:
        progress, state = self._progress, self._state
        if progress.episodes == self._episodes_before and not self._settings.mid_episode:
            self._log.warn(
                "No episode ended during a whole level, and a copy changes its level only when it is reset. "
                "For such long episodes, set curriculum.mid_episode: true."
            )
        state.level, state.returns, self._episodes_before = level, [], progress.episodes
        self._driver.set_level(level)
        self._log.info(f"At step {progress.step:,} the curriculum moves on to {self._describe_level()}.{cause}")

    def _find_next_pause(self) -> int:
        if self.is_on_last_level:
            return 2 * MAX_STEPS
        if self._settings.steps:
            return self._settings.move_steps[self._state.level]
        return (self._progress.step // _CHECK_STEPS + 1) * _CHECK_STEPS

    def _mean_return(self) -> float:
        return fmean(self._state.returns[-self._state.window :])

    def _describe_level(self) -> str:
        level = self._state.level
        return f"level {level + 1} of {len(self._settings.values)}, {self._settings.describe(level)}"
