"""Runs that stop early or follow a curriculum, on the pages, in the API, when trained further and in comparisons."""

import time

import pytest

from tests.webapp.conftest import points
from triga.core import checkpoints
from triga.core.protocol import Ended
from triga.core.spec import Spec, parse_spec
from triga.webapp.comparison import analysis
from triga.webapp.dashboard.launch_form import LaunchForm
from triga.webapp.experiments import services
from triga.webapp.experiments.launching import probes
from triga.webapp.experiments.models import Run
from triga.webapp.experiments.templatetags import formatting

STOP = {"reward_threshold": 400}
CURRICULUM = {"attribute": "length", "values": [0.2, 0.5], "reward_threshold": 100}
REASON = "Stopped early at step 300. An evaluation gave 410, and stop.reward_threshold is 400."


@pytest.fixture
def stop_early(host):
    def stop_early(run, steps=300):
        run.refresh_from_db()
        attempt = host.start_run(run, run.step)
        for name in (checkpoints.checkpoint_name(steps), checkpoints.POLICY):
            host.upload(attempt, name, steps)
        scores = points(steps, **{"rollout/ep_rew_mean": 150, "eval/mean_reward": 410})
        ended = Ended(state="finished", cause="reward_threshold", reason=REASON, steps=steps, eval_mean=410)
        host.report(attempt.pk, 2, scores, ended)
        run.refresh_from_db()

    return stop_early


def compare(**options):
    return analysis.compare(list(Run.objects.with_details()), analysis.ComparisonOptions(**options))


def test_the_page_and_the_api_say_why_a_run_stopped_early(launch, stop_early, browser):
    run = launch(stop=STOP)
    stop_early(run)
    found = browser.get(f"/api/v1/runs/{run.pk}").json()
    keys = ("status", "cause", "reason", "steps", "total_steps", "eval_steps")
    assert [found[key] for key in keys] == ["finished", "reward_threshold", REASON, 300, 1000, 300]
    page = browser.get(run.get_absolute_url())
    assert REASON in page.text
    assert page.context["suggested_total"] == 1000
    assert "Stopped early: return reached" in browser.get("/experiments/").text


def test_the_sparkline_and_the_charts_span_the_steps_that_a_run_took(launch, host, browser):
    run = launch(steps=10**6, stop=STOP)
    events = [points(step, **{"rollout/ep_rew_mean": step}) for step in range(100, 10_001, 100)]
    attempt = host.start_run(run)
    host.report(attempt.pk, 2, *events)
    host.report(attempt.pk, 102, points(10_000, **{"eval/mean_reward": 1}))
    host.report(attempt.pk, 103, Ended(state="finished", cause="time_limit", steps=10_000))
    drawn = formatting.sparkline(Run.objects.get()).split()
    assert (25 <= len(drawn) <= 51, drawn[-1]) == (True, "100.0,2.0")
    assert browser.get(f"/api/v1/curves/contents?run={run.pk}").json()["steps"] == 10_000


def test_training_further_begins_a_stage_even_with_the_same_total(launch, stop_early, host, admin, browser):
    run = launch(stop=STOP)
    stop_early(run)
    first_stage = host.claim.stage
    services.resume([run], admin, 1000)
    host.finish(run, 450)
    assert host.claim.stage != first_stage
    assert [(stage.reached, stage.cause) for stage in run.stages] == [(300, "reward_threshold")]
    assert (run.cause, run.stage_totals, run.eval_steps) == ("", [1000, 1000], 1000)
    assert "stopped early at step 300: return reached" in browser.get(run.get_absolute_url()).text


