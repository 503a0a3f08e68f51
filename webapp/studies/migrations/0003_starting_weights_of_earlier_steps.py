"""A study of release 0.1.0 looked up `init_from` anew for each trial. From now on its steps keep their weights."""

from typing import Any

from django.db import migrations


def keep_starting_weights(apps: Any, schema_editor: Any) -> None:
    alias = schema_editor.connection.alias
    experiments, artifacts, kept = (
        apps.get_model("experiments", name).objects.using(alias)
        for name in ("Experiment", "Artifact", "StartingWeights")
    )
    for step in apps.get_model("studies", "Step").objects.using(alias).select_related("study"):
        source = step.spec.get("init_from")
        if not isinstance(source, int):
            continue
        begun = experiments.filter(trial__step__study=step.study).order_by("pk")
        earlier = next((experiment for experiment in begun if experiment.document["init_from"] == source), None)
        latest = artifacts.filter(run=source, name__regex=r"^(policy\.|checkpoint-)").order_by("-step", "-name").first()
        if earlier:
            step.starting_weights_id = earlier.starting_weights_id
        elif latest:
            details = {"digest": "", "algorithm": latest.run.experiment.document["algorithm"], "step": latest.step}
            step.starting_weights, _ = kept.get_or_create(
                project_id=step.study.project_id, file=latest.file.name, defaults=details
            )
        step.save(update_fields=["starting_weights"])


class Migration(migrations.Migration):
    dependencies = [("studies", "0002_fixed_inputs"), ("experiments", "0012_history_of_earlier_runs")]

    operations = [migrations.RunPython(keep_starting_weights, migrations.RunPython.noop)]
