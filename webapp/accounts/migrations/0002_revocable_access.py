from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("accounts", "0001_initial")]

    operations = [
        migrations.CreateModel(
            name="IdempotencyKey",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("digest", models.CharField(max_length=64, unique=True)),
                ("request_digest", models.CharField(max_length=64)),
                ("created", models.DateTimeField(auto_now_add=True, db_index=True)),
                ("answer", models.TextField(blank=True)),
                ("has_crashed", models.BooleanField(default=False)),
            ],
        ),
        migrations.AddField(model_name="token", name="last_used", field=models.DateTimeField(null=True)),
        migrations.AddField(model_name="token", name="name", field=models.CharField(blank=True, max_length=80)),
        migrations.AddField(model_name="user", name="invitation_version", field=models.PositiveIntegerField(default=0)),
        migrations.AddField(model_name="user", name="session_version", field=models.PositiveIntegerField(default=0)),
    ]
