"""Ended experiments, webhooks and their queued deliveries."""

from django.db import models
from django.utils import timezone

from triga.core.protocol import new_secret


class Ending(models.Model):
    """Records that the last of an experiment's runs has ended. A resumed experiment gets another."""

    experiment = models.ForeignKey("experiments.Experiment", models.CASCADE, related_name="endings")
    time = models.DateTimeField(auto_now_add=True)
    text = models.TextField()
    page = models.CharField(max_length=100, blank=True)  # The path of its study's page, or of its own.

    class Meta:
        ordering = ["pk"]

    def __str__(self) -> str:
        return self.text

    @property
    def link(self) -> str:
        return self.page or self.experiment.get_absolute_url()


class Webhook(models.Model):
    project = models.OneToOneField("accounts.Project", models.CASCADE, related_name="webhook")
    url = models.CharField(max_length=2000)
    secret = models.CharField(max_length=64, default=new_secret)
    may_be_local = models.BooleanField(default=False)  # An operator has allowed this exact URL.
    server_url = models.CharField(max_length=300)  # The base of the links in messages.
    last_result = models.TextField(blank=True)

    def __str__(self) -> str:
        return f"webhook of {self.project}"


class Delivery(models.Model):
    """A queued webhook message. It is deleted once it has arrived or has run out of tries."""

    webhook = models.ForeignKey(Webhook, models.CASCADE, related_name="deliveries")
    body = models.TextField()
    tries = models.PositiveSmallIntegerField(default=0)
    due = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        return f"delivery {self.pk}"
