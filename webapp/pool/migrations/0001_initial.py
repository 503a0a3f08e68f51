import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = [("experiments", "0001_initial"), migrations.swappable_dependency(settings.AUTH_USER_MODEL)]

    operations = [
        migrations.CreateModel(
            name="Host",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("key", models.CharField(max_length=32, unique=True)),
                ("name", models.CharField(max_length=80, unique=True)),
                ("token_digest", models.CharField(max_length=64, unique=True)),
                ("redis_password_digest", models.CharField(max_length=64)),
                ("joined", models.DateTimeField(auto_now_add=True)),
                ("is_local", models.BooleanField(default=False)),
                ("revoked", models.BooleanField(default=False)),
                ("version", models.CharField(blank=True, max_length=200)),
                ("algorithms", models.JSONField(default=list)),
                ("schemas", models.JSONField(default=dict)),
                ("extractors", models.JSONField(default=list)),
                ("wrappers", models.JSONField(default=list)),
                ("environments", models.JSONField(default=list)),
                ("modules", models.JSONField(default=list)),
                ("code_projects", models.JSONField(default=list)),
                ("temporary", models.BooleanField(default=False)),
                ("last_seen", models.DateTimeField(null=True)),
                ("closing", models.BooleanField(default=False)),
                ("has_left", models.BooleanField(default=False)),
            ],
            options={"ordering": ["name"]},
        ),
        migrations.CreateModel(
            name="Withdrawal",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID"))
            ],
        ),
        migrations.CreateModel(
            name="Device",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("key", models.CharField(max_length=20)),
                ("present", models.BooleanField(default=True)),
                ("kind", models.CharField(max_length=10)),
                ("model", models.CharField(max_length=200)),
                ("cores", models.PositiveIntegerField()),
                ("memory", models.PositiveBigIntegerField()),
                ("drivers", models.JSONField(default=dict)),
                ("problems", models.JSONField(default=dict)),
                ("busy", models.FloatField(null=True)),
                ("memory_used", models.PositiveBigIntegerField(null=True)),
                ("memory_of_others", models.PositiveBigIntegerField(default=0)),
                ("watts", models.FloatField(null=True)),
                ("benchmark", models.JSONField(null=True)),
                ("benchmark_asked", models.DateTimeField(null=True)),
                ("labels", models.JSONField(default=list)),
                ("enabled", models.BooleanField(default=True)),
                ("draining", models.BooleanField(default=False)),
                ("rated_watts", models.FloatField(null=True)),
                ("failures", models.JSONField(default=list)),
                ("quarantine", models.TextField(blank=True)),
                (
                    "host",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="devices", to="pool.host"
                    ),
                ),
            ],
            options={"ordering": ["key"]},
        ),
        migrations.CreateModel(
            name="Invitation",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("digest", models.CharField(max_length=64, unique=True)),
                ("expires", models.DateTimeField()),
                ("spent", models.BooleanField(default=False)),
                (
                    "author",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="+", to=settings.AUTH_USER_MODEL
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Probe",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("question_digest", models.CharField(db_index=True, max_length=64)),
                ("answer", models.JSONField(null=True)),
                (
                    "code",
                    models.ForeignKey(
                        null=True, on_delete=django.db.models.deletion.CASCADE, related_name="+", to="experiments.code"
                    ),
                ),
                (
                    "host",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="probes", to="pool.host"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Sample",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("slot", models.PositiveBigIntegerField()),
                ("busy", models.FloatField()),
                ("memory_used", models.PositiveBigIntegerField()),
                ("watts", models.FloatField(null=True)),
                (
                    "device",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="samples",
                        to="pool.device",
                    ),
                ),
            ],
        ),
        migrations.AddConstraint(
            model_name="device", constraint=models.UniqueConstraint(fields=("host", "key"), name="one_device_per_key")
        ),
        migrations.AddConstraint(
            model_name="sample",
            constraint=models.UniqueConstraint(fields=("device", "slot"), name="one_sample_per_slot"),
        ),
    ]
