import django.db.models.deletion
from django.db import migrations, models

import triga.core.protocol


class Migration(migrations.Migration):
    dependencies = [("experiments", "0003_roles"), ("pool", "0001_initial")]

    operations = [
        migrations.AddField(model_name="device", name="fingerprint", field=models.CharField(blank=True, max_length=64)),
        migrations.CreateModel(
            name="Profile",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("shape", models.CharField(db_index=True, max_length=64)),
                ("fingerprint", models.CharField(max_length=64)),
                ("threads", models.PositiveSmallIntegerField(default=1)),
                ("asked", models.DateTimeField()),
                ("answer", models.JSONField(null=True)),
                (
                    "code",
                    models.ForeignKey(
                        null=True, on_delete=django.db.models.deletion.CASCADE, related_name="+", to="experiments.code"
                    ),
                ),
                (
                    "device",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="profiles", to="pool.device"
                    ),
                ),
            ],
            options={
                "constraints": [models.UniqueConstraint(fields=("device", "shape"), name="one_profile_per_shape")]
            },
        ),
        migrations.CreateModel(
            name="Route",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("secret", models.CharField(default=triga.core.protocol.new_secret, max_length=64)),
                ("asked", models.DateTimeField(auto_now_add=True)),
                ("speed", models.JSONField(null=True)),
                ("problem", models.TextField(blank=True)),
                (
                    "caller",
                    models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, related_name="+", to="pool.host"),
                ),
                (
                    "listener",
                    models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, related_name="+", to="pool.host"),
                ),
            ],
            options={
                "constraints": [models.UniqueConstraint(fields=("listener", "caller"), name="one_route_per_pair")]
            },
        ),
    ]
