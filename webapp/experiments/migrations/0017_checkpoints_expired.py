"""Release 0.1.0 recognised expired checkpoints by the wording of a log line. This moves that into a field."""

from typing import Any

from django.db import migrations, models


def mark_expired_runs(apps: Any, schema_editor: Any) -> None:
    runs = apps.get_model("experiments", "Run").objects.using(schema_editor.connection.alias)
    runs.filter(log__text__startswith="Its checkpoints have expired").update(checkpoints_expired=True)


class Migration(migrations.Migration):
    dependencies = [("experiments", "0016_is_uploading")]

    operations = [
        migrations.AddField("run", "checkpoints_expired", models.BooleanField(default=False)),
        migrations.RunPython(mark_expired_runs, migrations.RunPython.noop),
    ]
