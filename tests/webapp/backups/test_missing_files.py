"""Backups hold starting weights, and `restore --accept-missing` forgets those that are lost."""

from triga.core import checkpoints
from triga.webapp.accounts.models import Project
from triga.webapp.backups import databases
from triga.webapp.backups import services as backups
from triga.webapp.experiments.models import Artifact, Code, Experiment, StartingWeights


def start_from(run, file):
    weights = StartingWeights.objects.create(project=Project.objects.get(), file=file, algorithm="dqn", step=1)
    Experiment.objects.filter(runs=run).update(starting_weights=weights)


def test_starting_weights_are_listed_once_for_a_backup_and_forgotten_when_missing(browser, host, attempt, launch):
    host.upload(attempt, checkpoints.POLICY, 1)
    shared = Artifact.objects.get().file.name
    for file in (shared, "kept", "lost"):
        start_from(launch(), file)
    code = Code.objects.create(project=Project.objects.get(), digest="a" * 64, file="lost-code", size=1)
    Experiment.objects.update(code=code)
    assert databases.file_names(databases.LIVE) == [shared, "kept", "lost", "lost-code"]

    backups.forget_files([shared, "lost", "lost-code"])
    assert databases.file_names(databases.LIVE) == ["kept"]
    weights = Experiment.objects.order_by("pk").values_list("starting_weights__file", flat=True)
    assert list(weights) == [None, None, "kept", None]
    assert browser.get(f"/api/v1/experiments/{attempt.run.experiment_id}/code").status_code == 404