def test_another_seed_follows_the_stages_unless_it_is_past_their_totals(launch, stop_early, host, admin):
    run = launch(stop=STOP)
    stop_early(run)
    services.resume([run], admin, 500)
    host.finish(run, 450)
    services.add_seeds({run.experiment: 2}, admin)
    _, early, late = run.experiment.runs.all()
    stop_early(early, 200)
    assert (early.active, early.cause, early.target_steps, early.stages[0].cause) == (True, "", 500, "reward_threshold")
    host.finish(early, 430)
    stop_early(late, 700)
    assert (late.state, late.stage_totals) == ("finished", [1000])
    (method,) = compare().methods
    assert (method.by_env["CartPole-v1"].steps, method.trained_further) == ((200, 700), [run.pk, early.pk])


def test_a_comparison_scores_each_run_where_it_stopped_and_times_the_threshold(launch, stop_early, host):
    first, second, third = launch(stop=STOP, seeds=[1, 2, 3]).experiment.runs.all()
    stop_early(first, 300)
    stop_early(second, 500)
    host.finish(third, 200)
    comparison = compare()
    (method,) = comparison.methods
    assert (method.scored, method.by_env["CartPole-v1"].steps, method.trained_further) == (3, (300, 1000), [])
    assert (comparison.target, comparison.target_metric) == (400, "eval/mean_reward")
    assert (method.reach.reached, method.reach.steps) == (2, 500)
    assert "2 of 3 runs stopped at a return" in comparison.caution


def test_a_comparison_warns_if_the_steps_to_a_return_come_from_unequal_evaluation_intervals(launch, stop_early):
    stop_early(launch(stop=STOP))
    stop_early(launch(stop=STOP, evaluation={"every": 100}))
    assert "were evaluated every" not in compare().caution
    stop_early(launch(stop=STOP, evaluation={"every": 300}))
    assert "were evaluated every 100 to 300 steps" in compare().caution


def test_the_training_returns_of_a_curriculum_are_neither_scored_nor_timed(launch, host, browser):
    digest = probes.request_digest(Spec(env="CartPole-v1", algorithm="dqn", steps=1, curriculum=CURRICULUM))
    host.record.probes.create(request_digest=digest, answer=host.record.probes.order_by("pk")[0].answer)
    run = launch(curriculum=CURRICULUM)
    scores = points(1000, **{"rollout/ep_rew_mean": 500, "eval/mean_reward": 100})
    host.report(host.start_run(run).pk, 2, scores, Ended(state="finished", steps=1000, eval_mean=100))
    comparison = compare(target=400)
    assert comparison.methods[0].reach.reached == 0
    assert "It is evaluated with length = 0.5." in comparison.caution
    assert "curriculum" in compare(score="return").methods[0].omissions[0].reason
    assert "videos use the last level, length = 0.5." in browser.get(run.get_absolute_url()).text


def test_the_time_left_is_at_most_what_is_left_of_the_time_limit(launch, host):
    run = launch(steps=10**6, stop={"time": "10m"})
    now = time.time()
    events = [points(10 * n).model_copy(update={"time": now + 10 * n, "seconds_left": 50 - n}) for n in (1, 2)]
    host.report(host.start_run(run).pk, 2, *events)
    assert Run.objects.get().seconds_left == 48


def test_a_plan_counts_with_the_time_limit(host, browser):
    spec = {"env": "CartPole-v1", "algorithm": "dqn", "steps": 10**10, "stop": {"time": "10m"}}
    best = browser.post("/api/v1/plans?measure=false", spec, content_type="application/json").json()["placements"][0]
    assert 600 < best["seconds"] < 630


def test_both_sections_survive_the_launch_form():
    typed = {"env": "CartPole-v1", "algorithm": "dqn", "steps": "1000", "stop.time": "10m"}
    typed |= {"curriculum.attribute": "length", "curriculum.values": "0.2, 0.5", "curriculum.steps": "[100]"}
    spec = parse_spec(LaunchForm.from_post(typed | {"curriculum.mid_episode": "false"}).document())
    assert (spec.stop.time, spec.curriculum.values, spec.curriculum.steps) == (600, [0.2, 0.5], [100])
    assert parse_spec(LaunchForm.from_document(spec.model_dump()).document()) == spec
