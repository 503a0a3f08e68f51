from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("metrics", "0003_outlines")]

    operations = [
        migrations.RenameModel("Ledger", "MetricIndex"),
        migrations.RenameModel("Batch", "PointBatch"),
        migrations.RenameModel("Outline", "ChunkSummary"),
        migrations.RenameField("metricindex", "loose_rows", "pending_rows"),
        migrations.RenameField("metricindex", "began", "first_milliseconds"),
        migrations.RenameField("metricindex", "restarts", "restart_steps"),
        migrations.AlterField(
            "metricindex",
            "run",
            models.OneToOneField(
                "experiments.run", models.CASCADE, primary_key=True, related_name="metric_index", serialize=False
            ),
        ),
        migrations.AlterField(
            "pointbatch", "run", models.ForeignKey("experiments.run", models.CASCADE, related_name="point_batches")
        ),
        migrations.AlterField(
            "chunksummary",
            "chunk",
            models.OneToOneField(
                "metrics.chunk", models.CASCADE, primary_key=True, related_name="summary", serialize=False
            ),
        ),
    ]
