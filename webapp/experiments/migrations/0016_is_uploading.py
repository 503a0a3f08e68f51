"""Release 0.1.0 recognised an unfinished upload by the wording of its run's reason. This moves that into a field."""

from typing import Any

from django.db import migrations, models

_UPLOADING = "It is being uploaded. If that was cut short, run triga sync again."


def mark_unfinished_uploads(apps: Any, schema_editor: Any) -> None:
    executions = apps.get_model("experiments", "Execution").objects.using(schema_editor.connection.alias)
    executions.filter(run__reason=_UPLOADING).exclude(upload_digest="").update(is_uploading=True)


class Migration(migrations.Migration):
    dependencies = [("experiments", "0015_move_run_details")]

    operations = [
        migrations.AddField("execution", "is_uploading", models.BooleanField(default=False)),
        migrations.RunPython(mark_unfinished_uploads, migrations.RunPython.noop),
    ]
