"""Each method of search, from the launch to the confirmed winner."""

from collections import Counter
from datetime import timedelta

import pytest
from django.core.files.storage import default_storage
from django.utils import timezone

from tests import harness
from tests.webapp.studies.helpers import RATE, SPEC, describe_runs
from triga.webapp.controller.loop import Controller
from triga.webapp.experiments.models import Artifact, Experiment, Run
from triga.webapp.notifications.models import Ending
from triga.webapp.studies import services
from triga.webapp.studies.reporting import reports


def test_a_grid_tries_each_point_and_confirms_the_winner_on_fresh_seeds(runner, browser):
    search = {"learning_rate": RATE["learning_rate"], "net_arch": [[8], [16, 16]]}
    study = runner.launch(search=search, method="grid", seeds=2, confirm=3)
    sweep = runner.finish(study)
    assert sorted(tuple(trial.settings.values()) for trial in sweep.trials) == [
        (a, b) for a in (1e-5, 1e-3, 0.1) for b in ([8], [16, 16])
    ]
    assert (sweep.status, sweep.winner.settings["hyperparameters.learning_rate"]) == ("finished", 1e-3)
    assert Counter(claim.seed for claim in runner.claims) == {1: 6, 2: 6, 3: 1, 4: 1, 5: 1}
    assert (sweep.winner.score, sweep.confirmed.score) == pytest.approx((9.0015, 9.004))
    assert sweep.confirmed.high - sweep.confirmed.score == pytest.approx(4.303 * 0.001 / 3**0.5, rel=1e-3)
    assert [experiment.name for experiment in Experiment.objects.filter(archived=False)] == [f"{study} · winner"]
    grown = browser.post(f"/api/v1/experiments/{sweep.confirmed.experiment}/seeds").json()
    assert (grown["spec"]["seeds"], grown["spec"]["evaluation"]["every"]) == ([3, 4, 5, 6], None)
    assert [notification.link for notification in Ending.objects.all()] == [sweep.url]
    page = browser.get(sweep.url).content.decode()
    assert (page.count("<polyline"), page.count('id="trial-'), "Planned and actual times" in page) == (6, 6, True)


def test_trials_keep_a_schedule_and_the_leaderboard_shows_the_number_that_differs(runner, browser):
    spec = SPEC | {"hyperparameters": {"learning_rate": {"schedule": "cosine", "start": 1, "warmup": 0.1}}}
    study = runner.launch(spec=spec, search={"learning_rate": [0.25, 0.5]}, method="grid", confirm=0)
    sweep = runner.finish(study, lambda claim: claim.spec.hyperparameters["learning_rate"]["start"])
    assert sweep.winner_spec["hyperparameters"]["learning_rate"] == {"schedule": "cosine", "start": 0.5, "warmup": 0.1}
    assert [values for _, values in browser.get(sweep.url).context["rows"]] == [["0.5"], ["0.25"]]


def test_the_notification_of_an_end_has_the_id_that_the_api_takes(runner, browser, monkeypatch):
    payload = {}
    monkeypatch.setattr("triga.webapp.notifications.endings.notify", lambda *given: payload.update(given[-1]))
    pipeline = runner.finish(runner.launch(is_sweep=False, steps={"a": {"do": "train"}, "b": {"do": "train"}}))
    study = runner.launch(search=RATE, trials=2, confirm=0)
    sweep = runner.finish(study)
    assert (payload["pipeline"], payload["sweep"]) == (pipeline.id, sweep.id)
    assert browser.get(f"/api/v1/sweeps/{payload['sweep']}").json()["name"] == study.name


def test_tpe_closes_in_finds_what_matters_and_survives_a_restart(runner):
    study = runner.launch(
        search=RATE | {"tau": {"low": 0.1, "high": 1}, "batch_size": {"low": 8, "high": 64}},
        trials=36,
        parallel=3,
        confirm=0,
    )
    for _ in range(5):
        runner.end_runs()
        assert study.steps.get().trials.filter(state="running").count() <= 3
    runner.controller = runner.hosts[0]._controller = Controller()
    sweep = runner.finish(study)
    misses = [9.001 - trial.score for trial in sorted(sweep.trials, key=lambda trial: trial.number)]
    assert len(misses) == len(runner.claims) == 36
    assert sum(misses[-12:]) / 12 < 0.75  # at random, 1
    assert next(iter(sweep.importance)) == "hyperparameters.learning_rate"
    assert {type(trial.settings["hyperparameters.batch_size"]) for trial in sweep.trials} == {int}


def test_halving_gives_only_the_best_more_steps_under_the_whole_runs_schedules(runner):
    sweep = runner.finish(runner.launch(search=RATE, method="random", halving=True, budget={"steps": 2150}, confirm=0))
    assert Counter((claim.spec.steps, claim.halt_at, len(claim.checkpoints)) for claim in runner.claims) == {
        (900, 100, 0): 9,
        (900, 300, 1): 3,
        (900, None, 2): 1,
    }
    assert [(trial.status, trial.steps) for trial in sweep.trials] == [
        ("finished", 900),
        *[("pruned", 300)] * 2,
        *[("pruned", 100)] * 6,
    ]
    assert [trial.scores[0] for trial in sweep.trials] == sorted(
        (trial.scores[0] for trial in sweep.trials), reverse=True
    )


