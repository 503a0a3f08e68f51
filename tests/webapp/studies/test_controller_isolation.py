"""One faulty study neither ends the controller's loop nor starves the other studies."""

import contextlib

import pytest
from django.db import InternalError

from tests.webapp.controller.faults import decide, fail, fail_for
from tests.webapp.studies.helpers import RATE
from triga.webapp.experiments.models import Attempt
from triga.webapp.notifications import endings
from triga.webapp.studies import reconciler
from triga.webapp.studies.models import Study, StudyStep
from triga.webapp.studies.pipelines import pipeline_executor


def test_an_internal_error_of_the_database_is_an_outage_and_the_study_goes_on_after_it(runner, monkeypatch):
    study = runner.launch(search=RATE, trials=2, confirm=0, scheduler="fcfs")
    with monkeypatch.context() as patch:
        fail_for(patch, pipeline_executor, "advance", lambda _: True, InternalError)
        with pytest.raises(InternalError):
            decide(runner.controller)
    assert Study.objects.get().state == "running"
    assert runner.finish(study).status == "finished"


def test_a_study_whose_rows_always_give_a_database_error_does_not_starve_the_next(runner, monkeypatch):
    first, second = (runner.launch(search=RATE, trials=2, confirm=0, scheduler="fcfs") for _ in range(2))
    fail_for(monkeypatch, pipeline_executor, "advance", lambda study: study == first, InternalError)
    for _ in range(5):
        with contextlib.suppress(InternalError):
            decide(runner.controller)
    assert set(Attempt.objects.values_list("run__experiment__trial__step__study", flat=True)) == {second.pk}
    assert Study.objects.get(pk=first.pk).state == "running"


@pytest.mark.long
def test_a_study_that_cannot_even_be_failed_does_not_stop_the_next(runner, monkeypatch):
    first, second = (runner.launch(search=RATE, trials=2, confirm=0, scheduler="fcfs") for _ in range(2))
    StudyStep.objects.filter(study=first).update(options_document={"do": 5, "nonsense": True})
    monkeypatch.setattr(reconciler, "_fail_study", fail)
    assert runner.finish(second).status == "finished"


@pytest.mark.long
def test_a_study_ends_although_its_notification_cannot_be_made(runner, monkeypatch):
    monkeypatch.setattr(endings, "notify", fail)
    assert runner.finish(runner.launch(search=RATE, trials=2, confirm=0)).status == "finished"
