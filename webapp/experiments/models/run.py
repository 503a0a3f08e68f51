from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from django.db import models, transaction
from django.urls import reverse
from django.utils.text import slugify

from triga.core.stages import RunStage
from triga.webapp.experiments.models.experiment import Experiment
from triga.webapp.experiments.models.run_details import DETAIL_MODELS
from triga.webapp.experiments.runs import speed
from triga.webapp.experiments.states import ACTIVE_STATES, RESUMABLE_STATES, State


class StageResult(NamedTuple):
    """A run's scores at the end of a stage. Only results with equal `totals` come from the same training."""

    totals: tuple[int, ...]  # The target steps of each stage up to this one, such as (10_000, 20_000).
    eval_mean: float | None
    last_return: float | None


class RunQuerySet(models.QuerySet["Run"]):
    def with_details(self) -> "RunQuerySet":
        return self.select_related(*DETAIL_MODELS)

    def bulk_create(self, objs: Iterable["Run"], *args: Any, **kwargs: Any) -> list["Run"]:
        runs = list(objs)
        with _creating_details(runs):
            return super().bulk_create(runs, *args, **kwargs)


class Run(models.Model):
    """One seed of an experiment.

    Every run also has one row in each table of run_details.py. They are created with it, from defaults unless one
    has been assigned, as in `run.execution = Execution(...)`. Later changes to them are saved separately.
    """

    experiment = models.ForeignKey(Experiment, models.CASCADE, related_name="runs")
    seed = models.PositiveBigIntegerField()
    priority = models.IntegerField(default=0)

    target_steps = models.PositiveBigIntegerField()  # The current stage trains up to this step.
    earlier_stages = models.JSONField(default=list)  # Each is a RunStage.
    later_totals = models.JSONField(default=list)  # The target steps of the stages that follow the current one.

    state = models.CharField(max_length=10, choices=State, default=State.QUEUED, db_index=True)
    reason = models.TextField(blank=True)
    cause = models.CharField(max_length=20, blank=True)
    traceback = models.TextField(blank=True)
    started = models.DateTimeField(null=True)
    ended = models.DateTimeField(null=True)
    stalled_since = models.DateTimeField(null=True)

    step = models.PositiveBigIntegerField(default=0)
    updates = models.PositiveBigIntegerField(default=0)
    train_seconds = models.FloatField(default=0)
    eval_mean = models.FloatField(null=True)  # The final evaluation of the last stage that finished.
    checkpoints_expired = models.BooleanField(default=False)  # Retention has deleted the last of them.
    cursor = models.PositiveBigIntegerField(default=0)  # Counts the updates that open pages must follow.

    objects = RunQuerySet.as_manager()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["experiment", "seed"], name="one_run_per_seed")]
        ordering = ["pk"]

    def __str__(self) -> str:
        return f"{self.experiment} · seed {self.seed}"

    def save(self, *args: Any, **kwargs: Any) -> None:
        with _creating_details([self] if self._state.adding else []):
            super().save(*args, **kwargs)

    def get_absolute_url(self) -> str:
        return reverse("run", args=[self.pk])

    @property
    def active(self) -> bool:
        return self.state in ACTIVE_STATES

    @property
    def can_resume(self) -> bool:
        return self.state in RESUMABLE_STATES and not self.experiment.source

    @property
    def stopped_early(self) -> bool:
        """It finished before its total of steps, and `cause` names the rule."""
        return self.state == State.FINISHED and bool(self.cause)

    @property
    def display_state(self) -> str:
        return "stalled" if self.stalled_since and self.state != State.STOPPING else self.state

    @property
    def name_suffix(self) -> str:
        """The label that follows the run's name in a figure or a table that may be exported."""
        return " (FPGA emulator)" if self.execution.emulated else ""

    @property
    def file_stem(self) -> str:
        return f"{slugify(self.experiment.name) or 'run'}-seed-{self.seed}"

    @property
    def score(self) -> float | None:
        """The evaluation with which the run finished, or with which its study halted it."""
        return self.eval_mean if self.state == State.FINISHED else self.study_control.halt_mean

    @property
    def stages(self) -> list[RunStage]:
        """The stages that are over, earliest first."""
        return [RunStage.model_validate(stage) for stage in self.earlier_stages]

    @property
    def stage_totals(self) -> list[int]:
        """The target steps of each stage, with which another run would train as this one does."""
        finished = [stage.steps for stage in self.stages if stage.finished]
        return [*finished, self.target_steps, *self.later_totals]

    @property
    def stage_results(self) -> list[StageResult]:
        """The result of each stage that has finished, earliest first."""
        results, totals = [], []
        for stage in self.stages:
            totals.append(stage.steps)
            if stage.finished:
                results.append(StageResult(tuple(totals), stage.eval_mean, stage.last_return))
        if self.state == State.FINISHED:
            results.append(StageResult((*totals, self.target_steps), self.eval_mean, self.summary.last_return))
        return results

    @property
    def eval_steps(self) -> int | None:
        """The target steps of the stage that `eval_mean` is the result of, or the step at which it stopped early."""
        results = self.stage_results
        if not results or self.eval_mean is None:
            return None
        reached, cause = self.ending_of(results[-1])
        return reached if cause else results[-1].totals[-1]

    def ending_of(self, result: StageResult) -> tuple[int, str]:
        """The step at which a stage finished, which may be past its total, and the cause if it stopped early."""
        stages, index = self.stages, len(result.totals) - 1
        if index < len(stages):
            return stages[index].reached, stages[index].cause
        return (self.step, self.cause) if self.stopped_early else (self.total_steps, "")

    @property
    def total_steps(self) -> int:
        """The target, or the step reached if the last round took the run past it."""
        return max(self.step, self.target_steps)

    @property
    def seconds_left(self) -> float | None:
        """An estimate of the time to its last step or its time limit. Its other rules may stop it sooner."""
        if self.state != State.RUNNING or self.stalled_since:
            return None
        estimate, stop = self._seconds_to_last_step(), self.experiment.stop
        if estimate is None or not (stop and stop.time):
            return estimate
        in_this_stage = speed.seconds_left_of_limit(self.summary.speed_samples, stop.time)
        return min(estimate, in_this_stage + stop.time * len(self.later_totals))

    def _seconds_to_last_step(self) -> float | None:
        """An estimate from the recent speed or, until the run has made updates, from the composer's prediction."""
        last_step = max([self.total_steps, *self.later_totals])
        if recent_speed := speed.steps_per_second(self.summary.speed_samples):
            return (last_step - self.step) / recent_speed
        predicted_speed = self.execution.placement.get("steps_per_second")
        if not predicted_speed:
            return None
        learning_starts = min(self.experiment.document["hyperparameters"].get("learning_starts") or 0, last_step)
        if 0 < self.step < learning_starts:
            # The steps before learning starts make no updates, so they are as fast as those so far.
            warmup_seconds = (learning_starts - self.step) * self.train_seconds / self.step
            return float(warmup_seconds + (last_step - learning_starts) / predicted_speed)
        return float((last_step - self.step) / predicted_speed)


@contextmanager
def _creating_details(runs: Sequence[Run]) -> Iterator[None]:
    """Wraps the insertion of new runs, and inserts their detail rows in the same transaction."""
    # An unsaved run's details are read without a query, so they are collected first.
    details = {model: [getattr(run, name, None) or model() for run in runs] for name, model in DETAIL_MODELS.items()}
    with transaction.atomic(savepoint=False):
        yield
        for model, rows in details.items():
            for run, row in zip(runs, rows, strict=True):
                row.run = run
            model.objects.bulk_create(rows)


class StateTransition(models.Model):
    run = models.ForeignKey(Run, models.CASCADE, related_name="transitions")
    state = models.CharField(max_length=10, choices=State)
    reason = models.TextField(blank=True)
    time = models.DateTimeField(auto_now_add=True)

    class Meta:
        ordering = ["pk"]

    def __str__(self) -> str:
        return self.state


class LogLine(models.Model):
    run = models.ForeignKey(Run, models.CASCADE, related_name="log")
    text = models.TextField(blank=True)
    warning = models.BooleanField(default=False)

    class Meta:
        ordering = ["pk"]

    def __str__(self) -> str:
        return self.text
