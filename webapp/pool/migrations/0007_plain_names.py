from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("pool", "0006_module_snapshots")]

    operations = [
        migrations.RemoveConstraint("profile", "one_profile_per_shape"),
        migrations.RemoveConstraint("route", "one_route_per_pair"),
        migrations.RenameModel("Sample", "LoadSample"),
        migrations.RenameModel("Profile", "DeviceProfile"),
        migrations.RenameModel("Route", "LinkBenchmark"),
        migrations.RenameField("device", "problems", "backend_errors"),
        migrations.RenameField("device", "benchmark_asked", "benchmark_requested"),
        migrations.RenameField("device", "failures", "failed_experiments"),
        migrations.RenameField("probe", "question_digest", "request_digest"),
        migrations.RenameField("deviceprofile", "shape", "workload_digest"),
        migrations.RenameField("deviceprofile", "asked", "requested"),
        migrations.RenameField("linkbenchmark", "asked", "requested"),
        migrations.RenameField("linkbenchmark", "problem", "error"),
        migrations.AddConstraint(
            "deviceprofile",
            models.UniqueConstraint(fields=("device", "workload_digest"), name="one_profile_per_workload"),
        ),
        migrations.AddConstraint(
            "linkbenchmark", models.UniqueConstraint(fields=("listener", "caller"), name="one_benchmark_per_link")
        ),
    ]
