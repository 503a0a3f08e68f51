from datetime import timedelta

from django.db import models
from django.utils import timezone

from triga.core.board_inventory import EMULATOR
from triga.core.protocol import LEASE_SECONDS, new_secret
from triga.webapp.common.form_edits import number_text


class Invitation(models.Model):
    """A reusable join token, or the record that a single-use one has been spent. membership.py explains both."""

    digest = models.CharField(max_length=64, unique=True)
    expires = models.DateTimeField()
    author = models.ForeignKey("accounts.User", models.CASCADE, related_name="invitations")
    spent = models.BooleanField(default=False)

    def __str__(self) -> str:
        return f"invitation {self.pk}"


class Withdrawal(models.Model):
    """Each withdrawal invalidates every single-use join token that was signed before it."""

    def __str__(self) -> str:
        return f"withdrawal {self.pk}"


class Host(models.Model):
    key = models.CharField(max_length=32, unique=True)  # It names the host's Redis user, queue and stream.
    name = models.CharField(max_length=80, unique=True)
    token_digest = models.CharField(max_length=64, unique=True)
    redis_password_digest = models.CharField(max_length=64)
    joined = models.DateTimeField(auto_now_add=True)
    is_local = models.BooleanField(default=False)  # the worker that starts with the server
    revoked = models.BooleanField(default=False)
    revoked_at = models.DateTimeField(null=True)  # Release 0.1.0 did not record it.

    # The catalogue that its worker registered.
    version = models.CharField(max_length=200, blank=True)
    algorithms = models.JSONField(default=list)
    schemas = models.JSONField(default=dict)  # of the plug-in algorithms' settings
    extractors = models.JSONField(default=list)
    wrappers = models.JSONField(default=list)
    environments = models.JSONField(default=list)
    own_environments = models.JSONField(default=list)  # the ids that its modules registered
    modules = models.JSONField(default=list)
    module_snapshots = models.JSONField(default=list)  # the digests of its modules' snapshots
    code_projects = models.JSONField(default=list)
    temporary = models.BooleanField(default=False)

    last_seen = models.DateTimeField(null=True)
    closing = models.BooleanField(default=False)  # Its worker is saving its runs, and takes no more.
    has_left = models.BooleanField(default=False)

    class Meta:
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name

    @property
    def online(self) -> bool:
        recently = timezone.now() - timedelta(seconds=LEASE_SECONDS)
        return not (self.has_left or self.revoked) and self.last_seen is not None and self.last_seen > recently


class Device(models.Model):
    host = models.ForeignKey(Host, models.CASCADE, related_name="devices")
    key = models.CharField(max_length=20)

    # What its worker observed.
    present = models.BooleanField(default=True)
    kind = models.CharField(max_length=10)
    model = models.CharField(max_length=200)
    cores = models.PositiveIntegerField()
    memory = models.PositiveBigIntegerField()
    drivers = models.JSONField(default=dict)  # for each back end that works on it
    backend_errors = models.JSONField(default=dict)  # why each other back end does not work
    board = models.JSONField(null=True)  # an FPGA's inventory
    fingerprint = models.CharField(max_length=64, blank=True)  # of its model, its drivers and its host's code
    busy = models.FloatField(null=True)
    memory_used = models.PositiveBigIntegerField(null=True)
    memory_of_others = models.PositiveBigIntegerField(default=0)
    watts = models.FloatField(null=True)
    benchmark = models.JSONField(null=True)
    benchmark_requested = models.DateTimeField(null=True)  # It is cleared by the answer.

    # What an operator set. No worker overwrites these.
    labels = models.JSONField(default=list)
    enabled = models.BooleanField(default=True)
    draining = models.BooleanField(default=False)
    rated_watts = models.FloatField(null=True)

    failed_experiments = models.JSONField(default=list)  # one for each failure since a run last finished here
    quarantine = models.TextField(blank=True)  # the reason, if it is quarantined

    class Meta:
        constraints = [models.UniqueConstraint(fields=["host", "key"], name="one_device_per_key")]
        ordering = ["key"]

    def __str__(self) -> str:
        return self.name

    @property
    def name(self) -> str:
        return f"{self.host.name}/{self.key}"

    @property
    def online(self) -> bool:
        return self.present and self.host.online

    def power(self, busy: float | None, measured: float | None) -> float | None:
        """Returns the measured watts, or else estimates them as the rating times the load."""
        if measured is None and self.rated_watts and busy is not None:
            return self.rated_watts * busy
        return measured

    @property
    def rated_watts_text(self) -> str:
        return number_text(self.rated_watts)

    @property
    def is_emulator(self) -> bool:
        return self.key == EMULATOR

    @property
    def unavailable_reason(self) -> str:
        return explain_unavailable(self.online and not self.host.closing, self.quarantine, self.draining, self.enabled)


def explain_unavailable(is_online: bool, quarantine: str, draining: bool, enabled: bool) -> str:
    """Returns why a device takes no run now, or an empty string."""
    if not is_online:
        return "offline"
    if quarantine:
        return "quarantined"
    if draining:
        return "draining"
    return "" if enabled else "disabled"


class LoadSample(models.Model):
    """A device's load at one moment. load_history.py defines the slots."""

    device = models.ForeignKey(Device, models.CASCADE, related_name="samples", db_index=False)
    slot = models.PositiveBigIntegerField()
    busy = models.FloatField()
    memory_used = models.PositiveBigIntegerField()
    watts = models.FloatField(null=True)  # only if measured

    class Meta:
        constraints = [models.UniqueConstraint(fields=["device", "slot"], name="one_sample_per_slot")]

    def __str__(self) -> str:
        return f"sample {self.slot}"


class Probe(models.Model):
    """A request that a host make an environment and report its spaces."""

    host = models.ForeignKey(Host, models.CASCADE, related_name="probes")
    request_digest = models.CharField(max_length=64, db_index=True)
    code = models.ForeignKey("experiments.Code", models.CASCADE, null=True, related_name="+")
    answer = models.JSONField(null=True)

    def __str__(self) -> str:
        return f"probe {self.pk}"


class DeviceProfile(models.Model):
    """The measured costs of a workload on a device. It is valid while its fingerprint equals the device's."""

    device = models.ForeignKey(Device, models.CASCADE, related_name="profiles")
    workload_digest = models.CharField(max_length=64, db_index=True)
    fingerprint = models.CharField(max_length=64)
    code = models.ForeignKey("experiments.Code", models.CASCADE, null=True, related_name="+")
    threads = models.PositiveSmallIntegerField(default=1)  # the most that the measurement could try
    requested = models.DateTimeField()
    answer = models.JSONField(null=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["device", "workload_digest"], name="one_profile_per_workload")]

    def __str__(self) -> str:
        return f"profile {self.pk}"


class LinkBenchmark(models.Model):
    """The measured speed of the link between two hosts."""

    listener = models.ForeignKey(Host, models.CASCADE, related_name="+")
    caller = models.ForeignKey(Host, models.CASCADE, related_name="+")
    secret = models.CharField(max_length=64, default=new_secret)
    requested = models.DateTimeField(auto_now_add=True)
    speed = models.JSONField(null=True)
    error = models.TextField(blank=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["listener", "caller"], name="one_benchmark_per_link")]

    def __str__(self) -> str:
        return f"link benchmark {self.pk}"
