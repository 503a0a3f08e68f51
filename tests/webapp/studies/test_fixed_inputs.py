"""Every trial of a study has the code and the starting weights of the study's launch."""

import pytest
from django.core.management import call_command

from tests.webapp.test_studies import SPEC
from triga.webapp.experiments import code, services
from triga.webapp.experiments.models import Code, Experiment, StartingWeights
from triga.webapp.pool import probes
from triga.webapp.pool.models import Host
from triga.webapp.studies import services as studies
from triga.webapp.studies.models import Step
from triga.workers.problems import BadInput

STEPS = {
    "tune": {"do": "sweep", "search": {"gamma": [0.9, 0.99]}, "method": "grid", "confirm": 0},
    "rerun": {"do": "train", "from": "tune", "seeds": 1},
}


@pytest.fixture
def source(lab, admin):
    lab.hosts[0].finish(run := services.launch(SPEC, admin).runs.get(), 77, b"at launch")
    return run


def test_trials_that_begin_later_have_the_inputs_of_the_launch(lab, admin, source, monkeypatch):
    ask, digest = probes.ask, "a" * 64
    monkeypatch.setattr(probes, "ask", lambda *given: ask(*given).model_copy(update={"module_digest": digest}))
    Host.objects.update(module_snapshots=[digest, "b" * 64])
    study = lab.launch(False, scheduler="fcfs", spec=SPEC | {"init_from": source.pk}, steps=STEPS)
    digest = "b" * 64
    services.delete([source], admin)
    code.discard_unused(Code.objects.all())

    assert lab.finish(study).status == "finished"
    assert [claim.code.digest for claim in lab.claims] == ["a" * 64] * 3
    assert [each.starting_weights.file.read() for each in Experiment.objects.all()] == [b"at launch"] * 3
    studies.delete(study, admin)
    assert not StartingWeights.objects.exists()


def test_a_study_of_release_0_1_0_that_has_not_begun_gets_its_weights(lab, source):
    lab.launch(False, spec=SPEC | {"init_from": source.pk}, steps=STEPS)
    call_command("migrate", "studies", "0001", verbosity=0)
    call_command("migrate", verbosity=0)
    assert [step.starting_weights.file.read() for step in Step.objects.all()] == [b"at launch"] * 2


def test_a_video_of_a_step_that_has_videos_off_is_refused_at_launch(lab):
    steps = {"first": {"do": "train"}, "film": {"do": "video", "from": "first"}}
    with pytest.raises(BadInput, match=r"steps\.film\.from: That step has evaluation\.videos: 0"):
        lab.launch(False, spec=SPEC | {"evaluation": {"videos": 0}}, steps=steps)
