import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("experiments", "0003_roles")]

    operations = [
        migrations.AddField(model_name="experiment", name="archived", field=models.BooleanField(default=False)),
        migrations.AddField(model_name="experiment", name="notes", field=models.TextField(blank=True)),
        migrations.AddField(
            model_name="experiment",
            name="repeats",
            field=models.ForeignKey(
                null=True, on_delete=django.db.models.deletion.SET_NULL, related_name="+", to="experiments.run"
            ),
        ),
        migrations.AddField(model_name="experiment", name="source", field=models.CharField(blank=True, max_length=10)),
        migrations.AddField(model_name="run", name="heard", field=models.DateTimeField(null=True)),
        migrations.AddField(model_name="run", name="last_return", field=models.FloatField(null=True)),
        migrations.CreateModel(
            name="Tag",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=40)),
                (
                    "experiment",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="tags",
                        to="experiments.experiment",
                    ),
                ),
            ],
            options={
                "ordering": ["name"],
                "constraints": [models.UniqueConstraint(fields=("experiment", "name"), name="one_of_each_tag")],
            },
        ),
    ]
