from django.db import migrations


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
    ]
