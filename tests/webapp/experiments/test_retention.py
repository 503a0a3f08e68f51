from dataclasses import replace
from datetime import timedelta

import pytest
from django.core.files.storage import default_storage
from django.core.management import call_command
from django.utils import timezone

from tests.webapp.studies.helpers import StudyRunner
from triga.core.checkpoints import BEST, POLICY, checkpoint_name, policy_name
from triga.core.protocol import Ended
from triga.webapp.common.conflicts import Conflict
from triga.webapp.controller import garbage_collection
from triga.webapp.experiments import labelling, services
from triga.webapp.experiments.files import artifacts, retention
from triga.webapp.experiments.models import Artifact, Recording, Run
from triga.webapp.studies import services as studies
from triga.webapp.studies.models import Study

OLDER, LAST = checkpoint_name(500), checkpoint_name(1000)
POLICIES = {POLICY, BEST, policy_name(500)}
EVERYTHING = {OLDER, LAST, *POLICIES}


def days_ago(days):
    return timezone.now() - timedelta(days=days)


def files_of(run):
    return {artifact.name for artifact in run.artifacts.all() if default_storage.exists(artifact.file.name)}


@pytest.fixture
def keep_for(settings):
    def keep_for(days):
        settings.INSTALLATION = replace(settings.INSTALLATION, keep_checkpoints_days=days)

    keep_for(30)
    return keep_for


@pytest.fixture
def ended(host, launch, keep_for):
    """Makes a run that ended some days ago."""

    def make(state="finished", days=31, names=EVERYTHING):
        attempt = host.start_run(launch())
        for name in sorted(names):
            assert host.upload(attempt, name, 500 if "500" in name else 1000) == 204
        host.report(attempt.pk, 2, Ended(state="finished", eval_mean=1, steps=1000))
        Run.objects.filter(pk=attempt.run_id).update(state=state, ended=days_ago(days))
        return Run.objects.get(pk=attempt.run_id)

    return make


def test_a_finished_run_loses_its_checkpoints_and_keeps_its_policies_and_videos(ended):
    old, recent = ended(), ended(days=29)
    stored = [artifact.file.name for artifact in artifacts.checkpoints_of(old.pk)]
    Recording.objects.create(policy=old.artifacts.get(name=policy_name(500)), requested=timezone.now())
    for _ in range(2):
        garbage_collection.collect_garbage()
    assert (files_of(old), files_of(recent), Recording.objects.count()) == (POLICIES, EVERYTHING, 1)
    assert [default_storage.exists(name) for name in stored] == [False, False]
    assert "were deleted: the server keeps them for 30 days" in old.log.get().text


def test_nothing_expires_unless_the_administrator_says_so(ended, keep_for):
    run = ended(days=10_000)
    keep_for(None)
    garbage_collection.collect_garbage()
    assert files_of(run) == EVERYTHING


def test_a_run_that_has_not_ended_or_is_tagged_loses_nothing(ended, admin):
    tagged, paused, queued = ended(), ended("paused"), ended("queued")
    labelling.change(tagged.experiment, admin, tags=["Keep"])
    retention.expire_some()
    assert files_of(tagged) == files_of(paused) == files_of(queued) == EVERYTHING
    labelling.change_all([tagged.experiment], admin, "untag", ["Keep"])
    retention.expire_some()
    assert files_of(tagged) == POLICIES


def test_a_runs_latest_weights_stay_and_it_resumes_from_them(ended, admin, host):
    stopped, without_policy, past_policy = ended("stopped"), ended(names={OLDER, LAST, BEST}), ended()
    past_policy.artifacts.filter(name=POLICY).update(step=700)
    retention.expire_some()
    for run in (stopped, without_policy, past_policy):
        assert files_of(run) & {OLDER, LAST} == {LAST}
        assert "step 1,000 stays" in run.log.get().text
    services.resume([stopped], admin)
    host.start_run(stopped, 1000)
    assert host.claim.checkpoints == [LAST]


