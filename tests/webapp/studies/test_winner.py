"""What is made of a sweep's winner: a launch, and the later steps of a pipeline."""

from datetime import timedelta

import pytest
from django.utils import timezone

from tests.webapp.conftest import STARTED
from tests.webapp.studies.helpers import RATE, SPEC
from triga.core import checkpoints
from triga.core.protocol import Ended, RecordAnswer
from triga.webapp.controller import claims
from triga.webapp.experiments.files import recordings
from triga.webapp.experiments.models import Recording, Run
from triga.webapp.studies.models import StudyStep, Trial
from triga.webapp.studies.reporting import reports


def launch_form(browser, study):
    page = browser.get(study.get_absolute_url()).content.decode()
    address = page.partition('">Launch with these settings')[0].rpartition('href="')[2]
    return browser.get(address.replace("&amp;", "&").removesuffix("#spec")).context["form"].document()


@pytest.mark.parametrize(("confirm", "seeds"), [(0, [3, 4]), (3, [6, 7, 8])])
def test_a_launch_has_fresh_seeds_its_own_name_and_the_users_evaluation(runner, sweep, browser, confirm, seeds):
    spec = SPEC | {"evaluation": {"episodes": 4}}
    study = sweep(spec=spec, search={"learning_rate": [1e-3, 0.1]}, method="grid", seeds=2, confirm=confirm)
    runner.finish(study)
    document = launch_form(browser, study)
    assert (document["seeds"], document["evaluation"], document["name"]) == (seeds, {"episodes": 4}, f"{study} · tuned")
    assert document["hyperparameters"]["learning_rate"] == 1e-3
    assert browser.post("/api/v1/experiments", document, "application/json").status_code == 201
    assert launch_form(browser, study)["seeds"] == [seed + len(seeds) for seed in seeds]


def test_while_a_population_confirms_a_launch_has_the_winners_settings_and_the_page_its_schedule(
    runner, sweep, browser
):
    study = sweep(search=RATE, method="pbt", trials=4, pbt={"rounds": 3}, confirm=1)
    for _ in range(3):
        runner.end_runs(lambda claim: ord(claim.spec.name[-1]))  # the newest member scores highest
    runner.dispatch()
    report, confirmation = reports.build_sweep_report(StudyStep.objects.get()), Trial.objects.get(is_confirmation=True)
    rate = report.winner.settings["hyperparameters.learning_rate"]
    first_rate = confirmation.experiment.document["hyperparameters"]["learning_rate"]
    assert launch_form(browser, study)["hyperparameters"]["learning_rate"] == rate != first_rate
    assert [(period.first_step, period.last_step, period.trial) for period in report.schedule] == [
        (0, 300, 4),
        (300, 600, 5),
        (600, 900, 6),
    ]
    rates = [period.settings["hyperparameters.learning_rate"] for period in report.schedule]
    assert (rates[0], rates[-1]) == (first_rate, rate)
    assert "<td>300 to 600</td><td>5</td>" in browser.get(report.url).content.decode()


def launch_past_first_rung(runner, pipeline):
    """Launches a pipeline whose sweep has scored the first rung, at step 100 of 900, and begun the second."""
    search = {"learning_rate": [1e-3, 0.1]}
    tune = {"do": "sweep", "search": search, "method": "grid", "seeds": 2, "halving": True, "confirm": 0}
    study = pipeline(
        tune=tune | {"budget": {"time": "1h"}},
        film={"do": "video", "from": "tune"},
        more={"do": "continue", "from": "tune", "steps": 24},
        judge={"do": "evaluate", "from": "tune"},
    )
    runner.end_runs()
    return study, runner.dispatch()


def run_out_of_time(runner):
    StudyStep.objects.filter(kind="sweep").update(started=timezone.now() - timedelta(hours=2))
    runner.claims.clear()
    runner.dispatch()


def claimed(runner):
    return sorted(
        (claim.only_evaluates, claim.seed, claim.halt_at or claim.spec.steps, *claim.checkpoints)
        for claim in runner.claims
    )


def test_later_steps_take_the_best_so_far_of_a_sweep_that_ran_out_of_time(runner, pipeline):
    study, _ = launch_past_first_rung(runner, pipeline)
    run_out_of_time(runner)
    runner.end_runs()
    saved = checkpoints.checkpoint_name(100)
    assert claimed(runner) == [
        (False, 1, 124, saved),
        (False, 2, 124, saved),
        (True, 1, 100, saved),
        (True, 2, 100, saved),
    ]
    video = Recording.objects.get()
    assert (video.policy.name, video.policy.run.seed, video.policy.run.experiment.trial.number) == (saved, 2, 1)
    recordings.store_outcome(video.host, video.pk, RecordAnswer(score=1, length=1, frames=1))
    steps = {step.name: step for step in runner.finish(study).steps}
    assert ({step.status for step in steps.values()}, bool(steps["film"].video)) == ({"finished"}, True)
    assert "The winner is the best so far, by its score at step 100." in steps["tune"].reason


@pytest.mark.long
def test_later_steps_wait_for_the_checkpoints_of_a_winner_that_was_cut_short_between_rungs(runner, pipeline):
    _, attempts = launch_past_first_rung(runner, pipeline)
    host = runner.hosts[0]
    for attempt in attempts:
        claims.claim_attempt(host.record, attempt.pk)
        host.report(attempt.pk, 1, STARTED.model_copy(update={"step": 100}))
    run_out_of_time(runner)
    assert Run.objects.count() == 4
    for attempt, step in zip(attempts, (150, 200), strict=True):
        host.upload(attempt, checkpoints.checkpoint_name(step), step)
        host.report(attempt.pk, 2, Ended(state="stopped", steps=step))
    runner.end_runs()
    first, second = map(checkpoints.checkpoint_name, (150, 200))
    assert claimed(runner) == [
        (False, 1, 224, first),
        (False, 2, 224, second),
        (True, 1, 150, first),
        (True, 2, 200, second),
    ]


@pytest.mark.long
def test_a_retried_evaluation_of_the_best_so_far_still_trains_nothing(runner, pipeline, browser):
    study, _ = launch_past_first_rung(runner, pipeline)
    run_out_of_time(runner)
    runner.end_runs(lambda claim: None if claim.only_evaluates else 1.0)
    runner.dispatch()
    runner.claims.clear()
    browser.post(f"/api/v1/pipelines/{study.pk}/retry?step=judge")
    runner.end_runs()
    assert [claim.halt_at for claim in runner.claims] == [100, 100]


@pytest.mark.parametrize(
    ("spec", "search", "kept"),
    [
        ({}, {"gamma": [0, 0.9], "n_steps": [3, 5]}, {"gamma": 0, "n_steps": 1}),
        pytest.param(
            {"env": "Pendulum-v1", "algorithm": "td3", "hyperparameters": {"noise_type": "normal"}},
            {"noise_std": [0, 0.3]},
            {"noise_type": "none"},
            marks=pytest.mark.long,
        ),
    ],
)
def test_a_launch_leaves_out_what_has_no_effect_beside_the_winners_settings(runner, sweep, browser, spec, search, kept):
    report = runner.finish(sweep(spec=SPEC | spec, search=search, method="grid"), lambda _: 1.0)
    launched = browser.post("/api/v1/experiments", report.winner_spec, "application/json")
    assert launched.status_code == 201, launched.text
    assert launched.json()["spec"]["hyperparameters"].items() >= kept.items()
