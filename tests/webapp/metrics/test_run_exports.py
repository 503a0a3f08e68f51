"""A run's curves as CSV, Parquet and TensorBoard files."""

import io
import math

import numpy as np
import pandas
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.webapp.conftest import content_of, points


def test_an_export_has_every_point_and_its_names_stay_text(host, attempt, browser, tmp_path):
    values = np.random.default_rng(0).random(2500)
    values[7] = math.nan
    host.report(attempt.pk, 2, *(points(step, loss=value) for step, value in enumerate(values)))
    host.report(attempt.pk, 2502, points(2500, **{'=cmd,"x"': 1.0}))

    def exported(form):
        return content_of(browser.get(f"/api/v1/runs/{attempt.run_id}/export", {"format": form}))

    tables = (pandas.read_csv(io.BytesIO(exported("csv"))), pandas.read_parquet(io.BytesIO(exported("parquet"))))
    assert [table["metric"][0] for table in tables] == ['\'=cmd,"x"', '=cmd,"x"']
    for table in tables:
        np.testing.assert_array_equal(table["value"][1:], values)
    (tmp_path / "events.out.tfevents.1").write_bytes(exported("tensorboard"))
    read = EventAccumulator(str(tmp_path), {"scalars": 0}).Reload().Scalars("loss")
    np.testing.assert_array_equal([(event.step, event.value) for event in read], list(enumerate(np.float32(values))))
