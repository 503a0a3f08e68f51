"""The four tables in which every run has one row. `Run.objects.with_details()` reads them with the runs."""

from typing import Any

from django.db import models

from triga.webapp.scheduling.placement.types import PlacedRole, Placement


class RunDetail(models.Model):
    class Meta:
        abstract = True

    def __str__(self) -> str:
        return f"{self._meta.verbose_name} of run {self.pk}"


class QueueEntry(RunDetail):
    """The scheduler's state for a run."""

    run = models.OneToOneField("Run", models.CASCADE, primary_key=True, related_name="queue_entry")
    position = models.PositiveIntegerField(null=True)
    awaits_preemption = models.BooleanField(default=False)  # Other runs are being preempted for this one.
    requeue_reason = models.TextField(blank=True)
    restarts = models.PositiveSmallIntegerField(default=0)  # Counts the faults since a person last queued the run.
    avoided_host = models.PositiveBigIntegerField(null=True)  # The id of the host on which the run last failed.


class StudyControl(RunDetail):
    """What a study asks of a run. A run outside any study keeps the defaults."""

    run = models.OneToOneField("Run", models.CASCADE, primary_key=True, related_name="study_control")
    is_held = models.BooleanField(default=False)  # The run stays out of the pool's queue until its turn in the plan.
    planned_device = models.PositiveBigIntegerField(null=True)
    deadline = models.DateTimeField(null=True)  # After this, the run has overrun the plan.
    is_short = models.BooleanField(default=False)  # The run is sent to a core that another run still has.
    halt_at = models.PositiveBigIntegerField(null=True)  # At this step the run is evaluated and stopped.
    halt_mean = models.FloatField(null=True)  # The result of that evaluation.
    only_evaluates = models.BooleanField(default=False)
    is_disposable = models.BooleanField(default=False)  # No later step continues from the finished run.


class Execution(RunDetail):
    """Where and how a run trained, as its latest attempt, its upload or its logging script reported."""

    run = models.OneToOneField("Run", models.CASCADE, primary_key=True, related_name="execution")
    device_name = models.CharField(max_length=110, blank=True)
    device_model = models.CharField(max_length=200, blank=True)
    backend = models.CharField(max_length=10, blank=True)
    backend_reason = models.TextField(blank=True)
    native_env = models.BooleanField(default=False)
    native_env_reason = models.TextField(blank=True)
    versions = models.JSONField(default=dict)
    placement = models.JSONField(default=dict)  # A Placement, with the composer's predictions.
    statistics = models.JSONField(null=True)  # The RunStatistics of a split run.

    # These three cover all attempts.
    segments = models.JSONField(default=list)  # Each is a TrainingSegment.
    emulated = models.BooleanField(default=False)  # A role has been on the FPGA emulator, so the speed means nothing.
    replay_lost_at = models.PositiveBigIntegerField(null=True)  # The first step of a resume without the replay.

    # These three are for runs that trained outside the pool.
    upload_digest = models.CharField(max_length=64, blank=True, db_index=True)  # Identifies a run of `triga sync`.
    is_uploading = models.BooleanField(default=False)
    script_last_seen = models.DateTimeField(null=True)

    @property
    def parsed_placement(self) -> Placement | None:
        return Placement.model_validate(self.placement) if self.placement else None

    @property
    def roles(self) -> list[PlacedRole]:
        placement = self.parsed_placement
        return placement.roles if placement else []


class RunSummary(RunDetail):
    """A run's recent returns and speed, so that lists and forecasts read no metrics."""

    run = models.OneToOneField("Run", models.CASCADE, primary_key=True, related_name="summary")
    sparkline = models.JSONField(default=list)  # A few [step, return] pairs.
    last_return = models.FloatField(null=True)  # The sparkline's last value, as a column to sort by.

    # These three are of the latest attempt.
    training_started = models.DateTimeField(null=True)
    training_start_step = models.PositiveBigIntegerField(default=0)
    speed_samples = models.JSONField(default=list)  # runs/speed.py takes them.


DETAIL_MODELS: dict[str, Any] = {
    "queue_entry": QueueEntry,
    "study_control": StudyControl,
    "execution": Execution,
    "summary": RunSummary,
}
