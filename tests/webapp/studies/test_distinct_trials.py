"""A sweep tries what it was given, and nothing twice."""

import itertools
import math

import numpy as np
import pytest

from tests.webapp.studies.helpers import SPEC
from triga.core.errors import BadInput
from triga.webapp.studies.models import StudyStep
from triga.webapp.studies.pipelines import pipeline_file
from triga.webapp.studies.sweeps import samplers

FOUR = {"gamma": [0.9, 0.99], "learning_rate": [1e-3, 1e-2]}


def read(**document):
    return pipeline_file.read_sweep({"spec": SPEC, **document}, []).steps[0].sweep


def settings_tried(runner):
    return sorted(
        (claim.spec.hyperparameters["gamma"], claim.spec.hyperparameters["learning_rate"]) for claim in runner.claims
    )


@pytest.mark.parametrize("method", ["random", "tpe"])
def test_four_combinations_each_run_once_and_the_sweep_says_why_there_are_no_more(runner, sweep, method):
    report = runner.finish(sweep(search=FOUR, method=method, trials=20))
    assert settings_tried(runner) == list(itertools.product(*FOUR.values()))
    assert (report.trials_wanted, report.reason) == (
        4,
        "The file asks for 20 trials, and the search has only 4 to try.",
    )


@pytest.mark.long
def test_a_sweep_that_was_stored_with_more_trials_than_combinations_ends_after_each_has_run(runner, sweep):
    study = sweep(search=FOUR, method="random")
    StudyStep.objects.update(sweep_document=StudyStep.objects.get().sweep_document | {"trials": 20})
    assert (runner.finish(study).status, settings_tried(runner)) == (
        "finished",
        list(itertools.product(*FOUR.values())),
    )


@pytest.mark.parametrize("seed", range(8))
def test_no_params_repeat_in_any_space(seed, monkeypatch):
    monkeypatch.setattr(samplers, "_SAMPLING_SECONDS", math.inf)
    rng = np.random.default_rng(seed)
    axes = {
        "gamma": [0.9, 0.95, 0.99][: rng.integers(1, 4)],
        "batch_size": {"low": 1, "high": int(rng.integers(2, 8)), "log": bool(rng.integers(2))},
    }
    combinations = len(axes["gamma"]) * axes["batch_size"]["high"]
    sweep, history = read(search=axes, method=["random", "tpe"][seed % 2], trials=100, seed=seed), []
    assert sweep.trials == combinations
    while len(history) < combinations:
        suggestions = samplers.suggest(sweep, history, min(int(rng.integers(1, 5)), combinations - len(history)))
        history += [samplers.TrialOutcome(params, rng.choice([None, 1.0, 2.0])) for params in suggestions]
    expected = itertools.product(range(1, axes["batch_size"]["high"] + 1), range(len(axes["gamma"])))
    assert sorted(tuple(outcome.params[path] for path in sorted(outcome.params)) for outcome in history) == list(
        expected
    )


@pytest.mark.long
def test_a_narrow_range_gives_more_digits_when_its_short_values_run_out(monkeypatch):
    monkeypatch.setattr(samplers, "_SAMPLING_SECONDS", math.inf)
    sweep = read(search={"max_grad_norm": {"low": 1.0, "high": 1.12}}, method="random", trials=150)
    values = [params["hyperparameters.max_grad_norm"] for params in samplers.suggest(sweep, [], 150)]
    assert (len(set(values)), min(values) >= 1, max(values) <= 1.12) == (150, True, True)


@pytest.mark.long
def test_no_member_of_a_population_repeats_another(runner, sweep):
    report = runner.finish(sweep(search={"gamma": [0.9, 0.95, 0.99]}, method="pbt", pbt={"rounds": 5, "replace": 0.5}))
    gamma = {trial.number: trial.settings["hyperparameters.gamma"] for trial in report.trials}
    assert sorted(gamma[trial.number] for trial in report.trials if not trial.parent) == [0.9, 0.95, 0.99]
    assert [gamma[trial.number] != gamma[trial.parent] for trial in report.trials if trial.parent] == [True] * 4


@pytest.mark.parametrize("search", [{"gamma": [0.9, 0.99, 0.9]}, {"activation_fn": ["relu", "ReLU"]}])
def test_a_value_that_is_listed_twice_is_refused(search):
    with pytest.raises(BadInput, match=rf"search\.{next(iter(search))}: .* are the same setting"):
        read(search=search, method="grid")


@pytest.mark.long
def test_a_grid_goes_on_after_its_first_ten_trials_have_failed(runner, sweep):
    search = {"batch_size": list(range(1, 13)), "gamma": [0.5, 0.99]}
    report = runner.finish(
        sweep(search=search, method="grid"), lambda claim: None if claim.spec.hyperparameters["gamma"] == 0.5 else 1.0
    )
    assert (report.status, len(runner.claims)) == ("finished", 24)
