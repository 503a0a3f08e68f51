"""What a study reports of its trials and steps, and retrying the trials that failed."""

from collections import Counter

import pytest

from tests.webapp.studies.helpers import SPEC, peaked_score
from triga.cli.remote import studies as command
from triga.webapp.experiments.models import Experiment, Run
from triga.webapp.notifications.models import Ending
from triga.webapp.pool.models import Device
from triga.webapp.studies.models import StudyStep
from triga.webapp.studies.reporting import reports

RATES = {"learning_rate": [1e-5, 1e-3, 1e-2, 0.1]}  # ranked 3, 1, 2 and 3 by `peaked_score`


def failing(*rates, at=None):
    def score(claim):
        is_due = at is None or (claim.halt_at or claim.spec.steps) == at
        return None if is_due and claim.spec.hyperparameters["learning_rate"] in rates else peaked_score(claim)

    return score


def retry(browser, study, **query):
    return browser.post(f"/api/v1{study.get_absolute_url()}retry", query_params=query)


def printed(capsys, show, report):
    show(report.model_dump(mode="json"))
    return " ".join(capsys.readouterr().out.split())


def test_half_a_grid_fails_and_a_retry_finds_and_confirms_the_true_winner(runner, sweep, browser, capsys):
    study = sweep(search=RATES, method="grid", confirm=2)
    report = runner.finish(study, failing(1e-3, 0.1))
    page = browser.get(report.url).content.decode()
    assert [text in page for text in ("2 finished", "2 failed", 'id="retry"')] == [True] * 3
    assert (report.counts, report.winner.number) == ({"finished": 2, "failed": 2}, 3)
    assert report.reason == "2 of 4 trials failed. The first was trial 2. Seed 1: It diverged."
    assert Ending.objects.get().text.endswith("has ended: finished. 2 of 4 trials failed.")
    assert "2 of 4 trials failed." in browser.get("/studies/").content.decode()
    assert "Trials: 2 finished, 2 failed." in printed(capsys, command._show_sweep, report)

    runner.claims.clear()
    assert retry(browser, study).json()["winner"] is None
    report = runner.finish(study)
    assert [(claim.spec.hyperparameters["learning_rate"], claim.seed) for claim in runner.claims] == [
        *[(1e-3, 1), (0.1, 1)],
        *[(1e-3, 4), (1e-3, 5)],
    ]
    assert (report.counts, report.reason, report.winner.number) == ({"finished": 4}, "", 2)
    assert report.confirmed.score == pytest.approx(9.0045)
    assert [experiment.pk for experiment in Experiment.objects.filter(archived=False)] == [report.confirmed.experiment]
    assert (report.can_retry, retry(browser, study).status_code) == (False, 409)


@pytest.mark.long
def test_a_winner_that_a_retry_does_not_beat_keeps_its_confirmation(runner, browser):
    study = runner.launch(search=RATES, method="grid", confirm=2)
    before = runner.finish(study, failing(0.1))
    runner.claims.clear()
    assert retry(browser, study).status_code == 200
    assert (runner.finish(study).confirmed, len(runner.claims)) == (before.confirmed, 1)


@pytest.mark.long
def test_a_confirmation_that_is_stopped_during_a_retry_goes_on_when_the_sweep_is_resumed(runner, sweep, browser):
    study = sweep(search=RATES, method="grid", confirm=2)
    runner.end_runs(failing(0.1))
    runner.controller._reconciler.reconcile()
    retry(browser, study)
    browser.post(f"/api/v1{study.get_absolute_url()}stop")
    assert retry(browser, study).status_code == 200
    report = runner.finish(study)
    assert (report.status, report.reason, report.confirmed.seeds) == ("finished", "", 2)


@pytest.mark.long
def test_a_trial_that_could_not_begin_is_retried_too(runner, sweep, browser):
    study = sweep(search={"net_arch": [[8], [4096] * 8]}, method="grid")
    memory = Device.objects.get().memory
    Device.objects.update(memory=15 * 10**8)
    assert [(trial.status, bool(trial.experiment)) for trial in runner.finish(study).trials] == [
        ("finished", True),
        ("failed", False),
    ]
    Device.objects.update(memory=memory)
    retry(browser, study)
    assert runner.finish(study).counts == {"finished": 2}


@pytest.mark.parametrize(
    ("failed_at", "halts"), [(225, [225, 450, None]), pytest.param(450, [450, None], marks=pytest.mark.long)]
)
def test_a_retried_trial_climbs_the_rungs_that_it_missed(runner, sweep, browser, failed_at, halts):
    study = sweep(search=RATES, method="grid", halving={"factor": 2, "rungs": 3})
    assert runner.finish(study, failing(1e-3, at=failed_at)).winner.number == 3
    runner.claims.clear()
    assert retry(browser, study).json()["stage"] == 4 - len(halts)
    report = runner.finish(study)
    assert [(claim.spec.hyperparameters["learning_rate"], claim.halt_at) for claim in runner.claims] == [
        (1e-3, halt) for halt in halts
    ]
    assert (report.winner.number, report.winner.scores) == (2, pytest.approx([2.251, 4.501, 9.001]))


