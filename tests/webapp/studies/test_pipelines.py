"""A pipeline's steps take each other's results."""

from tests.webapp.studies.helpers import STEPS, peaked_score
from triga.core import checkpoints
from triga.webapp.experiments.models import Run
from triga.webapp.studies.pipelines import pipeline_file


def test_a_pipeline_compares_a_rerun_in_place_of_the_winner_and_reports_a_tie(runner, browser):
    steps = {name: STEPS[name] for name in ("tune", "rerun", "plain", "best")}
    study = runner.launch(is_sweep=False, steps=steps)
    found = {step.name: step for step in runner.finish(study, lambda claim: 1.0).steps}
    assert found["best"].reason == "plain tied with rerun."
    compared = browser.get(f"/pipelines/{study.pk}/").context["comparison"].split("&")
    assert sorted(compared) == sorted(f"experiment={found[name].experiment}" for name in ("rerun", "plain"))


def test_a_failed_step_holds_back_only_what_needs_it_and_results_flow_along_the_edges(runner, browser):
    study = runner.launch(is_sweep=False, steps=STEPS)
    report = runner.finish(
        study, lambda claim: None if claim.spec.hyperparameters["gamma"] == 0.5 else peaked_score(claim)
    )
    assert {step.name: step.held_back_by or step.status for step in report.steps} == {
        **dict.fromkeys(("tune", "rerun", "aside"), "finished"),
        **dict.fromkeys(("best", "more", "judge"), "plain"),
        "plain": "failed",
    }
    assert "Held back by plain." in browser.get(report.url).content.decode()
    runner.claims.clear()
    browser.post(f"/studies/{study.pk}/retry/", {"step": "plain"})
    assert runner.finish(study).status == "finished"
    plain, *later = runner.claims
    payload = [
        (claim.seed, claim.spec.steps, claim.checkpoints, claim.only_evaluates, claim.spec.evaluation.episodes)
        for claim in later
    ]
    assert sorted(payload) == sorted(
        (seed, 1000, [checkpoints.checkpoint_name(step)], step == 1000, episodes)
        for seed in (2, 3, 4)
        for step, episodes in ((900, 10), (1000, 7))
    )
    assert {(claim.spec.hyperparameters["learning_rate"], claim.spec.hyperparameters["gamma"]) for claim in later} == {
        (1e-3, 0.7)
    }
    assert (plain.seed, {claim.spec.evaluation.every for claim in later}) == (1, {None})
    continued = Run.objects.get(experiment__trial__step__name="more", seed=2)
    for route in (f"runs/{continued.pk}/again", f"experiments/{continued.experiment_id}/seeds"):
        assert browser.post(f"/api/v1/{route}").status_code == 409


def test_to_continue_adds_to_the_steps_that_were_really_taken():
    steps = {"a": {"do": "train"}, "b": {"do": "continue", "from": "a", "steps": 1000}}
    _, (_, more) = pipeline_file.read_pipeline(
        {"spec": {"env": "E", "algorithm": "ppo", "steps": 5000}, "steps": steps}, []
    )
    assert more.spec.steps == 6144 + 1000
