"""Every trial of a study has the code and the starting weights of the study's launch."""

import pytest
from django.core.management import call_command

from tests.webapp.studies.helpers import SPEC
from triga.core.documents import write_yaml
from triga.core.errors import BadInput
from triga.webapp.backups import services as backups
from triga.webapp.experiments import services
from triga.webapp.experiments.files import code
from triga.webapp.experiments.launching import probes
from triga.webapp.experiments.models import Code, Experiment, StartingWeights
from triga.webapp.pool.models import Host
from triga.webapp.studies import services as studies
from triga.webapp.studies.models import StudyStep

STEPS = {
    "tune": {"do": "sweep", "search": {"gamma": [0.9, 0.99]}, "method": "grid", "confirm": 0},
    "rerun": {"do": "train", "from": "tune", "seeds": 1},
}


@pytest.fixture
def source(runner, admin):
    run = services.launch(SPEC, admin).runs.get()
    runner.hosts[0].finish(run, 77, b"at launch")
    return run


def test_trials_that_begin_later_have_the_inputs_of_the_launch(runner, admin, source, monkeypatch):
    ask, digest = probes.probe_environment, "a" * 64
    monkeypatch.setattr(
        probes, "probe_environment", lambda *given: ask(*given).model_copy(update={"module_digest": digest})
    )
    Host.objects.update(module_snapshots=[digest, "b" * 64])
    study = runner.launch(False, scheduler="fcfs", spec=SPEC | {"init_from": source.pk}, steps=STEPS)
    digest = "b" * 64
    services.delete([source], admin)
    code.discard_unused(Code.objects.all())

    assert runner.finish(study).status == "finished"
    assert [claim.code.digest for claim in runner.claims] == ["a" * 64] * 3
    assert [experiment.starting_weights.file.read() for experiment in Experiment.objects.all()] == [b"at launch"] * 3
    studies.delete(study, admin)
    assert not StartingWeights.objects.exists()


def test_a_study_of_release_0_1_0_that_has_not_begun_gets_its_weights(runner, source):
    runner.launch(False, spec=SPEC | {"init_from": source.pk}, steps=STEPS)
    call_command("migrate", "studies", "0001", verbosity=0)
    call_command("migrate", verbosity=0)
    assert [step.starting_weights.file.read() for step in StudyStep.objects.all()] == [b"at launch"] * 2


def test_a_video_of_a_step_that_has_videos_off_is_refused_at_launch(runner):
    steps = {"first": {"do": "train"}, "film": {"do": "video", "from": "first"}}
    with pytest.raises(BadInput, match=r"steps\.film\.from: That step has evaluation\.videos: 0"):
        runner.launch(False, spec=SPEC | {"evaluation": {"videos": 0}}, steps=steps)


def test_the_winner_is_launched_from_the_studys_weights_after_their_run_and_the_winner_are_deleted(
    runner, admin, source, sweep, browser
):
    study = sweep(spec=SPEC | {"init_from": source.pk}, search={"gamma": [0.9, 0.99]}, method="grid")
    report = runner.finish(study)
    services.delete([source, *Experiment.objects.get(pk=report.winner.experiment).runs.all()], admin)
    query = browser.get(report.url).context["launch_query"]
    assert browser.post(f"/launch/?{query}", {"yaml": write_yaml(report.winner_spec)}).status_code == 302
    assert Experiment.objects.get(in_study=False).starting_weights.file.read() == b"at launch"


def test_tuning_an_experiment_and_cloning_a_study_keep_their_starting_weights(runner, admin, source, browser):
    experiment = services.launch(SPEC | {"init_from": source.pk}, admin)
    services.delete([source], admin)

    def launch_from(query):
        page = browser.get(f"/studies/new/?{query}")
        assert f"<code>init_from</code> stays {experiment.document['init_from']}," in page.content.decode()
        text = write_yaml({"spec": experiment.document, "search": {"gamma": [0.9, 0.99]}})
        assert browser.post(f"/studies/new/?{query}", {"yaml": text}).status_code == 302
        return StudyStep.objects.last()

    tuned = launch_from(f"clone={experiment.pk}")
    cloned = launch_from(f"like={tuned.study_id}")
    assert tuned.starting_weights == cloned.starting_weights == experiment.starting_weights


def test_a_restore_can_forget_the_starting_weights_of_a_study(runner, source):
    runner.launch(False, spec=SPEC | {"init_from": source.pk}, steps=STEPS)
    backups.forget_files([StartingWeights.objects.get().file.name])
    assert [step.starting_weights for step in StudyStep.objects.all()] == [None, None]
