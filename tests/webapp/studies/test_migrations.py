"""Studies and metrics keep their values through renaming, and the states that 0.1.0 kept in words become fields."""

from contextlib import contextmanager
from datetime import timedelta

import numpy as np
from django.core.management import call_command
from django.db import connection
from django.db.migrations.loader import MigrationLoader
from django.utils import timezone

from tests.webapp.studies.helpers import RATE, STEPS
from triga.core.metric_points import POINT_DTYPE
from triga.core.protocol import Points
from triga.webapp.backups import services as backups
from triga.webapp.experiments.models import Run
from triga.webapp.metrics import storage
from triga.webapp.metrics.models import Chunk, ChunkSummary, MetricIndex, PointBatch
from triga.webapp.studies.models import Study, StudyStep, Trial
from triga.webapp.studies.reporting import reports

BEFORE = ("studies", "0003_starting_weights_of_earlier_steps")
PAUSED = "It cannot end while runs are paused: 1,204. Resume or stop them."


@contextmanager
def old_schema():
    """Yields a function from a model's old name to its manager, and migrates forward afterwards."""
    call_command("migrate", *BEFORE, verbosity=0)
    apps = MigrationLoader(connection).project_state(BEFORE).apps
    try:
        yield lambda model: apps.get_model("studies", model).objects
    finally:
        call_command("migrate", verbosity=0)


def read_rows(*models):
    return [list(model.objects.order_by("pk").values()) for model in models]


def test_renaming_keeps_every_value_of_a_study_and_of_its_metrics(runner):
    tune = {"do": "sweep", "search": RATE, "method": "pbt", "trials": 2, "pbt": {"rounds": 2}, "confirm": 1}
    runner.finish(runner.launch(is_sweep=False, scheduler="fcfs", steps={"tune": tune, "rerun": STEPS["rerun"]}))
    run = Run.objects.first().pk
    MetricIndex.objects.all().delete()
    storage.store_series(run, {"loss": np.array([(step, 0, 1000 + step, 0.5) for step in range(300)], POINT_DTYPE)})
    storage.append({run: [Points(step=300, updates=1, time=2, seconds=1, values={"loss": 0.25})]})
    storage.record_restart(run, 200)
    models = (Study, StudyStep, Trial, MetricIndex, PointBatch, Chunk, ChunkSummary)
    before = read_rows(*models)
    assert all(before)

    with old_schema() as rows:
        call_command("migrate", "metrics", "0003_outlines", verbosity=0)
        assert list(rows("Step").values_list("needs", flat=True)) == [[], ["tune"]]
        assert rows("Trial").filter(born=1, confirms=False).exists()
        assert "metrics_ledger" in connection.introspection.table_names()
    assert read_rows(*models) == before


def test_an_upgrade_does_not_give_a_deleted_sweeps_ids_to_the_next(sweep):
    deleted = sweep(search=RATE)
    ids = deleted.pk, deleted.public_id
    with old_schema() as rows:
        rows("Study").all().delete()
        backups._migrate()
    study = sweep(search=RATE)
    assert (study.pk, study.public_id) == (ids[0] + 1, ids[1] + 1)


def test_a_study_whose_planning_had_failed_goes_on_without_a_plan(runner):
    failed, waiting = (runner.launch(search=RATE, trials=2, confirm=0) for _ in range(2))
    note = "It has no plan, so its runs go first come, first served. Planning raised ZeroDivisionError"
    with old_schema() as rows:
        rows("Study").filter(pk=failed.pk).update(note=note)
        rows("Study").filter(pk=waiting.pk).update(note="Waiting for a device that suits it.")
    assert [study.pk for study in Study.objects.filter(planning_failed=True)] == [failed.pk]
    Study.objects.filter(pk=failed.pk).update(note="Other words.")
    report = runner.finish(failed)
    assert (report.status, report.plans) == ("finished", 0)


def test_a_step_that_waited_for_paused_runs_says_so_until_they_are_resumed(runner, sweep):
    study = sweep(search=RATE, trials=2)
    runner.dispatch()
    with old_schema() as rows:
        rows("Step").update(reason=PAUSED)
    step = StudyStep.objects.get()
    assert (step.paused_runs, step.reason, reports.build_sweep_report(step).reason) == (1204, "", PAUSED)
    assert runner.finish(study).reason == ""


def test_the_trials_of_a_sweep_that_ran_out_of_time_cannot_be_retried(runner, sweep, browser):
    study = sweep(search={"learning_rate": [1e-3, 0.1]}, method="grid", halving=True, budget={"time": "1h"})
    runner.end_runs()
    runner.dispatch()
    StudyStep.objects.update(started=timezone.now() - timedelta(hours=2))
    runner.finish(study)

    def check():
        assert [trial.out_of_time for trial in Trial.objects.all()] == [True, False]
        Trial.objects.update(reason="Other words.")
        assert "time is up" in browser.post(f"/api/v1{study.get_absolute_url()}retry").text

    check()
    with old_schema() as rows:
        rows("Trial").filter(state="stopped").update(reason="The sweep's time was up.")
    check()


def test_a_stored_plan_gets_the_new_keys_and_is_followed(runner):
    study = runner.launch(search=RATE, method="random", trials=6, confirm=0)
    runner.dispatch()
    plans = Study.objects.values_list("first_plan", "plan").get()
    with old_schema() as rows:
        old = rows("Study").get().plan
        assert (old["format"], set(old) - set(plans[1])) == (1, {"made", "grounds", "lanes", "brief"})
    assert Study.objects.values_list("first_plan", "plan").get() == plans
    assert (runner.finish(study).status, Run.objects.count()) == ("finished", 6)
