from datetime import timedelta

from django.db import models
from django.utils import timezone

from triga.core.board_inventory import EMULATOR
from triga.core.protocol import LEASE_SECONDS, new_secret
from triga.webapp.common.form_edits import number_text


class Invitation(models.Model):
    """A token for any number of hosts, or one for a single host that has been spent. membership.py has both."""

    digest = models.CharField(max_length=64, unique=True)
    expires = models.DateTimeField()
    author = models.ForeignKey("accounts.User", models.CASCADE, related_name="invitations")
    spent = models.BooleanField(default=False)

    def __str__(self) -> str:
        return f"invitation {self.pk}"


class Withdrawal(models.Model):
    """Each makes void every token for a single host that was signed before it."""

    def __str__(self) -> str:
        return f"withdrawal {self.pk}"


class Host(models.Model):
    key = models.CharField(max_length=32, unique=True)  # names its Redis user, queue and stream
    name = models.CharField(max_length=80, unique=True)
    token_digest = models.CharField(max_length=64, unique=True)
    redis_password_digest = models.CharField(max_length=64)
    joined = models.DateTimeField(auto_now_add=True)
    is_local = models.BooleanField(default=False)  # the worker that starts with the server
    revoked = models.BooleanField(default=False)
    revoked_at = models.DateTimeField(null=True)  # release 0.1.0 did not record it

    # Its catalogue.
    version = models.CharField(max_length=200, blank=True)
    algorithms = models.JSONField(default=list)
    schemas = models.JSONField(default=dict)  # of those that are plug-ins
    extractors = models.JSONField(default=list)
    wrappers = models.JSONField(default=list)
    environments = models.JSONField(default=list)
    own_environments = models.JSONField(default=list)  # those that its modules added
    modules = models.JSONField(default=list)
    module_snapshots = models.JSONField(default=list)  # the digests of those that it has taken of its modules
    code_projects = models.JSONField(default=list)
    temporary = models.BooleanField(default=False)

    last_seen = models.DateTimeField(null=True)
    closing = models.BooleanField(default=False)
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
    problems = models.JSONField(default=dict)
    board = models.JSONField(null=True)  # an FPGA's inventory
    fingerprint = models.CharField(max_length=64, blank=True)  # of its model, its drivers and its host's code
    busy = models.FloatField(null=True)
    memory_used = models.PositiveBigIntegerField(null=True)
    memory_of_others = models.PositiveBigIntegerField(default=0)
    watts = models.FloatField(null=True)
    benchmark = models.JSONField(null=True)
    benchmark_asked = models.DateTimeField(null=True)  # until it is answered

    # What an operator intends. No worker overwrites these.
    labels = models.JSONField(default=list)
    enabled = models.BooleanField(default=True)
    draining = models.BooleanField(default=False)
    rated_watts = models.FloatField(null=True)

    failures = models.JSONField(default=list)  # the experiments that failed here since a run last finished
    quarantine = models.TextField(blank=True)  # the reason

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
        """In watts. Where nothing is measured, an estimate: the rating times the load."""
        return measured if measured is not None or not self.rated_watts or busy is None else self.rated_watts * busy

    @property
    def rated_watts_text(self) -> str:
        return number_text(self.rated_watts)

    @property
    def is_emulator(self) -> bool:
        return self.key == EMULATOR

    @property
    def unavailable_reason(self) -> str:
        return obstacle_of(self.online and not self.host.closing, self.quarantine, self.draining, self.enabled)


def obstacle_of(is_open: bool, quarantine: str, draining: bool, enabled: bool) -> str:
    """Why a device takes no run now."""
    if not is_open:
        return "offline"
    return "quarantined" if quarantine else "draining" if draining else "" if enabled else "disabled"


class Sample(models.Model):
    """A device's load at one moment. history.py has the clock."""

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
    """A question to a host about one environment."""

    host = models.ForeignKey(Host, models.CASCADE, related_name="probes")
    question_digest = models.CharField(max_length=64, db_index=True)
    code = models.ForeignKey("experiments.Code", models.CASCADE, null=True, related_name="+")
    answer = models.JSONField(null=True)

    def __str__(self) -> str:
        return f"probe {self.pk}"


class Profile(models.Model):
    """What a device's primitives cost for one spec's shapes. It counts only while the fingerprint is the device's."""

    device = models.ForeignKey(Device, models.CASCADE, related_name="profiles")
    shape = models.CharField(max_length=64, db_index=True)
    fingerprint = models.CharField(max_length=64)
    code = models.ForeignKey("experiments.Code", models.CASCADE, null=True, related_name="+")
    threads = models.PositiveSmallIntegerField(default=1)  # the most that it could try
    asked = models.DateTimeField()
    answer = models.JSONField(null=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["device", "shape"], name="one_profile_per_shape")]

    def __str__(self) -> str:
        return f"profile {self.pk}"


class Route(models.Model):
    """The measured link between two hosts."""

    listener = models.ForeignKey(Host, models.CASCADE, related_name="+")
    caller = models.ForeignKey(Host, models.CASCADE, related_name="+")
    secret = models.CharField(max_length=64, default=new_secret)
    asked = models.DateTimeField(auto_now_add=True)
    speed = models.JSONField(null=True)
    problem = models.TextField(blank=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["listener", "caller"], name="one_route_per_pair")]

    def __str__(self) -> str:
        return f"route {self.pk}"
