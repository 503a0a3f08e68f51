from functools import cached_property
from typing import Any

from django.conf import settings
from django.db import models
from django.urls import reverse

from triga.core.protocol import ProbeAnswer
from triga.webapp.studies.pipelines.pipeline_file import STEP_KINDS, StepOptions
from triga.webapp.studies.sweeps.sweep_file import StudyStage, Sweep


class StudyState(models.TextChoices):
    """The state of a study, a step or a trial."""

    WAITING = "waiting"  # A step waits for its dependencies, and a trial for the others to reach its rung.
    RUNNING = "running"
    FINISHED = "finished"
    FAILED = "failed"
    STOPPED = "stopped"
    PRUNED = "pruned"
    REPLACED = "replaced"


FAILED_OR_STOPPED = (StudyState.FAILED, StudyState.STOPPED)
WAITING_OR_RUNNING = (StudyState.WAITING, StudyState.RUNNING)


class Study(models.Model):
    """A pipeline, or a sweep as a pipeline of one step."""

    project = models.ForeignKey("accounts.Project", models.PROTECT, related_name="studies")
    owner = models.ForeignKey(settings.AUTH_USER_MODEL, models.SET_NULL, null=True, related_name="studies")
    name = models.CharField(max_length=120)
    is_sweep = models.BooleanField()
    document = models.JSONField()  # the file as it was given
    text = models.TextField()  # the same file as YAML, since a database may reorder JSON keys
    scheduler = models.CharField(max_length=10)
    measure_devices = models.BooleanField(null=True)  # None for `measure: auto`
    priority = models.IntegerField(default=0)
    code = models.ForeignKey("experiments.Code", models.PROTECT, null=True, related_name="studies")
    code_modules = models.JSONField(default=list)

    state = models.CharField(max_length=10, choices=StudyState, default=StudyState.RUNNING, db_index=True)
    note = models.TextField(blank=True)  # tells the user why there is no plan
    planning_failed = models.BooleanField(default=False)  # If so, its runs go first come, first served.
    created = models.DateTimeField(auto_now_add=True)
    ended = models.DateTimeField(null=True)
    first_plan = models.JSONField(null=True)  # a StudyPlan without its slots
    plan = models.JSONField(null=True)  # the latest StudyPlan

    class Meta:
        ordering = ["-pk"]

    def __str__(self) -> str:
        return self.name

    def get_absolute_url(self) -> str:
        return reverse(self.kind, args=[self.public_id])

    @property
    def public_id(self) -> int:
        """The id in the pages and the API. A sweep has the id of its step, as a sweep inside a pipeline does."""
        return self.steps.all()[0].pk if self.is_sweep else self.pk

    @property
    def kind(self) -> str:
        return "sweep" if self.is_sweep else "pipeline"


class StudyStep(models.Model):
    """One step of a pipeline, such as a sweep, a training or an evaluation."""

    study = models.ForeignKey(Study, models.CASCADE, related_name="steps")
    name = models.CharField(max_length=40)
    kind = models.CharField(max_length=10)
    options_document = models.JSONField()
    sweep_document = models.JSONField(null=True)
    dependencies = models.JSONField(default=list)  # the names of the steps that must finish first
    spec = models.JSONField()  # provisional until the step starts, if it comes from another step's result
    probe = models.JSONField()  # a worker's ProbeAnswer about its environment
    stage_rows = models.JSONField(default=list)  # a StudyStage each
    # Every trial has these as they were when the study was launched.
    module_snapshot = models.ForeignKey("experiments.Code", models.PROTECT, null=True, related_name="steps")
    starting_weights = models.ForeignKey("experiments.StartingWeights", models.PROTECT, null=True, related_name="steps")

    state = models.CharField(max_length=10, choices=StudyState, default=StudyState.WAITING)
    reason = models.TextField(blank=True)
    paused_runs = models.PositiveIntegerField(default=0)  # how many of its runs a user has paused
    stage = models.PositiveSmallIntegerField(default=0)  # the index of the current stage
    started = models.DateTimeField(null=True)
    ended = models.DateTimeField(null=True)
    winner = models.ForeignKey("Trial", models.SET_NULL, null=True, related_name="+")  # only for a sweep
    result = models.ForeignKey("Trial", models.SET_NULL, null=True, related_name="+")  # what later steps take

    class Meta:
        constraints = [models.UniqueConstraint(fields=["study", "name"], name="one_step_per_name")]
        ordering = ["pk"]

    def __str__(self) -> str:
        return self.study.name if self.study.is_sweep else f"{self.study.name[:60]} · {self.name}"

    def get_absolute_url(self) -> str:
        return reverse("sweep", args=[self.pk])

    @cached_property
    def options(self) -> StepOptions:
        return STEP_KINDS[self.kind].model_validate(self.options_document)

    @cached_property
    def sweep(self) -> Sweep:
        return Sweep.model_validate(self.sweep_document)

    @property
    def probe_answer(self) -> ProbeAnswer:
        return ProbeAnswer.model_validate(self.probe)

    @property
    def stages(self) -> list[StudyStage]:
        return [StudyStage(*row) for row in self.stage_rows]

    @property
    def scoring_steps(self) -> list[int]:
        """The training steps at which a sweep's trials are scored: one for each rung or round."""
        return self.sweep.scoring_steps(self.spec["steps"])

    @property
    def shown_reason(self) -> str:
        if self.paused_runs and self.state == StudyState.RUNNING:
            return f"It cannot end while runs are paused: {self.paused_runs:,}. Resume or stop them."
        return self.reason


class Trial(models.Model):
    """One experiment of a step."""

    step = models.ForeignKey(StudyStep, models.CASCADE, related_name="trials")
    number = models.PositiveIntegerField()
    experiment = models.OneToOneField("experiments.Experiment", models.SET_NULL, null=True, related_name="trial")
    params = models.JSONField(default=dict)  # its point in a sweep's search space
    parent = models.ForeignKey("self", models.SET_NULL, null=True, related_name="+")  # whose checkpoints it began from
    first_stage = models.PositiveSmallIntegerField(default=0)
    is_confirmation = models.BooleanField(default=False)  # whether it reruns a sweep's winner on fresh seeds

    state = models.CharField(max_length=10, choices=StudyState, default=StudyState.RUNNING)
    reason = models.TextField(blank=True)
    out_of_time = models.BooleanField(default=False)  # whether the sweep's `budget.time` stopped it
    scores = models.JSONField(default=list)  # the mean over its seeds at each stage, starting with its parent's
    returns = models.JSONField(default=list)  # each seed's return at the last of those stages

    class Meta:
        constraints = [models.UniqueConstraint(fields=["step", "number"], name="one_trial_per_number")]
        ordering = ["number"]

    def __str__(self) -> str:
        return f"trial {self.number}"

    @property
    def score(self) -> float | None:
        return self.scores[-1] if self.scores else None

    @property
    def ranking_key(self) -> tuple[Any, ...]:
        """A better trial has a higher key. Scores are compared only at equal steps, and the earliest wins a tie."""
        can_win = self.state not in (StudyState.FAILED, StudyState.REPLACED)
        return can_win, len(self.scores), self.score or 0, -self.number