def test_an_expired_run_is_not_trained_further_but_its_policy_starts_another(ended, browser, launch):
    run = ended()
    retention.expire_some()
    for route in (f"runs/{run.pk}", f"experiments/{run.experiment_id}"):
        response = browser.post(f"/api/v1/{route}/resume", {"steps": 2000}, "application/json")
        assert response.status_code == 409
        assert "have expired" in response.json()["detail"]
        assert f"init_from: {run.pk}" in response.json()["detail"]
    assert Run.objects.values_list("state", "target_steps").get() == ("finished", 1000)
    assert launch(init_from=run.pk).state == "queued"


def test_expiry_does_not_depend_on_the_wording_of_the_log(ended, admin):
    run = ended()
    retention.expire_some()
    run.log.update(text="Other words.")
    with pytest.raises(Conflict, match="have expired"):
        services.resume([run], admin, 2000)


def test_the_migration_finds_the_runs_whose_checkpoints_release_0_1_0_deleted(ended):
    expired, _with_last_checkpoint, _recent = ended(), ended("stopped"), ended(days=1)
    retention.expire_some()
    call_command("migrate", "experiments", "0016", verbosity=0)
    call_command("migrate", verbosity=0)
    assert list(Run.objects.filter(checkpoints_expired=True)) == [expired]


def test_a_shared_file_goes_only_with_its_last_run(ended):
    parent, fork = ended(), ended(days=1, names={POLICY})
    shared = parent.artifacts.get(name=LAST)
    artifacts.share(shared, fork.pk)
    retention.expire_some()
    assert (files_of(parent), files_of(fork)) == (POLICIES, {LAST, POLICY})
    Run.objects.update(ended=days_ago(31))
    retention.expire_some()
    assert not default_storage.exists(shared.file.name)


def test_a_batch_is_bounded_and_what_must_stay_does_not_fill_it(ended, monkeypatch):
    monkeypatch.setattr(retention, "MAX_RUNS_PER_BATCH", 1)
    ended("stopped", days=90, names={LAST})
    later, earlier = ended(days=40), ended(days=50)
    retention.expire_some()
    assert (files_of(earlier), files_of(later)) == (POLICIES, EVERYTHING)
    retention.expire_some()
    assert files_of(later) == POLICIES


def test_a_run_that_is_resumed_during_a_batch_keeps_its_checkpoints(ended, admin, monkeypatch):
    first, second, discard = ended(days=50), ended(), artifacts.discard
    monkeypatch.setattr(artifacts, "discard", lambda doomed: (discard(doomed), services.resume([second], admin, 2000)))
    retention.expire_some()
    assert files_of(first) == POLICIES
    assert set(files_of(second)) == {*EVERYTHING, "policy-0000000001000.safetensors"}  # that of its first stage


def test_a_storage_that_refuses_does_not_stop_the_controller(ended, monkeypatch):
    def refuse(name):
        raise PermissionError(name)

    run = ended()
    monkeypatch.setattr(default_storage, "delete", refuse)
    garbage_collection.collect_garbage()
    assert files_of(run) == POLICIES


def test_a_studys_runs_expire_only_as_long_after_the_study_has_ended(admin, keep_for):
    runner, steps = (
        StudyRunner(admin),
        {"first": {"do": "train"}, "more": {"do": "continue", "from": "first", "steps": 100}},
    )
    study = runner.launch(False, steps=steps)
    runner.dispatch()
    runner.hosts[0].send_heartbeat()  # The first plan may take so long that the host counts as lost.
    runner.end_runs()
    run = Run.objects.get(state="finished")
    Artifact.objects.create(run=run, name=POLICY, step=run.step, file="policy", size=1)
    Run.objects.filter(pk=run.pk).update(ended=days_ago(99))

    def has_checkpoint():
        retention.expire_some()
        return artifacts.checkpoints_of(run.pk).exists()

    assert has_checkpoint()
    studies.stop(study, admin)
    assert has_checkpoint()
    Study.objects.update(ended=days_ago(31))
    assert not has_checkpoint()
