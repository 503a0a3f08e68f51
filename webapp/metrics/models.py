from django.db import models


class Ledger(models.Model):
    """What is known of a run's metrics without reading them."""

    run = models.OneToOneField("experiments.Run", models.CASCADE, primary_key=True, related_name="ledger")
    last_steps = models.JSONField(default=dict)  # by name. A series' steps only rise
    loose_rows = models.PositiveIntegerField(default=0)  # in its batches
    began = models.BigIntegerField(null=True)  # its first point's Unix milliseconds
    restarts = models.JSONField(default=list)  # the steps from which it went on again

    def __str__(self) -> str:
        return f"ledger of run {self.pk}"


class Batch(models.Model):
    """Fresh points that came together, until there are enough to pack."""

    run = models.ForeignKey("experiments.Run", models.CASCADE, related_name="batches")
    data = models.TextField()  # JSON, with NaN: rows of step, updates, Unix milliseconds, and values by name

    def __str__(self) -> str:
        return f"batch {self.pk}"


class Chunk(models.Model):
    """Packed points of one metric. columns.py has the format."""

    run = models.ForeignKey("experiments.Run", models.CASCADE, related_name="chunks", db_index=False)
    name = models.CharField(max_length=200)
    format = models.PositiveSmallIntegerField()
    first_step = models.BigIntegerField()
    last_step = models.BigIntegerField()
    count = models.PositiveIntegerField()
    minimum = models.FloatField(null=True)  # of the finite values
    maximum = models.FloatField(null=True)
    all_finite = models.BooleanField()
    data = models.BinaryField()

    class Meta:
        indexes = [models.Index(fields=["run", "name", "first_step"])]

    def __str__(self) -> str:
        return f"{self.name}, steps {self.first_step} to {self.last_step}"


class Outline(models.Model):
    """Enough of a chunk to draw it from afar. It is apart, so that reading it reads none of the chunk's points."""

    chunk = models.OneToOneField(Chunk, models.CASCADE, primary_key=True, related_name="outline")
    extremes = models.BinaryField()  # each is an array of columns.POINT
    means = models.BinaryField()

    def __str__(self) -> str:
        return f"outline of chunk {self.pk}"
