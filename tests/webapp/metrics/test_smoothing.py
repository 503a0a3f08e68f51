"""Smoothing runs along the x axis, and not over a run's points."""

import numpy as np
import pytest

from tests.webapp.conftest import series

RETURN = "rollout/ep_rew_mean"


@pytest.fixture
def smoothed(browser):
    def get(*experiments, **view):
        query = {"experiment": [experiment.pk for experiment in experiments], "name": RETURN, "smoothing": 0.9, **view}
        return [group["lines"][0]["smoothed"] for group in browser.get("/api/v1/curves", query).json()[RETURN]]

    return get


@pytest.mark.parametrize("axis", ["steps", "updates"])
def test_one_curve_logged_at_different_rates_is_smoothed_alike(finished, smoothed, axis):
    rates = [np.arange(0, 100_001, every) for every in (2, 100, 2000, 10_000)]
    ends = [line["y"][-1] for line in smoothed(*(finished(series(steps / 1000, steps)) for steps in rates), x=axis)]
    lag = 100 / 200 / -np.log(0.9)  # of an exponential average behind a straight line
    assert ends == pytest.approx([100 - lag] * 4, abs=0.1)


def test_a_shorter_run_is_smoothed_over_the_same_distance_as_a_longer_one(finished, smoothed):
    values = np.random.default_rng(0).normal(size=400)
    short, long = smoothed(finished(values[:100]), finished(values))
    assert short["y"] == pytest.approx(long["y"][:100])


def test_a_long_run_does_not_flatten_a_short_one_beside_it(finished, smoothed):
    short = finished(np.arange(200.0))
    beside_a_long_one = smoothed(short, finished(series([0, 1], [1, 10**6])))[0]
    assert beside_a_long_one == smoothed(short)[0]
    assert beside_a_long_one["y"][-1] == pytest.approx(199 + 1 / np.log(0.9), abs=0.1)


@pytest.mark.parametrize("seed", range(5))
def test_it_is_the_weighted_mean_of_the_curve_so_far_and_passes_over_a_gap(finished, smoothed, seed):
    random = np.random.default_rng(seed)
    steps, values = np.cumsum(random.integers(1, 60, 30)), random.normal(size=30)
    values[7] = np.nan
    weight, known = random.uniform(0.3, 0.99), np.isfinite(values)
    expected = [values[0]]
    for step in steps[1:]:
        x = np.linspace(steps[0], step, 20_001)
        weights = weight ** (200 * (step - x) / np.ptp(steps))
        expected.append(np.average(np.interp(x, steps[known], values[known]), weights=weights))
    (line,) = smoothed(finished(series(values, steps)), smoothing=weight)
    assert np.array(line["y"], float) == pytest.approx(np.where(known, expected, np.nan), abs=0.01, nan_ok=True)


def test_zooming_into_a_long_curve_does_not_change_its_smoothed_values(finished, smoothed):
    experiment = finished(np.random.default_rng(0).normal(size=100_000).cumsum())
    (whole,), (part,) = smoothed(experiment), smoothed(experiment, start=60_000, end=61_000)
    assert part["y"] == pytest.approx(np.interp(part["x"], whole["x"], whole["y"]))
