from django.db import models
from django.urls import reverse

from triga.core import checkpoints
from triga.webapp.experiments.models.run import Run


class Artifact(models.Model):
    """A run's checkpoint, replay segment or policy."""

    run = models.ForeignKey(Run, models.CASCADE, related_name="artifacts")
    name = models.CharField(max_length=100)
    step = models.PositiveBigIntegerField()
    file = models.FileField(max_length=200, db_index=True)  # A run that continues another shares that one's files.
    size = models.PositiveBigIntegerField()
    segments = models.JSONField(default=list)  # The names of the artifacts that hold a checkpoint's replay.

    class Meta:
        constraints = [models.UniqueConstraint(fields=["run", "name"], name="one_artifact_per_name")]
        ordering = ["-name"]

    def __str__(self) -> str:
        return self.name

    def get_absolute_url(self) -> str:
        return reverse("api:download_artifact", args=[self.run_id, self.name])

    @property
    def is_final_or_best_policy(self) -> bool:
        return self.name in (checkpoints.POLICY, checkpoints.BEST)

    @property
    def is_earlier_policy(self) -> bool:
        return self.name.startswith("policy-")

    @property
    def title(self) -> str:
        if self.name == checkpoints.POLICY:
            return "Final policy"
        if self.name == checkpoints.BEST:
            return "Best policy"
        return "Policy" if self.is_earlier_policy else "Checkpoint"


class Recording(models.Model):
    """A video of a policy. The row exists from the moment that the video is requested."""

    policy = models.OneToOneField(Artifact, models.CASCADE, related_name="recording")
    host = models.ForeignKey("pool.Host", models.SET_NULL, null=True, related_name="+")
    requested = models.DateTimeField()  # Once there is an outcome, this is when it arrived.
    outcome = models.JSONField(null=True)  # A RecordAnswer.
    file = models.FileField(max_length=200, blank=True)
    size = models.PositiveBigIntegerField(default=0)

    def __str__(self) -> str:
        return f"video of {self.policy}"
