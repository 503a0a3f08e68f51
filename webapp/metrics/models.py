from django.db import models


class Series(models.Model):
    """One metric of one run. Its steps only rise."""

    run = models.ForeignKey("experiments.Run", models.CASCADE, related_name="series")
    name = models.CharField(max_length=200)
    loose_points = models.PositiveIntegerField(default=0)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["run", "name"], name="one_series_per_name")]

    def __str__(self) -> str:
        return self.name


class Point(models.Model):
    """A fresh point, until there are enough to pack."""

    series = models.ForeignKey(Series, models.CASCADE, related_name="points")
    step = models.BigIntegerField()
    updates = models.BigIntegerField()
    milliseconds = models.BigIntegerField()  # Unix time on the worker
    value = models.FloatField(null=True)  # NULL is NaN, which SQLite cannot hold

    def __str__(self) -> str:
        return f"{self.value} at step {self.step}"


class Chunk(models.Model):
    """Packed points. columns.py has the format."""

    series = models.ForeignKey(Series, models.CASCADE, related_name="chunks")
    format = models.PositiveSmallIntegerField()
    first_step = models.BigIntegerField()
    last_step = models.BigIntegerField()
    count = models.PositiveIntegerField()
    minimum = models.FloatField(null=True)  # of the finite values
    maximum = models.FloatField(null=True)
    all_finite = models.BooleanField()
    data = models.BinaryField()

    def __str__(self) -> str:
        return f"steps {self.first_step} to {self.last_step}"
