import re
from typing import Any

from django.db import migrations, models


def mark_lost_replays(apps: Any, schema_editor: Any) -> None:
    """Release 0.1.0 said only in a run's log that it had resumed without its replay."""
    alias = schema_editor.connection.alias
    lines = apps.get_model("experiments", "LogLine").objects.using(alias)
    unmarked = apps.get_model("experiments", "Run").objects.using(alias).filter(replay_lost_at=None)
    for loss in lines.filter(warning=True, text__startswith="The checkpoint has no replay, so ").order_by("pk"):
        earlier = lines.filter(run=loss.run_id, pk__lt=loss.pk, text__startswith="Resuming from step ")
        resumption = earlier.order_by("pk").last()
        if resumption:
            unmarked.filter(pk=loss.run_id).update(replay_lost_at=int(re.sub(r"\D", "", resumption.text)))


class Migration(migrations.Migration):
    dependencies = [("experiments", "0009_fixed_inputs")]

    operations = [
        migrations.AddField(model_name="artifact", name="segments", field=models.JSONField(default=list)),
        migrations.RunPython(mark_lost_replays, migrations.RunPython.noop),
    ]
