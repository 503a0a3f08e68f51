"""Users, API tokens, projects, memberships and the audit log."""

from django.contrib.auth.models import AbstractUser
from django.core.validators import MaxValueValidator, MinValueValidator, RegexValidator
from django.db import models
from django.urls import reverse

MAX_TOKEN_NAME = 80


class User(AbstractUser):
    """A superuser is called an operator, and manages the pool, its people and every project."""

    # Raising a version voids what was signed with it: sessions, or the user's join tokens and welcome links.
    session_version = models.PositiveIntegerField(default=0)
    invitation_version = models.PositiveIntegerField(default=0)

    def get_session_auth_hash(self) -> str:
        """Django ends any session that was started with another value of this."""
        password_hash = super().get_session_auth_hash()
        return f"{password_hash}.{self.session_version}" if self.session_version else password_hash


class Token(models.Model):
    user = models.ForeignKey(User, models.CASCADE, related_name="tokens")
    digest = models.CharField(max_length=64, unique=True)
    name = models.CharField(max_length=MAX_TOKEN_NAME, blank=True)
    created = models.DateTimeField(auto_now_add=True)
    last_used = models.DateTimeField(null=True)  # to within a minute

    def __str__(self) -> str:
        return f"token {self.pk} ({self.name}) of {self.user}" if self.name else f"token {self.pk} of {self.user}"

    @property
    def title(self) -> str:
        return self.name or f"Token {self.pk}"


class IdempotencyKey(models.Model):
    """A request that must take effect only once. webapp/middleware/idempotency.py has the rules."""

    digest = models.CharField(max_length=64, unique=True)  # of the user and their key
    request_digest = models.CharField(max_length=64)
    created = models.DateTimeField(auto_now_add=True, db_index=True)
    answer = models.TextField(blank=True)  # encrypted, and blank until the request has succeeded
    has_crashed = models.BooleanField(default=False)

    def __str__(self) -> str:
        return f"idempotency key {self.pk}"


_QUOTA = [MinValueValidator(0), MaxValueValidator(10**6)]


class Project(models.Model):
    # Hosts give the name in --allow-code, so it never changes.
    name = models.CharField(
        max_length=40,
        unique=True,
        validators=[RegexValidator(r"\A[a-z0-9][a-z0-9_-]*\Z", "Use lower-case letters, digits, - and _.")],
    )
    weight = models.FloatField(default=1, validators=[MinValueValidator(0.01), MaxValueValidator(1000)])
    quota_cores = models.FloatField("cores", null=True, blank=True, validators=_QUOTA)
    quota_gigabytes = models.FloatField("memory in GB", null=True, blank=True, validators=_QUOTA)
    quota_gpus = models.FloatField("GPUs", null=True, blank=True, validators=_QUOTA)
    quota_fpgas = models.FloatField("FPGAs", null=True, blank=True, validators=_QUOTA)

    class Meta:
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name

    def get_absolute_url(self) -> str:
        return reverse("project", args=[self.pk])


class Role(models.IntegerChoices):
    """Each role can do all that the roles before it can."""

    VIEWER = 1, "viewer"
    MEMBER = 2, "member"
    ADMIN = 3, "admin"


class Membership(models.Model):
    user = models.ForeignKey(User, models.CASCADE, related_name="memberships")
    project = models.ForeignKey(Project, models.CASCADE, related_name="memberships")
    role = models.PositiveSmallIntegerField(choices=Role)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["user", "project"], name="one_role_per_project")]

    def __str__(self) -> str:
        return f"{self.project} ({self.get_role_display()})"


class AuditEntry(models.Model):
    """Names are stored as text, so that an entry outlives the user or object that it names."""

    time = models.DateTimeField(auto_now_add=True)
    actor = models.CharField(max_length=150)
    action = models.TextField()
    project = models.ForeignKey(Project, models.SET_NULL, null=True, related_name="+")

    class Meta:
        ordering = ["-pk"]

    def __str__(self) -> str:
        return f"{self.actor} {self.action}"