def test_a_sweep_names_its_rung_and_why_each_trial_was_pruned(runner, sweep, browser):
    study = sweep(search=RATES, method="grid", halving={"factor": 2, "rungs": 3})
    runner.end_runs(lambda claim: min(1.0, peaked_score(claim)))
    runner.dispatch()
    report = reports.build_sweep_report(StudyStep.objects.get())
    assert (report.stage, report.stages, report.counts) == (2, 3, {"running": 2, "pruned": 2})
    assert report.trials[-1].reason == "It ranked 4 of 4 at rung 1, where 2 went on."
    assert "<dt>Rung</dt><dd>2 " in browser.get(study.get_absolute_url()).content.decode()


@pytest.mark.long
def test_a_run_that_is_resumed_by_hand_brings_its_trial_back(runner, sweep, browser):
    study = sweep(search={"learning_rate": [1e-3, 1e-2]}, method="grid", parallel=1)
    runner.end_runs(failing(1e-3))
    runner.dispatch()
    assert (
        browser.post(f"/api/v1/runs/{Run.objects.get(state='failed').pk}/resume", {}, "application/json").status_code
        == 200
    )
    report = runner.finish(study)
    assert [(trial.number, trial.status) for trial in report.trials] == [(1, "finished"), (2, "finished")]


@pytest.mark.long
def test_trials_cannot_be_retried_under_a_step_that_has_taken_the_winner(runner, pipeline, browser):
    tune = {"do": "sweep", "search": RATES, "method": "grid", "confirm": 0}
    study = pipeline(tune=tune, rerun={"do": "train", "from": "tune"})
    report = runner.finish(study, failing(0.1))
    assert (report.steps[0].reason[:21], report.can_retry) == ("1 of 4 trials failed.", False)
    refusal = retry(browser, study, step="tune")
    assert (refusal.status_code, "The step rerun has already taken" in refusal.text) == (409, True)


@pytest.mark.long
def test_a_sweep_whose_trials_all_fail_counts_them(runner, sweep):
    report = runner.finish(sweep(search=RATES, method="grid"), lambda _: None)
    assert report.reason == "All 4 trials failed. The first was trial 1. Seed 1: It diverged."


def test_eight_trials_that_tie_are_said_to(runner, sweep, browser, capsys):
    study = sweep(search={"batch_size": list(range(1, 10))}, method="grid")
    report = runner.finish(study, lambda claim: min(2.0, claim.spec.hyperparameters["batch_size"]))
    page = browser.get(report.url).content.decode()
    assert ("8 trials tie" in page, "The winner <" in page, page.count('polyline class="best"')) == (True, False, 8)
    assert (report.winner.number, report.tied) == (2, [3, 4, 5, 6, 7, 8, 9])
    assert "8 trials tie for the best score." in printed(capsys, command._show_sweep, report)


@pytest.mark.long
def test_a_tie_at_a_rung_is_named_in_the_pruned_trial(runner, sweep):
    report = runner.finish(sweep(search=RATES, method="grid", halving={"factor": 2, "rungs": 2}), lambda _: 1.0)
    assert Counter(trial.reason.partition(". ")[2] for trial in report.trials) == {
        "": 2,
        "It tied with trial 2, which went on because it began earlier.": 2,
    }


def test_a_pipeline_has_a_result_for_each_environment(runner, pipeline, browser, capsys):
    study = pipeline(
        cart={"do": "train"},
        judge={"do": "evaluate", "from": "cart"},
        swing={"do": "train", "spec": SPEC | {"env": "Pendulum-v1", "algorithm": "sac"}},
    )
    report = runner.finish(
        study, lambda claim: -150.0 if claim.spec.env == "Pendulum-v1" else 400.0 + 50 * claim.only_evaluates
    )
    for address in ("/studies/", report.url):
        results = browser.get(address).content.decode().split('class="result"')[1:]
        assert sorted(
            ("450.0" in result[:150], "CartPole-v1" in result[:150], "-150.0" in result[:150]) for result in results
        ) == [(False, False, True), (True, True, False)]
    assert sorted((result.env, result.step, result.score) for result in report.results) == [
        ("CartPole-v1", "judge", 450),
        ("Pendulum-v1", "swing", -150),
    ]
    assert "Result on CartPole-v1, from the step judge: 450" in printed(capsys, command._show_pipeline, report)
