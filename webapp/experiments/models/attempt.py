from django.db import models

from triga.core.placement_constraints import FUSED
from triga.webapp.experiments.models.run import Run
from triga.webapp.experiments.states import State
from triga.webapp.scheduling.resources import Resources


class Attempt(models.Model):
    """One try at a run. It holds its reservation until it ends.

    In a split run, each remote role is an attempt too, under the coordinator's, with its own host, lease and events.
    """

    run = models.ForeignKey(Run, models.CASCADE, related_name="attempts")
    device = models.ForeignKey("pool.Device", models.SET_NULL, null=True, related_name="attempts")
    device_name = models.CharField(max_length=110)
    role = models.CharField(max_length=20, default=FUSED)
    created = models.DateTimeField(auto_now_add=True)
    claimed = models.DateTimeField(null=True)
    ended = models.DateTimeField(null=True, db_index=True)
    lease_until = models.DateTimeField()
    stored_offsets = models.JSONField(default=dict)  # Maps each role to the number of its last stored event.
    next_state = models.CharField(max_length=10, choices=State, blank=True)  # The run's state once this has stopped.
    outcome = models.CharField(max_length=10, choices=State, blank=True)
    core_seconds = models.FloatField(null=True)  # How long a short run had its core, without the wait for it.
    # Batched runs have the same key, and one of their attempts holds the reservation for all.
    batch_key = models.PositiveBigIntegerField(null=True, db_index=True)

    # These are for split runs.
    coordinator = models.ForeignKey("self", models.CASCADE, null=True, related_name="remote_roles")
    secret = models.CharField(max_length=64, blank=True)  # The coordinator's attempt has the key of the run's links.
    spans_hosts = models.BooleanField(default=False)
    endpoint = models.JSONField(null=True)
    needs_replacement = models.BooleanField(default=False, db_index=True)

    # The reservation, in the scheduler's units.
    kind = models.CharField(max_length=10)
    cores = models.PositiveIntegerField()
    memory = models.PositiveBigIntegerField()
    share = models.PositiveIntegerField()
    accelerator_memory = models.PositiveBigIntegerField()
    overtook = models.JSONField(default=list)
    guaranteed = models.JSONField(null=True)  # What the run asked for, if it was also given idle capacity.

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["run"], condition=models.Q(ended=None, coordinator=None), name="one_live_attempt"
            ),
            models.UniqueConstraint(
                fields=["coordinator", "role"], condition=models.Q(ended=None), name="one_live_attempt_per_role"
            ),
        ]

    def __str__(self) -> str:
        return f"attempt {self.pk}"

    @property
    def resources(self) -> Resources:
        accelerator_count = 0 if self.kind == "cpu" else 1
        return Resources(self.cores, self.memory, self.kind, accelerator_count, self.share, self.accelerator_memory)
