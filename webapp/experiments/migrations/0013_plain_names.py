from django.db import migrations, models

RENAMED_FIELDS = [
    ("attempt", "lead", "coordinator"),
    ("attempt", "convoy", "batch_key"),
    ("attempt", "is_vacant", "needs_replacement"),
    ("attempt", "then", "next_state"),
    ("attempt", "stored", "stored_offsets"),
    ("attempt", "asked", "guaranteed"),
    ("code", "sent", "last_used"),
    ("experiment", "probed", "probed_workload"),
    ("experiment", "needs_digest", "requirements_digest"),
    ("experiment", "repeats", "repeated_run"),
    ("recording", "asked", "requested"),
    ("run", "steps_wanted", "target_steps"),
]


class Migration(migrations.Migration):
    dependencies = [("experiments", "0012_history_of_earlier_runs")]

    operations = [
        migrations.RemoveConstraint("attempt", "one_live_attempt"),
        migrations.RemoveConstraint("attempt", "one_live_part"),
        migrations.RenameModel("Transition", "StateTransition"),
        *(migrations.RenameField(*names) for names in RENAMED_FIELDS),
        migrations.AlterField(
            "attempt",
            "coordinator",
            models.ForeignKey("experiments.attempt", models.CASCADE, null=True, related_name="remote_roles"),
        ),
        migrations.AddConstraint(
            "attempt",
            models.UniqueConstraint(
                fields=["run"], condition=models.Q(ended=None, coordinator=None), name="one_live_attempt"
            ),
        ),
        migrations.AddConstraint(
            "attempt",
            models.UniqueConstraint(
                fields=["coordinator", "role"], condition=models.Q(ended=None), name="one_live_attempt_per_role"
            ),
        ),
    ]