def test_a_population_copies_its_best_and_the_winners_schedule_is_repeated(runner, admin):
    """The newest member scores highest."""
    study = runner.launch(search=RATE, method="pbt", trials=4, pbt={"rounds": 3}, confirm=2)
    sweep = runner.finish(study, lambda claim: ord(claim.spec.name[-1]))
    by_number, rate = (
        {trial.number: trial for trial in sweep.trials},
        lambda trial: trial.settings["hyperparameters.learning_rate"],
    )
    assert Counter(trial.status for trial in sweep.trials) == {"finished": 4, "replaced": 2}
    for child in (by_number[5], by_number[6]):
        assert round(rate(child) / rate(by_number[child.parent]), 1) in (0.8, 1.2)
    lineage, trial = [], sweep.winner
    for newest in (6, 5, 4):
        trial = by_number[trial.parent] if trial.number > newest else trial
        lineage.insert(0, rate(trial))
    repeated = [
        (claim.halt_at, claim.spec.hyperparameters["learning_rate"], bool(claim.checkpoints))
        for claim in runner.claims
        if claim.seed == 2
    ]
    assert repeated == list(zip((300, 600, None), lineage, (False, True, True), strict=True))
    assert len(set(lineage)) > 1
    stored = set(Artifact.objects.values_list("file", flat=True))
    assert all(map(default_storage.exists, stored))
    services.delete(study, admin)
    assert (Experiment.objects.count(), any(map(default_storage.exists, stored))) == (0, False)


def test_a_failed_seed_fails_its_trial_and_a_hopeless_sweep_gives_up(runner):
    def score(claim):
        return (
            None
            if (claim.seed, claim.spec.hyperparameters["gamma"]) == (2, 0.9)
            else -claim.spec.hyperparameters["gamma"]
        )

    sweep = runner.finish(runner.launch(search={"gamma": [0.9, 0.99]}, method="grid", seeds=2, confirm=0), score)
    assert [(trial.status, trial.score, trial.reason) for trial in sweep.trials] == [
        ("finished", -0.99, ""),
        ("failed", None, "Seed 2: It diverged."),
    ]
    hopeless = runner.finish(runner.launch(search=RATE, method="random", trials=500), lambda _: None)
    assert (hopeless.status, len(hopeless.trials) < 40, "It diverged." in hopeless.reason) == ("failed", True, True)


@pytest.mark.long
def test_time_runs_out_and_the_best_so_far_is_confirmed(runner):
    study = runner.launch(search=RATE, method="random", trials=100, budget={"time": "1h"}, confirm=1)
    for _ in range(3):
        runner.end_runs()
    study.steps.update(started=timezone.now() - timedelta(minutes=61))
    sweep = runner.finish(study)
    assert (sweep.status, len(sweep.trials) < 60, sweep.confirmed.seeds) == ("finished", True, 1)
    assert "time was up" in sweep.reason


def test_a_stopped_sweep_resumes_where_it_was(runner, browser):
    study = runner.launch(search=RATE, method="random", trials=9, halving={"rungs": 2}, confirm=1)
    for _ in range(2):
        runner.end_runs()
    route = f"/api/v1/sweeps/{study.steps.get().pk}"
    assert browser.post(f"{route}/retry").status_code == 409
    assert browser.post(f"{route}/stop").json()["status"] == "stopped"
    assert not runner.dispatch()
    assert browser.post(f"{route}/retry").json()["status"] == "running"
    assert Counter(trial.status for trial in runner.finish(study).trials) == {"finished": 3, "pruned": 6}
    assert len(runner.claims) == 9 + 3 + 1


def test_a_run_says_that_it_waits_at_a_rung_and_then_that_it_was_pruned(runner, sweep):
    study = sweep(search={"learning_rate": [1e-3, 1e-2, 0.1]}, method="grid", halving={"rungs": 2}, parallel=2)
    runner.end_runs()
    runner.dispatch()
    runs = Run.objects.filter(experiment__trial__number=2)
    assert runs.get().reason == "Paused at rung 1, until the other trials reach it."
    runner.finish(study)
    assert runs.get().reason == "Its trial was pruned. It ranked 2 of 3 at rung 1, where 1 went on."


def test_paused_trials_hold_up_no_others_and_the_sweep_says_what_it_waits_for(runner, browser):
    study = runner.launch(search=RATE, method="random", trials=6, confirm=0)
    for attempt in runner.dispatch():
        browser.post(f"/api/v1/runs/{attempt.run_id}/pause")
    harness.wait_for(lambda: runner.end_runs() or len(runner.claims) == 2, 15, describe_runs)
    assert "while runs are paused: 4" in reports.build_sweep_report(study.steps.get()).reason
    for run in Run.objects.filter(state="paused"):
        browser.post(f"/api/v1/runs/{run.pk}/resume", {}, "application/json")
    assert (runner.finish(study).reason, len(runner.claims)) == ("", 6)
