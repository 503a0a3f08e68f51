from functools import cached_property
from typing import Any

from django.conf import settings
from django.db import models
from django.urls import reverse

from triga.core.protocol import ProbeAnswer
from triga.webapp.studies.pipelines.pipeline_file import KINDS, StepOptions
from triga.webapp.studies.sweeps.sweep_file import StudyStage, Sweep


class Status(models.TextChoices):
    WAITING = "waiting"  # a step for those that it needs, or a trial to be judged
    RUNNING = "running"
    FINISHED = "finished"
    FAILED = "failed"
    STOPPED = "stopped"
    PRUNED = "pruned"
    REPLACED = "replaced"


SETBACKS = (Status.FAILED, Status.STOPPED)


class Study(models.Model):
    """A pipeline, or a sweep as a pipeline of one step."""

    project = models.ForeignKey("accounts.Project", models.PROTECT, related_name="studies")
    owner = models.ForeignKey(settings.AUTH_USER_MODEL, models.SET_NULL, null=True, related_name="studies")
    name = models.CharField(max_length=120)
    is_sweep = models.BooleanField()
    document = models.JSONField()  # as it was given
    text = models.TextField()  # the same as YAML, since a database may reorder keys
    scheduler = models.CharField(max_length=10)
    measures = models.BooleanField(null=True)
    priority = models.IntegerField(default=0)
    code = models.ForeignKey("experiments.Code", models.PROTECT, null=True, related_name="studies")
    code_modules = models.JSONField(default=list)

    state = models.CharField(max_length=10, choices=Status, default=Status.RUNNING, db_index=True)
    note = models.TextField(blank=True)  # why it has no plan
    created = models.DateTimeField(auto_now_add=True)
    ended = models.DateTimeField(null=True)
    first_plan = models.JSONField(null=True)
    plan = models.JSONField(null=True)

    class Meta:
        ordering = ["-pk"]

    def __str__(self) -> str:
        return self.name

    def get_absolute_url(self) -> str:
        return reverse(self.kind, args=[self.number])

    @property
    def number(self) -> int:
        """In the pages and the API. A sweep goes by its step's, as those inside pipelines do."""
        return self.steps.all()[0].pk if self.is_sweep else self.pk

    @property
    def kind(self) -> str:
        return "sweep" if self.is_sweep else "pipeline"


class Step(models.Model):
    study = models.ForeignKey(Study, models.CASCADE, related_name="steps")
    name = models.CharField(max_length=40)
    kind = models.CharField(max_length=10)
    document = models.JSONField()  # its options
    sweep_document = models.JSONField(null=True)
    needs = models.JSONField(default=list)  # steps' names
    spec = models.JSONField()  # until it begins, as it will probably be
    probe = models.JSONField()  # a worker's answer on its environment
    stage_rows = models.JSONField(default=list)
    # Every trial has these as they were when the study was launched.
    module_snapshot = models.ForeignKey("experiments.Code", models.PROTECT, null=True, related_name="steps")
    starting_weights = models.ForeignKey("experiments.StartingWeights", models.PROTECT, null=True, related_name="steps")

    state = models.CharField(max_length=10, choices=Status, default=Status.WAITING)
    reason = models.TextField(blank=True)
    stage = models.PositiveSmallIntegerField(default=0)
    started = models.DateTimeField(null=True)
    ended = models.DateTimeField(null=True)
    winner = models.ForeignKey("Trial", models.SET_NULL, null=True, related_name="+")  # a sweep's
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
        return KINDS[self.kind].model_validate(self.document)

    @cached_property
    def sweep(self) -> Sweep:
        return Sweep.model_validate(self.sweep_document)

    @property
    def answer(self) -> ProbeAnswer:
        return ProbeAnswer.model_validate(self.probe)

    @property
    def stages(self) -> list[StudyStage]:
        return [StudyStage(*row) for row in self.stage_rows]

    @property
    def halts(self) -> list[int]:
        """The steps at which a sweep's trials are judged: one for each rung or round."""
        return self.sweep.halts(self.spec["steps"])


class Trial(models.Model):
    """One experiment of a step."""

    step = models.ForeignKey(Step, models.CASCADE, related_name="trials")
    number = models.PositiveIntegerField()
    experiment = models.OneToOneField("experiments.Experiment", models.SET_NULL, null=True, related_name="trial")
    draw = models.JSONField(default=dict)
    parent = models.ForeignKey("self", models.SET_NULL, null=True, related_name="+")  # whose checkpoints it began from
    born = models.PositiveSmallIntegerField(default=0)  # at which stage
    confirms = models.BooleanField(default=False)

    state = models.CharField(max_length=10, choices=Status, default=Status.RUNNING)
    reason = models.TextField(blank=True)
    scores = models.JSONField(default=list)  # its seeds' mean at each stage, with its parent's
    returns = models.JSONField(default=list)  # each seed's, at the last

    class Meta:
        constraints = [models.UniqueConstraint(fields=["step", "number"], name="one_trial_per_number")]
        ordering = ["number"]

    def __str__(self) -> str:
        return f"trial {self.number}"

    @property
    def score(self) -> float | None:
        return self.scores[-1] if self.scores else None

    @property
    def merit(self) -> tuple[Any, ...]:
        """Higher is better. Scores are compared only at equal steps."""
        return self.state not in (Status.FAILED, Status.REPLACED), len(self.scores), self.score or 0, -self.number
