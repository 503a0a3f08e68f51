"""The code and the weights that are fixed when an experiment is launched."""

from django.db import models


class Code(models.Model):
    """A snapshot of code that a project sent or, with no project, of the source of a host's --env-module."""

    project = models.ForeignKey("accounts.Project", models.PROTECT, null=True, related_name="+")
    digest = models.CharField(max_length=64)
    file = models.FileField(max_length=200, blank=True)  # It is blank if an uploaded run gave only the digest.
    size = models.PositiveBigIntegerField()
    last_used = models.DateTimeField(auto_now=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "digest"], name="one_copy_of_code")]

    def __str__(self) -> str:
        return self.digest[:12]


class StartingWeights(models.Model):
    """The weights that `init_from` named, as they were when an experiment was launched."""

    project = models.ForeignKey("accounts.Project", models.PROTECT, related_name="+")
    digest = models.CharField(max_length=64)  # The file's SHA-256. It is blank for launches of release 0.1.0.
    file = models.FileField(max_length=200, db_index=True)  # The source artifact shares this file while it exists.
    algorithm = models.CharField(max_length=120)
    step = models.PositiveBigIntegerField()

    def __str__(self) -> str:
        return self.digest[:12] or f"step {self.step:,}"
