"""Changes to an experiment that its study still needs."""

import random

import pytest

from tests.webapp.studies.helpers import peaked_score
from triga.webapp.experiments.models import Run
from triga.webapp.studies.models import StudyStep
from triga.webapp.studies.reporting import reports

RATES = {"learning_rate": [1e-3, 1e-2, 0.1]}
WAITS_FOR_SLOW = {
    "first": {"do": "train", "seeds": 2},
    "best": {"do": "pick", "from": ["first"]},
    "slow": {"do": "train", "after": "first"},
    "more": {"do": "continue", "from": "best", "after": "slow", "steps": 100},
}


def changes(browser, run):
    """Returns the responses to deleting the run, training it further, and adding a seed beside it."""
    return [
        browser.delete(f"/api/v1/runs/{run.pk}"),
        browser.post(f"/api/v1/runs/{run.pk}/resume", {"steps": 5000}, "application/json"),
        browser.post(f"/api/v1/experiments/{run.experiment_id}/seeds"),
    ]


@pytest.mark.parametrize("is_stopped", [False, pytest.param(True, marks=pytest.mark.long)])
def test_a_seed_that_a_later_step_needs_stays_as_it_is_until_that_step_has_begun(runner, pipeline, browser, is_stopped):
    study = pipeline(**WAITS_FOR_SLOW)
    runner.end_runs()
    run, route = Run.objects.filter(state="finished").first(), f"/api/v1/pipelines/{study.pk}"
    if is_stopped:
        browser.post(f"{route}/stop")
    answers = changes(browser, run)
    assert [(response.status_code, "the step more of the pipeline" in response.text) for response in answers] == [
        (409, True)
    ] * 3
    if is_stopped:
        browser.post(f"{route}/retry")
    runner.end_runs()
    runner.dispatch()
    assert browser.delete(f"/api/v1/runs/{run.pk}").status_code == 204
    assert {step.name: step.result.seeds for step in runner.finish(study).steps}["more"] == 2


@pytest.mark.long
def test_a_step_fails_by_name_where_a_seed_has_gone_all_the_same(runner, pipeline):
    study = pipeline(**WAITS_FOR_SLOW)
    runner.end_runs()
    Run.objects.filter(state="finished", seed=2).delete()
    more = runner.finish(study).steps[-1]
    assert (more.status, more.reason) == ("failed", f"from: Seed 2 of {study} · first has been deleted.")


def test_a_trial_that_waits_at_a_rung_cannot_be_changed_until_it_is_pruned(runner, sweep, browser):
    study = sweep(search=RATES, method="grid", halving={"rungs": 2}, parallel=2)
    runner.end_runs()
    waiting = Run.objects.filter(study_control__halt_mean__isnull=False).last()
    answers = [browser.post(f"/api/v1/runs/{waiting.pk}/resume", {}, "application/json"), *changes(browser, waiting)]
    assert [(response.status_code, "has not finished ranking it" in response.text) for response in answers] == [
        (409, True)
    ] * 4
    runner.end_runs()
    runner.dispatch()
    assert browser.post(f"/api/v1/runs/{waiting.pk}/resume", {}, "application/json").status_code == 200
    assert [trial.scores for trial in runner.finish(study).trials] == [
        pytest.approx(score) for score in ([3.001, 9.001], [2.001], [1.001])
    ]


def test_resuming_a_trial_takes_its_paused_seed_to_the_rung_and_leaves_the_other_there(runner, sweep, browser):
    sweep(search={"learning_rate": [1e-3, 0.1]}, method="grid", halving={"rungs": 2}, seeds=2)
    paused = runner.dispatch()[0].run
    browser.post(f"/api/v1/runs/{paused.pk}/pause")
    runner.end_runs()
    runner.claims.clear()
    assert browser.post(f"/api/v1/experiments/{paused.experiment_id}/resume", {}, "application/json").status_code == 200
    assert [(attempt.run.pk, attempt.run.study_control.halt_at) for attempt in runner.dispatch()] == [(paused.pk, 300)]


@pytest.mark.long
def test_a_failed_step_may_be_deleted_whole_and_then_starts_afresh(runner, pipeline, browser):
    study = pipeline(only={"do": "train", "seeds": 2})
    runner.finish(study, lambda claim: None if claim.seed == 2 else 1.0)
    failed = Run.objects.get(state="failed")
    assert browser.delete(f"/api/v1/runs/{failed.pk}").status_code == 409
    assert browser.delete(f"/api/v1/experiments/{failed.experiment_id}").status_code == 204
    browser.post(f"/api/v1/pipelines/{study.pk}/retry")
    assert runner.finish(study).steps[0].result.seeds == 2


@pytest.mark.long
def test_a_trial_that_was_trained_past_its_rung_after_the_sweep_is_not_ranked_by_a_retry(runner, sweep, browser):
    study = sweep(search=RATES, method="grid", halving={"rungs": 2})
    runner.finish(
        study, lambda claim: None if claim.spec.hyperparameters["learning_rate"] == 0.1 else peaked_score(claim)
    )
    failed = Run.objects.get(state="failed")
    for _ in ("to its rung", "to its end"):
        browser.post(f"/api/v1/runs/{failed.pk}/resume", {}, "application/json")
        runner.end_runs()
    browser.post(f"/api/v1{study.get_absolute_url()}retry")
    last = runner.finish(study).trials[-1]
    assert (last.number, last.scores, "was trained further" in last.reason) == (3, [], True)


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.long) for seed in range(1, 12))])
def test_whatever_people_do_meanwhile_each_score_is_of_all_seeds_at_its_rung(runner, sweep, browser, seed):
    chance, route = random.Random(seed), "/api/v1"
    study = sweep(search=RATES, method="grid", halving={"factor": 2, "rungs": 3}, seeds=2, confirm=1)
    address = f"{route}{study.get_absolute_url()}"
    actions = [
        lambda run: browser.delete(f"{route}/runs/{run.pk}"),
        lambda run: browser.post(f"{route}/runs/{run.pk}/resume", {}, "application/json"),
        lambda run: browser.post(f"{route}/runs/{run.pk}/resume", {"steps": 2000}, "application/json"),
        lambda run: browser.post(f"{route}/runs/{run.pk}/stop"),
        lambda run: browser.post(f"{route}/experiments/{run.experiment_id}/seeds"),
        lambda _: browser.post(f"{address}retry"),
        lambda _: browser.post(f"{address}stop"),
    ]
    for _ in range(6):
        runner.end_runs(lambda claim: None if chance.random() < 0.2 else peaked_score(claim))
        for action in chance.sample(actions, 4):
            assert action(chance.choice(list(Run.objects.all()))).status_code < 500
    for _ in range(3):
        browser.post(f"{address}retry")
        runner.finish(study)
    report = reports.build_sweep_report(StudyStep.objects.get())
    assert "The controller raised" not in report.reason
    for trial in report.trials:
        miss = RATES["learning_rate"].index(trial.settings["hyperparameters.learning_rate"])
        assert trial.scores == pytest.approx([score - miss + 0.0015 for score in (2.25, 4.5, 9)][: len(trial.scores)])
