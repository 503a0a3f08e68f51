"""Storing, packing and downsampling a run's points."""

import json
import math

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tests.webapp.conftest import points
from triga.core import metric_points
from triga.core.protocol import Ended
from triga.webapp.metrics import chunk_format, downsampling, storage
from triga.webapp.metrics.models import Chunk, PointBatch

WHOLE = st.integers(0, 2**63 - 1)


@given(st.lists(st.tuples(WHOLE, WHOLE, WHOLE, st.floats()), min_size=1))
def test_packing_keeps_every_bit(rows):
    original = np.array(rows, metric_points.POINT_DTYPE)
    assert chunk_format.unpack(chunk_format.pack(original)).tobytes() == original.tobytes()


@given(st.integers(100, 5000), st.integers(8, 90), st.data())
def test_downsampling_keeps_the_ends_the_spikes_and_the_gaps(count, most, data):
    high, low, gap = data.draw(st.lists(st.integers(0, count - 1), min_size=3, max_size=3, unique=True))
    series = np.zeros(count, metric_points.POINT_DTYPE)
    series["step"] = np.arange(count)
    series["value"][[high, low, gap]] = (9, -9, np.nan)
    steps = downsampling.downsample(series, most)["step"].tolist()
    assert len(steps) <= most
    assert steps == sorted(set(steps))
    assert {0, high, low, gap, count - 1} <= set(steps)


def test_points_end_in_chunks_and_the_api_gives_every_one(host, attempt, browser):
    def series(**query):
        return browser.get(f"/api/v1/runs/{attempt.run_id}/metrics", query).json()["loss"]

    for first in range(1, 2501, 250):
        host.report(attempt.pk, first + 1, *map(points, range(first, first + 250)))
        storage.pack_full_runs(60)
    assert (Chunk.objects.count(), PointBatch.objects.count()) == (2, 2)
    assert series()["steps"] == series()["values"] == list(range(1, 2501))
    assert series(after=1995)["steps"] == list(range(1996, 2501))
    assert len(series(max_points=50)["steps"]) <= 50
    host.report(attempt.pk, 2502, Ended(state="finished"))
    assert (Chunk.objects.count(), PointBatch.objects.count()) == (3, 0)
    assert series()["steps"] == list(range(1, 2501))


def test_nan_and_infinity_are_kept_and_the_json_stays_valid(host, attempt, browser):
    host.report(attempt.pk, 2, *(points(n, loss=value) for n, value in enumerate([1.5, math.nan, math.inf, -math.inf])))
    for _ in ("as rows", "packed"):
        text = browser.get(f"/api/v1/runs/{attempt.run_id}/metrics").content
        assert json.loads(text, parse_constant=lambda word: 1 / 0)["loss"]["values"] == [
            1.5,
            "NaN",
            "Infinity",
            "-Infinity",
        ]
        storage.pack_run(attempt.run_id)
    assert list(Chunk.objects.values_list("minimum", "maximum", "all_finite")) == [(1.5, 1.5, False)]


def test_a_run_keeps_only_its_first_hundred_names(host, attempt):
    for sequence, prefix in enumerate("ab", 2):
        host.report(attempt.pk, sequence, points(sequence, **{f"{prefix}{n}": 1.0 for n in range(60)}))
    assert len(storage.read(attempt.run_id)) == 100
