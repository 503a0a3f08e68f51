import math

import pytest

from tests.webapp.studies.helpers import StudyRunner
from triga.webapp.common import isolation
from triga.webapp.studies import reconciler
from triga.webapp.studies.sweeps import samplers


@pytest.fixture(autouse=True)
def _no_earlier_failures(monkeypatch):
    monkeypatch.setattr(isolation, "_failures", {})


@pytest.fixture
def runner(admin, monkeypatch):
    monkeypatch.setattr(reconciler, "_REPLAN_SECONDS", 0)
    monkeypatch.setattr(samplers, "_SAMPLING_SECONDS", math.inf)
    return StudyRunner(admin)


@pytest.fixture
def sweep(runner):
    """Launches a sweep that needs no plan, which makes each pass quick."""

    def launch(**document):
        return runner.launch(**{"scheduler": "fcfs", "confirm": 0, **document})

    return launch


@pytest.fixture
def pipeline(runner):
    def launch(**steps):
        return runner.launch(is_sweep=False, scheduler="fcfs", steps=steps)

    return launch
