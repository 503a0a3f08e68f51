"""A run's details are in tables of their own, and no page, route or pass reads them one run at a time."""

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from triga.webapp.controller import dispatch
from triga.webapp.experiments import services


def count_queries(action):
    action()  # The first call fills caches and records the session.
    with CaptureQueriesContext(connection) as queries:
        action()
    return len(queries)


@pytest.mark.parametrize(
    "path",
    [
        "/experiments/",
        "/experiments/?sort=-return&q=backend!=torch",
        "/experiments/{experiment}/",
        "/runs/{run}/",
        "/api/v1/runs",
        "/api/v1/experiments",
        "/api/v1/experiments/{experiment}",
    ],
)
def test_more_runs_take_no_more_queries(browser, finished, path):
    def count_for(seeds):
        experiment = finished(*range(seeds))
        address = path.format(experiment=experiment.pk, run=experiment.runs.first().pk)
        assert browser.get(address).status_code == 200
        return count_queries(lambda: browser.get(address))

    assert count_for(3) == count_for(9)


def test_a_longer_queue_takes_no_more_queries_to_dispatch(launch, admin):
    experiment = launch(seeds=[1, 2, 3]).experiment
    few = count_queries(dispatch.dispatch)
    services.add_seeds({experiment: 20}, admin)
    assert count_queries(dispatch.dispatch) == few
