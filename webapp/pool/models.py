from datetime import timedelta

from django.db import models
from django.utils import timezone

from triga.workers.protocol import LEASE_SECONDS


class Host(models.Model):
    key = models.CharField(max_length=32, unique=True)  # names its Redis user, queue and stream
    name = models.CharField(max_length=80, unique=True)
    token_digest = models.CharField(max_length=64, unique=True)
    redis_password_digest = models.CharField(max_length=64)
    version = models.CharField(max_length=200, blank=True)
    algorithms = models.JSONField(default=dict)
    extractors = models.JSONField(default=list)
    wrappers = models.JSONField(default=list)
    environments = models.JSONField(default=list)
    modules = models.JSONField(default=list)
    last_seen = models.DateTimeField(null=True)
    has_left = models.BooleanField(default=False)

    def __str__(self) -> str:
        return self.name

    @property
    def online(self) -> bool:
        recently = timezone.now() - timedelta(seconds=LEASE_SECONDS)
        return not self.has_left and self.last_seen is not None and self.last_seen > recently


class Device(models.Model):
    host = models.ForeignKey(Host, models.CASCADE, related_name="devices")
    key = models.CharField(max_length=20)

    # What its worker observed.
    present = models.BooleanField(default=True)
    kind = models.CharField(max_length=10)
    model = models.CharField(max_length=200)
    slots = models.PositiveIntegerField()
    memory = models.PositiveBigIntegerField()
    drivers = models.JSONField(default=dict)  # for each back end that works on it
    problems = models.JSONField(default=dict)
    busy = models.FloatField(null=True)
    memory_used = models.PositiveBigIntegerField(null=True)

    # What an operator intends. No worker overwrites these.
    labels = models.JSONField(default=list)
    enabled = models.BooleanField(default=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["host", "key"], name="one_device_per_key")]
        ordering = ["host__name", "key"]

    def __str__(self) -> str:
        return self.name

    @property
    def name(self) -> str:
        return f"{self.host.name}/{self.key}"

    @property
    def online(self) -> bool:
        return self.present and self.host.online


class Probe(models.Model):
    """A question to a host about one environment."""

    host = models.ForeignKey(Host, models.CASCADE, related_name="probes")
    question_digest = models.CharField(max_length=64, db_index=True)
    answer = models.JSONField(null=True)

    def __str__(self) -> str:
        return f"probe {self.pk}"
