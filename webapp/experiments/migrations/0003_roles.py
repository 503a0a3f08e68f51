import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("experiments", "0002_initial"), ("pool", "0001_initial")]

    operations = [
        migrations.RemoveConstraint(model_name="attempt", name="one_live_attempt"),
        migrations.AddField(model_name="attempt", name="asked", field=models.JSONField(null=True)),
        migrations.AddField(model_name="attempt", name="endpoint", field=models.JSONField(null=True)),
        migrations.AddField(
            model_name="attempt", name="is_vacant", field=models.BooleanField(db_index=True, default=False)
        ),
        migrations.AddField(
            model_name="attempt",
            name="lead",
            field=models.ForeignKey(
                null=True, on_delete=django.db.models.deletion.CASCADE, related_name="parts", to="experiments.attempt"
            ),
        ),
        migrations.AddField(model_name="attempt", name="role", field=models.CharField(default="fused", max_length=20)),
        migrations.AddField(model_name="attempt", name="secret", field=models.CharField(blank=True, max_length=64)),
        migrations.AddField(model_name="attempt", name="spans_hosts", field=models.BooleanField(default=False)),
        migrations.AddField(model_name="experiment", name="probed", field=models.JSONField(null=True)),
        migrations.AddField(model_name="run", name="placement", field=models.JSONField(default=dict)),
        migrations.AddField(model_name="run", name="pulse", field=models.JSONField(null=True)),
        migrations.AddConstraint(
            model_name="attempt",
            constraint=models.UniqueConstraint(
                condition=models.Q(("ended", None), ("lead", None)), fields=("run",), name="one_live_attempt"
            ),
        ),
        migrations.AddConstraint(
            model_name="attempt",
            constraint=models.UniqueConstraint(
                condition=models.Q(("ended", None)), fields=("lead", "role"), name="one_live_part"
            ),
        ),
    ]
