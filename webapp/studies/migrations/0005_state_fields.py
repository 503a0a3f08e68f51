from django.db import migrations, models


class Migration(migrations.Migration):
    # SQLite rebuilds a table to add these. An upgrade restores its last key by name, so the renaming must come before.
    dependencies = [("studies", "0004_plain_names")]

    operations = [
        migrations.AddField("study", "planning_failed", models.BooleanField(default=False)),
        migrations.AddField("studystep", "paused_runs", models.PositiveIntegerField(default=0)),
        migrations.AddField("trial", "out_of_time", models.BooleanField(default=False)),
    ]
