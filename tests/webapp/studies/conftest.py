import pytest

from tests.webapp.studies.test_sweeps import lab  # noqa: F401
from triga.webapp.common import isolation


@pytest.fixture(autouse=True)
def _no_earlier_failures(monkeypatch):
    monkeypatch.setattr(isolation, "_failures", {})


@pytest.fixture
def sweep(lab):  # noqa: F811
    """Launches a sweep that needs no plan, which makes each pass quick."""

    def launch(**document):
        return lab.launch(**{"scheduler": "fcfs", "confirm": 0, **document})

    return launch


@pytest.fixture
def pipeline(lab):  # noqa: F811
    def launch(**steps):
        return lab.launch(is_sweep=False, scheduler="fcfs", steps=steps)

    return launch
