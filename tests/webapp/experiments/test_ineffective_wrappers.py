"""The server refuses a new experiment whose wrapper would have no effect, and goes on with one that it has stored."""

import pytest

from triga.core.errors import BadInput
from triga.core.protocol import ProbeRequest
from triga.webapp.experiments.launching import admission, probes
from triga.webapp.experiments.models import Experiment
from triga.workers.daemon.runners import probing

TOO_LONG = [{"TimeLimit": {"max_episode_steps": 1000}}]


@pytest.fixture(autouse=True)
def _worker_answers_here(host, monkeypatch):
    host.record.wrappers = ["TimeLimit"]
    host.record.save(update_fields=["wrappers"])
    monkeypatch.setattr(
        probes, "probe_environment", lambda _, experiment: probing.probe(ProbeRequest(spec=experiment.spec), [])
    )


def test_a_launch_is_refused(launch):
    with pytest.raises(BadInput, match=r"wrappers: TimeLimit would have no effect.*max_episode_steps: 1000"):
        launch(wrappers=TOO_LONG)
    assert not Experiment.objects.exists()


def test_a_stored_experiment_is_admitted_for_more_steps_and_for_a_repeat(launch):
    run = launch()
    Experiment.objects.update(document=run.experiment.document | {"wrappers": TOO_LONG})
    stored = Experiment.objects.get()
    assert admission.admit(stored, 2000).launch_problems
    assert admission.admit(
        Experiment(project=stored.project, document=stored.document, repeated_run=run)
    ).launch_problems
