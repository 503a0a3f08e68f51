import csv
import io
import json

import numpy as np
import pytest
from asgiref.sync import async_to_sync

from tests.webapp.conftest import STARTED, points, series
from triga.webapp.metrics import chunk_format, storage

RETURN = "rollout/ep_rew_mean"


@pytest.fixture
def curves(browser):
    def get(experiment, name=RETURN, **view):
        response = browser.get("/api/v1/curves", {"experiment": experiment.pk, "name": name, **view})
        assert response.status_code == 200, response.text
        (group,) = json.loads(response.content, parse_constant=lambda word: 1 / 0)[name]
        return group["band"] or group["lines"][0]

    return get


@async_to_sync
async def rows_of(response):
    return list(csv.reader(io.StringIO(b"".join([block async for block in response.streaming_content]).decode())))


def test_one_spike_and_one_gap_in_a_million_points_show_at_every_zoom_and_few_are_read(finished, curves, monkeypatch):
    values = np.random.default_rng(0).normal(size=1_000_000)
    values[[654_320, 654_322]] = 50, np.nan
    experiment, unpacked, unpack = finished(values), [], chunk_format.unpack
    monkeypatch.setattr(chunk_format, "unpack", lambda data: unpacked.append(data) or unpack(data))
    for reach in (10**6, 10**5, 30_000, 10**4, 1000, 100):
        for axis, scale, origin in (("steps", 1, 0), ("time", 0.01, 1), ("updates", 0.5, 1)):
            unpacked.clear()
            line = curves(experiment, x=axis, start=scale * (654_321 - reach), end=scale * (654_321 + reach / 3))
            assert line["x"][line["y"].index(50)] == pytest.approx(scale * (654_321 - origin))
            assert ("NaN" in line["y"], len(line["x"]) <= 1000, len(unpacked) < 25) == (True, True, True)
            assert line["count"] == pytest.approx(min(654_321, reach) + reach / 3, rel=0.02, abs=4)
    line = curves(experiment, start=1995, end=2005)
    assert (line["x"], line["y"]) == (list(range(1994, 2007)), values[1993:2006].tolist())


def test_smoothing_a_long_curve_follows_its_means_and_not_its_extremes(finished, curves):
    values = np.zeros(200_000)
    values[::100] = 100
    for view in ({}, {"start": 50_000, "end": 70_000}):
        smoothed = curves(finished(values), smoothing=0.9, points=100, **view)["smoothed"]["y"]
        assert smoothed[1:] == pytest.approx(np.ones(99), abs=0.1)


def test_zooming_does_not_change_what_is_smoothed(finished, curves):
    experiment = finished(np.random.default_rng(0).normal(size=300))
    whole, part = (curves(experiment, smoothing=0.9, **view)["smoothed"] for view in ({}, {"start": 101, "end": 150}))
    assert part["y"] == whole["y"][99:151]


def test_seeds_that_log_at_other_steps_are_interpolated_and_one_that_ends_early_is_not_carried_on(finished, curves):
    experiment = finished(series([0, 20, 40], [0, 20, 40]), series([11, 31], [10, 30]), series([2, 22], [0, 20]))
    band = curves(experiment)
    assert (band["x"], band["seeds"]) == ([0, 10, 20, 30, 40], [2, 3, 3, 2, 1])
    assert band["y"] == pytest.approx([1, 11, 21, 30.5, 40])
    assert (band["high"][1], band["low"][4]) == (pytest.approx(11 + 2.484, abs=5e-4), "NaN")


def test_the_interquartile_mean_ignores_a_wild_seed_and_a_nan_is_marked(finished, curves):
    experiment = finished([1, 1], [2, 2], [3, np.nan], [1000, 6])
    band = curves(experiment, centre="iqm")
    assert (band["y"], band["seeds"], band["gaps"]) == ([2.5, 3], [4, 3], [2])


def test_a_run_that_resumes_from_earlier_is_one_curve_with_its_restart_marked(host, attempt, curves):
    host.report(attempt.pk, 2, *map(points, range(1, 601)))
    storage.pack_run(attempt.run_id)
    host.report(
        attempt.pk, 602, STARTED.model_copy(update={"step": 400}), *(points(step, loss=-1.0) for step in (401, 402))
    )
    line = curves(attempt.run.experiment, "loss")
    assert (line["x"], line["y"][399:], line["restarts"]) == (list(range(1, 403)), [400, -1, -1], [400])
    assert curves(attempt.run.experiment, "loss", x="updates")["restarts"] == [200]


def test_a_charts_csv_has_every_point_whatever_the_view_and_no_formula(finished, browser):
    experiment = finished(np.arange(5000.0), np.arange(3000.0), name="=1+1")
    view = {"experiment": experiment.pk, "name": RETURN, "points": 10, "start": 5, "end": 9}
    _, *rows = rows_of(browser.get("/api/v1/curves/export", view))
    assert ([float(row[-1]) for row in rows], {row[1] for row in rows}) == ([*range(5000), *range(3000)], {"'=1+1"})
    header, *rows = rows_of(browser.get("/api/v1/curves/export", view | {"rows": "bands"}))
    assert (header[2:7], rows[1][2:7]) == (["steps", "mean", "low", "high", "seeds"], ["5.0", "4.0", "4.0", "4.0", "2"])


@pytest.mark.parametrize(
    "bad",
    [{"smoothing": 1}, {"start": 5, "end": 5}, {"start": "nan"}, {"x": "moons"}, {"points": 10**6}, {"run": 10**30}],
)
def test_a_bad_view_is_refused(finished, browser, bad):
    assert browser.get("/api/v1/curves", {"experiment": finished(1).pk, "name": RETURN, **bad}).status_code == 422


@pytest.mark.parametrize(
    "view", [{"start": 10**9}, {"end": -5}, {"start": -1e308, "end": 1e308}, {"x": "time", "end": 1e-9}]
)
def test_a_view_that_misses_the_curves_is_no_fault(finished, curves, view):
    for experiment in (finished(np.ones(9000)), finished(np.ones(9000), [np.nan], [1e308, -1e308])):
        assert curves(experiment, smoothing=0.5, points=10, **view)["x"]


@pytest.mark.parametrize("count", [5000, 200_000])
def test_a_band_over_long_curves_keeps_a_spike_and_a_gap_and_invents_neither(finished, curves, count):
    seeds = np.random.default_rng(0).normal(size=(2, count))
    calm = curves(finished(*seeds))
    assert (max(calm["y"]) < 2, calm["gaps"]) == (True, [])
    seeds[:, 1233], seeds[0, 4000] = 1000, np.nan
    band = curves(finished(*seeds))
    assert band["x"][band["y"].index(1000)] == 1234
    assert band["gaps"] == [pytest.approx(4001, abs=count / 500)]
