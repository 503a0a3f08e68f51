"""A run accepts uploads until its upload is finished or it is resumed, whatever its reason says."""

import pytest
from django.core.management import call_command

from triga.webapp.accounts import access
from triga.webapp.experiments.models import Run
from triga.webapp.experiments.runs import lifecycle
from triga.webapp.experiments.states import State
from triga.webapp.external_runs import uploads


@pytest.fixture
def runs(admin):
    spec = {"env": "CartPole-v1", "algorithm": "ppo", "steps": 1000}
    seeds = [uploads.UploadedSeed(seed=seed, origin=str(seed) * 64) for seed in (1, 2, 3)]
    return uploads.begin(spec, seeds, admin, access.project_to_work_in(admin))


def test_finishing_or_resuming_ends_an_upload_and_rewording_its_reason_does_not(runs, admin):
    Run.objects.update(reason="Other words.")
    uploads.finish(runs[0], uploads.UploadedResult(status="stopped"), admin)
    lifecycle.transition(runs[1].pk, State.QUEUED)
    assert list(uploads.runs_being_uploaded(admin)) == [runs[2]]


def test_an_upload_that_release_0_1_0_left_unfinished_can_go_on(runs, admin):
    uploads.finish(runs[0], uploads.UploadedResult(status="stopped"), admin)
    call_command("migrate", "experiments", "0015", verbosity=0)
    call_command("migrate", verbosity=0)
    assert list(uploads.runs_being_uploaded(admin)) == runs[1:]
