from typing import Any

from django.db import migrations


def let_the_file_shrink(apps: Any, editor: Any) -> None:
    if editor.connection.vendor == "sqlite":
        editor.connection.connection.executescript("PRAGMA auto_vacuum = INCREMENTAL; VACUUM;")


class Migration(migrations.Migration):
    atomic = False  # VACUUM cannot be inside a transaction
    dependencies = [("metrics", "0001_initial")]
    operations = [migrations.RunPython(let_the_file_shrink, migrations.RunPython.noop)]
