"""Sweeps and pipelines whose runs stop early or follow a curriculum."""

import pytest

from tests.webapp.conftest import STARTED
from tests.webapp.studies.helpers import SPEC
from triga.core import checkpoints
from triga.core.errors import BadInput
from triga.core.protocol import Ended
from triga.webapp.controller import claims
from triga.webapp.studies.pipelines import pipeline_file

CURRICULUM = {"attribute": "length", "values": [0.2, 0.5], "steps": 100}


def stop_runs_early(runner, steps, score):
    (host,) = runner.hosts
    for attempt in runner.dispatch():
        claim = claims.claim_attempt(host.record, attempt.pk)
        runner.claims.append(claim)
        host.report(attempt.pk, 1, STARTED)
        host.upload(attempt, checkpoints.checkpoint_name(steps), steps)
        ended = Ended(state="finished", cause="reward_threshold", steps=steps, eval_mean=score(claim))
        host.report(attempt.pk, 2, ended)


def test_a_trial_that_stopped_early_competes_at_later_rungs_with_its_final_score(runner, sweep, browser):
    search = {"stop": {"reward_threshold": [10, 30, 20]}}
    study = sweep(search=search, method="grid", halving={"factor": 3, "rungs": 2})
    stop_runs_early(runner, 90, lambda claim: claim.spec.stop.reward_threshold)
    report = runner.finish(study)
    assert [(claim.halt_at, claim.spec.evaluation.every) for claim in runner.claims] == [(300, None)] * 3
    winner = report.winner
    assert (winner.settings, winner.scores) == ({"stop.reward_threshold": 30}, [30, 30])
    assert (winner.steps, [stop.step for stop in winner.stopped_early]) == (90, [90])
    assert "1 seed stopped early at 90: return reached" in browser.get(report.url).text


@pytest.mark.long
def test_a_copy_in_a_population_keeps_the_stage_and_a_continue_step_begins_one(runner, sweep, pipeline):
    spec = SPEC | {"stop": {"time": "1h"}}
    runner.finish(sweep(spec=spec, search={"gamma": [0.8, 0.9, 0.95]}, method="pbt", trials=2, pbt={"rounds": 2}))
    assert len(runner.claims) == 4
    assert len({claim.stage for claim in runner.claims}) == 1

    study = pipeline(first={"do": "train", "spec": spec}, more={"do": "continue", "from": "first", "steps": 600})
    stop_runs_early(runner, 300, lambda claim: 1)
    report = runner.finish(study)
    first, more = runner.claims[4:]
    assert (first.spec.steps, more.spec.steps, first.stage == more.stage) == (900, 900, False)
    assert [[stop.step for stop in step.result.stopped_early] for step in report.steps] == [[300], []]


def read_space(search, **spec):
    return pipeline_file.read_sweep({"spec": SPEC | spec, "search": search}, []).steps[0].sweep.space


def test_the_values_of_both_sections_can_be_searched():
    bounds = {"low": 10, "high": 100}
    names = ("curriculum.steps", "stop.max_no_improvement_evals", "stop.time", "stop.reward_threshold")
    space = read_space(dict.fromkeys(names, bounds), curriculum=CURRICULUM)
    assert [space[name].whole for name in names] == [True, True, False, False]
    assert read_space({"curriculum.values": [[0.1, 0.5], [0.2, 0.3, 0.5]]}, curriculum=CURRICULUM)


@pytest.mark.parametrize("search", [{"curriculum.values": [[0.1, 0.5], [0.1, 0.2]]}, {"curriculum.attribute": ["tau"]}])
def test_trials_must_be_scored_on_the_same_level(search):
    with pytest.raises(BadInput, match="scored on"):
        read_space(search, curriculum=CURRICULUM)
