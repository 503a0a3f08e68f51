from typing import Any

from django.db import migrations, models


def run_key(related_name: str) -> tuple[str, Any]:
    key: Any = models.OneToOneField(
        "experiments.run", models.CASCADE, primary_key=True, serialize=False, related_name=related_name
    )
    return "run", key


class Migration(migrations.Migration):
    dependencies = [("experiments", "0013_plain_names")]

    operations = [
        migrations.CreateModel(
            "QueueEntry",
            [
                run_key("queue_entry"),
                ("position", models.PositiveIntegerField(null=True)),
                ("awaits_preemption", models.BooleanField(default=False)),
                ("requeue_reason", models.TextField(blank=True)),
                ("restarts", models.PositiveSmallIntegerField(default=0)),
                ("avoided_host", models.PositiveBigIntegerField(null=True)),
            ],
        ),
        migrations.CreateModel(
            "StudyControl",
            [
                run_key("study_control"),
                ("is_held", models.BooleanField(default=False)),
                ("planned_device", models.PositiveBigIntegerField(null=True)),
                ("deadline", models.DateTimeField(null=True)),
                ("is_short", models.BooleanField(default=False)),
                ("halt_at", models.PositiveBigIntegerField(null=True)),
                ("halt_mean", models.FloatField(null=True)),
                ("only_evaluates", models.BooleanField(default=False)),
                ("is_disposable", models.BooleanField(default=False)),
            ],
        ),
        migrations.CreateModel(
            "Execution",
            [
                run_key("execution"),
                ("device_name", models.CharField(blank=True, max_length=110)),
                ("device_model", models.CharField(blank=True, max_length=200)),
                ("backend", models.CharField(blank=True, max_length=10)),
                ("backend_reason", models.TextField(blank=True)),
                ("native_env", models.BooleanField(default=False)),
                ("native_env_reason", models.TextField(blank=True)),
                ("versions", models.JSONField(default=dict)),
                ("placement", models.JSONField(default=dict)),
                ("statistics", models.JSONField(null=True)),
                ("segments", models.JSONField(default=list)),
                ("emulated", models.BooleanField(default=False)),
                ("replay_lost_at", models.PositiveBigIntegerField(null=True)),
                ("upload_digest", models.CharField(blank=True, db_index=True, max_length=64)),
                ("script_last_seen", models.DateTimeField(null=True)),
            ],
        ),
        migrations.CreateModel(
            "RunSummary",
            [
                run_key("summary"),
                ("sparkline", models.JSONField(default=list)),
                ("last_return", models.FloatField(null=True)),
                ("training_started", models.DateTimeField(null=True)),
                ("training_start_step", models.PositiveBigIntegerField(default=0)),
                ("speed_samples", models.JSONField(default=list)),
            ],
        ),
    ]
