"""A run's points are first stored in PointBatch rows, and later packed into Chunk rows. storage.py writes both."""

from django.db import models


class MetricIndex(models.Model):
    """What is known of a run's metrics without reading their points."""

    run = models.OneToOneField("experiments.Run", models.CASCADE, primary_key=True, related_name="metric_index")
    last_steps = models.JSONField(default=dict)  # by metric. A metric's steps only rise.
    pending_rows = models.PositiveIntegerField(default=0)  # how many rows its PointBatches hold
    first_milliseconds = models.BigIntegerField(null=True)  # the Unix time of its first point
    restart_steps = models.JSONField(default=list)  # the steps from which the run resumed

    def __str__(self) -> str:
        return f"metric index of run {self.pk}"


class PointBatch(models.Model):
    """Points that arrived together. They are pending until the run has enough of them to pack into chunks."""

    run = models.ForeignKey("experiments.Run", models.CASCADE, related_name="point_batches")
    data = models.TextField()  # a JSON list of storage.PointRow, which may hold NaN

    def __str__(self) -> str:
        return f"point batch {self.pk}"


class Chunk(models.Model):
    """Consecutive points of one metric, compressed as chunk_format.py describes."""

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


class ChunkSummary(models.Model):
    """A downsampled chunk, for drawing long curves. It has its own table, so that reading it reads no chunk's data."""

    chunk = models.OneToOneField(Chunk, models.CASCADE, primary_key=True, related_name="summary")
    # Both are uncompressed arrays of POINT_DTYPE.
    extremes = models.BinaryField()
    means = models.BinaryField()

    def __str__(self) -> str:
        return f"summary of chunk {self.pk}"
