"""Training further is a recorded stage, and "Run again" repeats the stages or says beforehand that it cannot."""

import pytest
from django.core.management import call_command

from tests.webapp.conftest import STARTED, FakeHost, content_of, points
from triga.core.protocol import Ended, Log
from triga.webapp.controller import claims, dispatch
from triga.webapp.experiments import services
from triga.webapp.experiments.launching import repeats
from triga.webapp.experiments.models import Execution, Experiment, Run
from triga.webapp.notifications.models import Ending


@pytest.fixture
def trained_further(host, launch, admin):
    run = launch()
    host.finish(run, 10, b"first")
    services.resume([run], admin, 2000)
    host.finish(run, 20, b"second")
    return run


def test_run_again_repeats_the_stages_and_ends_only_after_the_last(browser, host, trained_further):
    assert browser.get(f"/api/v1/runs/{trained_further.pk}").json()["cannot_repeat"] == []
    again = Run.objects.get(pk=browser.post(f"/api/v1/runs/{trained_further.pk}/again").json()["runs"][0]["id"])
    seen = []
    for score in (10, 20):
        host.finish(again, score)
        seen.append((host.claim.spec.steps, len(host.claim.checkpoints), again.state == "finished"))
    assert seen == [(1000, 0, False), (2000, 1, True)]
    assert again.stage_results == trained_further.stage_results == [((1000,), 10, 9), ((1000, 2000), 20, 19)]
    assert Ending.objects.filter(experiment=again.experiment).count() == 1


def test_a_stop_as_a_stage_finishes_holds_for_the_next_stage(host, trained_further, admin):
    again = services.run_again(trained_further, admin).runs.get()
    attempt = host.start_run(again)
    services.stop([again], admin)
    host.report(attempt.pk, 2, Ended(state="finished", steps=1000, eval_mean=10))
    again.refresh_from_db()
    assert (again.state, again.target_steps, again.eval_mean, again.eval_steps) == ("stopped", 2000, 10, 1000)


def test_the_earlier_result_and_policy_stay_after_a_stop_and_the_total_can_be_lowered(browser, host, launch, admin):
    run = launch()
    host.finish(run, 10, b"first")
    services.resume([run], admin, 10**6)
    attempt = host.start_run(run, 1000)
    services.stop([run], admin)
    host.report(attempt.pk, 2, Ended(state="stopped", steps=1500))
    found = browser.get(f"/api/v1/runs/{run.pk}").json()
    assert (found["status"], found["eval_mean"], found["eval_steps"]) == ("stopped", 10, 1000)
    page = browser.get(run.get_absolute_url()).text
    assert "after 1,000 steps" in page
    assert "Resume with a new total" in page

    browser.post(f"/runs/{run.pk}/extend/", {"steps": "2000"})
    host.finish(run, 20, b"second")
    assert [(stage.steps, stage.reached, stage.finished) for stage in run.stages] == [
        (1000, 1000, True),
        (10**6, 1500, False),
    ]
    assert content_of(browser.get(f"/api/v1/runs/{run.pk}/artifacts/policy-0000000001000.safetensors")) == b"first"
    assert repeats.explain_unrepeatable(run) == [
        "Its total of steps was changed at step 1,500, before it had finished."
    ]


def test_a_total_that_was_never_trained_towards_is_no_stage(host, launch, admin):
    run = launch()
    host.finish(run, 10)
    services.resume([run], admin, 10**6)
    services.stop([run], admin)
    services.resume([run], admin, 2000)
    host.finish(run, 20)
    assert (run.stage_totals, repeats.explain_unrepeatable(run)) == ([1000, 2000], [])


def test_each_seed_shows_its_real_steps_and_shorter_ones_catch_up_in_the_same_stages(browser, host, launch, admin):
    first, second = launch(seeds=[1, 2]).experiment.runs.all()
    host.finish(first, 10)
    host.finish(second, 11)
    for steps in (2000, 3000):
        services.resume([first], admin, steps)
        host.finish(first, steps)
    for run, steps in ((first, 3000), (second, 1000)):
        assert f"steps: {steps}\n" in browser.get(run.get_absolute_url()).context["settings"]
        clone = browser.get("/launch/", {"clone": run.experiment_id, "run": run.pk})
        assert clone.context["form"].fields["steps"].value == str(steps)
    assert [run["id"] for run in browser.get("/api/v1/runs?q=steps=3000").json()["items"]] == [first.pk]
    assert browser.get(second.get_absolute_url()).context["suggested_total"] == 3000

    page = browser.post(f"/experiments/{first.experiment_id}/extend/", {"steps": "3000"}, follow=True)
    assert "Training 1 of 2 seeds up to step 3,000" in page.text
    services.add_seeds({first.experiment: 1}, admin)
    assert [run.stage_totals for run in Run.objects.all()] == [[1000, 2000, 3000]] * 3


def test_a_split_run_says_that_it_cannot_repeat_and_offers_a_run_that_can(browser, controller, admin):
    host = FakeHost("big", controller, cores=4)
    spec = {"env": "CartPole-v1", "algorithm": "dqn", "steps": 1000, "placement": {"actor": {"count": 2}}}
    run = services.launch(spec, admin).runs.get()
    host.finish(run, 10)
    page = browser.get(run.get_absolute_url()).text
    assert "cannot repeat this run" in page
    assert "Run again in one process" in page
    browser.post(f"/runs/{run.pk}/again/", {"fused": ""})
    fused = Experiment.objects.first().runs.get()
    host.finish(fused, 10)
    assert (len(fused.execution.roles), repeats.explain_unrepeatable(fused)) == (1, [])
    assert "Its curves will differ" in browser.get(fused.get_absolute_url()).text


