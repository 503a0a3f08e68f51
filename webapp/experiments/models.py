from functools import cached_property

from django.conf import settings
from django.db import models
from django.urls import reverse
from django.utils import timezone

from triga.webapp.experiments.states import ACTIVE, State
from triga.workers import checkpoints
from triga.workers.spec import Spec


class Experiment(models.Model):
    name = models.CharField(max_length=120)
    document = models.JSONField()  # the spec, with every default filled in
    owner = models.ForeignKey(settings.AUTH_USER_MODEL, models.SET_NULL, null=True, related_name="experiments")
    created = models.DateTimeField(auto_now_add=True)

    class Meta:
        ordering = ["-pk"]

    def __str__(self) -> str:
        return self.name

    def get_absolute_url(self) -> str:
        return reverse("experiment", args=[self.pk])

    @cached_property
    def spec(self) -> Spec:
        return Spec.model_validate(self.document)


class Run(models.Model):
    experiment = models.ForeignKey(Experiment, models.CASCADE, related_name="runs")
    seed = models.PositiveBigIntegerField()

    state = models.CharField(max_length=10, choices=State, default=State.QUEUED, db_index=True)
    reason = models.TextField(blank=True)
    cause = models.CharField(max_length=20, blank=True)
    traceback = models.TextField(blank=True)
    started = models.DateTimeField(null=True)
    ended = models.DateTimeField(null=True)

    # What it really ran on, as its runner reported.
    device_name = models.CharField(max_length=110, blank=True)
    device_model = models.CharField(max_length=200, blank=True)
    backend = models.CharField(max_length=10, blank=True)
    backend_reason = models.TextField(blank=True)
    native_env = models.BooleanField(default=False)
    native_env_reason = models.TextField(blank=True)
    versions = models.JSONField(default=dict)

    step = models.PositiveBigIntegerField(default=0)
    updates = models.PositiveBigIntegerField(default=0)
    train_seconds = models.FloatField(default=0)
    eval_mean = models.FloatField(null=True)  # of the final evaluation
    sparkline = models.JSONField(default=list)  # a few [step, return] pairs, so that a list reads no metrics
    cursor = models.PositiveBigIntegerField(default=0)  # counts the broadcasts about it

    class Meta:
        constraints = [models.UniqueConstraint(fields=["experiment", "seed"], name="one_run_per_seed")]
        ordering = ["pk"]

    def __str__(self) -> str:
        return f"{self.experiment} · seed {self.seed}"

    def get_absolute_url(self) -> str:
        return reverse("run", args=[self.pk])

    @property
    def active(self) -> bool:
        return self.state in ACTIVE

    @property
    def total_steps(self) -> int:
        """Its last round may take it a little past the spec's."""
        return max(self.step, int(self.experiment.document["steps"]))

    @property
    def seconds_left(self) -> float | None:
        """An estimate, from the pace so far."""
        if self.state != State.RUNNING or not self.step or not self.started:
            return None
        return (timezone.now() - self.started).total_seconds() * max(0, self.total_steps - self.step) / self.step


class Transition(models.Model):
    run = models.ForeignKey(Run, models.CASCADE, related_name="transitions")
    state = models.CharField(max_length=10, choices=State)
    reason = models.TextField(blank=True)
    time = models.DateTimeField(auto_now_add=True)

    class Meta:
        ordering = ["pk"]

    def __str__(self) -> str:
        return self.state


class Attempt(models.Model):
    """One try at a run. While it has not ended, it holds a slot of its device."""

    run = models.ForeignKey(Run, models.CASCADE, related_name="attempts")
    device = models.ForeignKey("pool.Device", models.PROTECT, related_name="attempts")
    claimed = models.DateTimeField(null=True)
    ended = models.DateTimeField(null=True, db_index=True)
    lease_until = models.DateTimeField()
    stored = models.JSONField(default=dict)  # for each role, the number of its last stored event

    class Meta:
        constraints = [models.UniqueConstraint(fields=["run"], condition=models.Q(ended=None), name="one_live_attempt")]

    def __str__(self) -> str:
        return f"attempt {self.pk}"


class LogLine(models.Model):
    run = models.ForeignKey(Run, models.CASCADE, related_name="log")
    text = models.TextField(blank=True)
    warning = models.BooleanField(default=False)

    class Meta:
        ordering = ["pk"]

    def __str__(self) -> str:
        return self.text


class Artifact(models.Model):
    run = models.ForeignKey(Run, models.CASCADE, related_name="artifacts")
    name = models.CharField(max_length=100)
    step = models.PositiveBigIntegerField()
    file = models.FileField(max_length=200)
    size = models.PositiveBigIntegerField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["run", "name"], name="one_artifact_per_name")]
        ordering = ["-name"]

    def __str__(self) -> str:
        return self.name

    def get_absolute_url(self) -> str:
        return reverse("api:download_artifact", args=[self.run_id, self.name])

    @property
    def title(self) -> str:
        return {checkpoints.POLICY: "Final policy", checkpoints.BEST: "Best policy"}.get(self.name, "Checkpoint")
