"""The statistics agree with SciPy, on which rliable's own estimates rest."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from triga.webapp.metrics import statistics

SCORES = st.lists(st.integers(-20, 20).map(float), min_size=1, max_size=12).map(np.array)


def random_scores(seed, *sizes):
    random = np.random.default_rng(seed)
    return [random.gamma(2, 1 + index, size) for index, size in enumerate(sizes)]


def scipys_interval(samples, statistic):
    result = stats.bootstrap(samples, statistic, n_resamples=20_000, method="percentile", rng=0)
    return np.array(result.confidence_interval)


def test_three_seeds_have_students_interval():
    centre, low, high, _ = statistics.confidence_band(np.array([[1.0], [2], [3]]), interquartile=False)
    assert [centre[0], low[0], high[0]] == pytest.approx([2, 2 - 2.484, 2 + 2.484], abs=5e-4)


@pytest.mark.parametrize("trim", [0, 0.25])
def test_a_band_is_scipys_whichever_seeds_are_missing(trim):
    values = np.random.default_rng(0).gamma(2, size=(13, 14))
    for column in range(14):
        values[:column, column] = (np.nan, np.inf)[column % 2]
    centre, *bounds, counts = statistics.confidence_band(values, interquartile=bool(trim))
    assert counts.tolist() == list(range(13, -1, -1))
    for column in range(12):
        known = values[column:, column]
        assert centre[column] == pytest.approx(stats.trim_mean(known, trim))
        with pytest.warns(RuntimeWarning):  # that the second sample does not vary
            expected = stats.ttest_ind(known, np.ones(8), trim=trim, equal_var=False).confidence_interval()
        assert [bound[column] for bound in bounds] == pytest.approx(np.array(expected) + 1)
    assert (np.isfinite(centre[12:]).tolist(), np.isnan(bounds)[:, 12:].all()) == ([True, False], True)


@settings(max_examples=40)
@given(SCORES, SCORES)
def test_the_estimates_are_scipys(scores, baseline):
    assert statistics.interquartile_mean([scores]).value == pytest.approx(stats.trim_mean(scores, 0.25), abs=1e-9)
    wins = stats.mannwhitneyu(scores, baseline, method="asymptotic").statistic / (len(scores) * len(baseline))
    assert statistics.probability_of_improvement([scores], [baseline]).value == pytest.approx(wins)
    profile = statistics.performance_profile([scores], baseline).value
    assert profile == pytest.approx(stats.ecdf(scores).sf.evaluate(baseline))


def test_swapping_two_methods_mirrors_the_interval():
    scores, baseline = np.array([179.4, 351, 353.1, 375.7, 478.1]), np.array([212.3, 219.4, 143.2, 203.6, 295.6])
    value, low, high = statistics.probability_of_improvement([scores], [baseline])
    assert value == pytest.approx(0.84)
    assert statistics.probability_of_improvement([baseline], [scores]) == pytest.approx((0.16, 1 - high, 1 - low))


@settings(max_examples=40, derandomize=True)
@given(SCORES, SCORES, SCORES)
def test_no_interval_depends_on_the_order_of_methods_or_runs(first, second, third):
    scores = [first, second]
    for baseline in ([third, first], scores):
        value, low, high = statistics.probability_of_improvement(scores, baseline)
        mirrored = statistics.probability_of_improvement(baseline, [first[::-1], second])
        assert mirrored == pytest.approx((1 - value, 1 - high, 1 - low), abs=1e-9, nan_ok=True)
    np.testing.assert_equal(statistics.interquartile_mean([first]), statistics.interquartile_mean([first[::-1]]))


@settings(max_examples=40, derandomize=True)
@given(SCORES, SCORES)
def test_the_mann_whitney_p_value_is_scipys(scores, baseline):
    all_tie = len({*scores, *baseline}) == 1
    expected = 1 if all_tie else stats.mannwhitneyu(scores, baseline, method="asymptotic").pvalue
    assert statistics.mann_whitney_p([scores], [baseline]) == pytest.approx(expected)


def test_the_stratified_intervals_are_scipys():
    scores, baseline = random_scores(1, 10, 10, 10), random_scores(2, 10, 10, 10)

    def iqm(*tasks, axis):
        return stats.trim_mean(np.concatenate(tasks, axis), 0.25, axis)

    def improvement(*tasks, axis):
        return np.mean(
            [(tasks[index][..., None] > tasks[index + 3][..., None, :]).mean((-1, -2)) for index in range(3)], 0
        )

    def above(*tasks, axis):
        return np.mean([(task > 3).mean(axis) for task in tasks], 0)

    expected = scipys_interval(scores, iqm)
    assert statistics.interquartile_mean(scores)[1:] == pytest.approx(expected, abs=0.03 * np.ptp(expected))
    expected = scipys_interval([*scores, *baseline], improvement)
    assert statistics.probability_of_improvement(scores, baseline)[1:] == pytest.approx(expected, abs=0.01)
    bounds = np.ravel(statistics.performance_profile(scores, np.array([3.0]))[1:])
    assert bounds == pytest.approx(scipys_interval(scores, above), abs=0.034)  # one run in thirty


def test_an_environment_with_more_seeds_weighs_no_more_and_an_outlier_nothing():
    assert statistics.interquartile_mean([np.zeros(4), np.ones(40)]).value == pytest.approx(0.5)
    assert statistics.interquartile_mean([np.array([1, 2, 3, 4, 5, 6, 1e30])]).value == pytest.approx(4)
    assert np.isnan(statistics.interquartile_mean([np.ones(1), np.ones(9)]).low)