@pytest.mark.parametrize(
    ("first", "second", "obstacle"),
    [
        ({"native_env": True}, {"native_env": True}, None),
        ({}, {}, "It was resumed at step 500"),
        ({"native_env": True}, {"native_env": True, "threads": 2}, "It moved to another"),
        ({"native_env": True}, {"native_env": True, "replay_lost_at": 500}, "It resumed without its replay"),
        ({}, {"step": 0, "backend": "torch"}, None),
    ],
)
def test_what_a_restart_does_to_a_repeat(host, launch, first, second, obstacle):
    run, killed = launch(), Ended(state="failed", cause="killed")
    for started, ended in ((first, killed), ({"step": 500} | second, Ended(state="finished", steps=1000))):
        dispatch.dispatch()
        number = run.attempts.get(ended=None).pk
        claims.claim_attempt(host.record, number)
        host.report(number, 1, STARTED.model_copy(update=started), points(700), ended)
    found = repeats.explain_unrepeatable(Run.objects.get())
    assert [text.startswith(obstacle) for text in found] == ([True] if obstacle else [])


def test_the_history_of_runs_of_release_0_1_0_is_recovered_from_their_logs(host, launch, admin, trained_further):
    source, followers = trained_further, []
    for step in (2000, 500):
        follower = launch(init_from=source.pk)
        attempt = host.start_run(follower)
        line = Log(line=f"Starting from the weights of a, b at step {step:,}.")
        host.report(attempt.pk, 2, line, Ended(state="finished", steps=1000))
        followers.append(follower.experiment)
    source.log.create(text="Resuming from step 1,000.")
    services.resume([source], admin, 3000)
    services.stop([source], admin)
    expected = Run.objects.get(pk=source.pk)
    Run.objects.update(earlier_stages=[], eval_mean=None)
    Execution.objects.update(segments=[])
    Experiment.objects.update(starting_weights=None)
    source.artifacts.filter(name__startswith="policy-").delete()

    call_command("migrate", "experiments", "0011", verbosity=0)
    call_command("migrate", verbosity=0)
    migrated = Run.objects.get(pk=source.pk)
    assert (migrated.stages, migrated.eval_mean) == (expected.stages, 20)
    assert [segment["step"] for segment in migrated.execution.segments] == [0, 1000]
    assert migrated.artifacts.get(name__startswith="policy-", step=2000).file.read() == b"second"
    kept, lost = (Experiment.objects.get(pk=experiment.pk).starting_weights for experiment in followers)
    assert (kept.file.read(), lost) == (b"second", None)


def test_the_notification_of_an_ending_does_not_pool_seeds_of_different_lengths(host, launch, admin):
    first, second = launch(seeds=[1, 2]).experiment.runs.all()
    host.finish(first, 10)
    host.finish(second, 20)
    services.resume([first], admin, 2000)
    host.finish(first, 100)
    assert [ending.text.partition(". ")[2] for ending in Ending.objects.order_by("pk")] == [
        "Mean final evaluation 15.",
        "Final evaluation 100, of the 1 trained for 2,000 steps.",
    ]


def test_seeds_of_unequal_length_that_go_on_together_end_with_the_same_stages(browser, host, launch, admin):
    first, second = launch(seeds=[1, 2]).experiment.runs.all()
    host.finish(first, 10)
    host.finish(second, 11)
    services.resume([second], admin, 2000)
    host.finish(second, 20)
    browser.post(f"/experiments/{first.experiment_id}/extend/", {"steps": "4000"})
    assert [run.stage_totals for run in Run.objects.all()] == [[1000, 2000, 4000]] * 2

    services.pause([first], admin)
    assert browser.get(first.get_absolute_url()).context["suggested_total"] == 4000


@pytest.mark.parametrize(("checkpoint", "ends"), [(1000, [1000]), (1200, [1000, 1200])])
def test_an_unfinished_stage_counts_only_as_far_as_its_checkpoint(host, launch, admin, checkpoint, ends):
    run = launch()
    host.finish(run, 10)
    services.resume([run], admin, 10**6)
    host.report(host.start_run(run, 1000).pk, 2, points(1500))
    services.stop([run], admin, at_once=True)
    services.resume([run], admin, 2000)
    host.start_run(run, checkpoint)
    assert [stage.reached for stage in Run.objects.get().stages] == ends


def test_run_again_pins_what_the_run_really_used_and_says_what_has_changed(host, launch, browser):
    first = launch(seeds=[4, 5])
    attempt = host.start_run(first)
    Execution.objects.filter(run=first).update(versions={"numpy": "2.0"}, native_env=False)
    host.report(attempt.pk, 2, Ended(state="finished"))
    Run.objects.filter(seed=5).delete()
    again = Run.objects.get(pk=browser.post(f"/api/v1/runs/{first.pk}/again").json()["runs"][0]["id"])
    spec = again.experiment.spec
    assert (spec.seeds, spec.backend, spec.native_env) == ([4], STARTED.backend, False)
    assert spec.placement == {"fused": {"device": "lab1/cpu"}}
    assert spec.hyperparameters == first.experiment.spec.hyperparameters
    host.start_run(again)
    assert "numpy was 2.0, and is not in use" in browser.get(again.get_absolute_url()).text
