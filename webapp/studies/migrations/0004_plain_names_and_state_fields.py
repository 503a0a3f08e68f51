from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("studies", "0003_starting_weights_of_earlier_steps")]

    operations = [
        migrations.RenameModel("Step", "StudyStep"),
        migrations.RenameField("study", "measures", "measure_devices"),
        migrations.RenameField("studystep", "document", "options_document"),
        migrations.RenameField("studystep", "needs", "dependencies"),
        migrations.RenameField("trial", "draw", "params"),
        migrations.RenameField("trial", "born", "first_stage"),
        migrations.RenameField("trial", "confirms", "is_confirmation"),
        migrations.AddField("study", "planning_failed", models.BooleanField(default=False)),
        migrations.AddField("studystep", "paused_runs", models.PositiveIntegerField(default=0)),
        migrations.AddField("trial", "out_of_time", models.BooleanField(default=False)),
    ]
