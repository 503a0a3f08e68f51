import json
from typing import Any

import django.db.models.deletion
from django.db import migrations, models

from triga.webapp.metrics import chunk_format


def find_beginnings(apps: Any, _: Any) -> None:
    for ledger in apps.get_model("metrics", "Ledger").objects.all():
        if chunk := apps.get_model("metrics", "Chunk").objects.filter(run=ledger.pk).order_by("first_step").first():
            ledger.began = int(chunk_format.unpack(bytes(chunk.data))["milliseconds"][0])
        elif batch := apps.get_model("metrics", "Batch").objects.filter(run=ledger.pk).order_by("pk").first():
            ledger.began = json.loads(batch.data)[0][2]
        ledger.save()


class Migration(migrations.Migration):
    dependencies = [("metrics", "0002_shrinkable_file")]

    operations = [
        migrations.CreateModel(
            name="Outline",
            fields=[
                (
                    "chunk",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="outline",
                        serialize=False,
                        to="metrics.chunk",
                    ),
                ),
                ("extremes", models.BinaryField()),
                ("means", models.BinaryField()),
            ],
        ),
        migrations.AddField(model_name="ledger", name="began", field=models.BigIntegerField(null=True)),
        migrations.AddField(model_name="ledger", name="restarts", field=models.JSONField(default=list)),
        migrations.RunPython(find_beginnings, migrations.RunPython.noop),
    ]
