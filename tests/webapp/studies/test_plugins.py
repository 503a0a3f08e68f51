"""Studies of an algorithm that only the workers have."""

from tests.webapp.studies.helpers import RATE
from triga.core.protocol import ProbeAnswer
from triga.core.spec import parse_spec
from triga.kernels.algorithms.shapes import AlgorithmShapes
from triga.webapp.experiments.launching import probes
from triga.webapp.experiments.models import Execution
from triga.webapp.pool import membership
from triga.webapp.studies.schedule.forecasts import DurationModel
from triga.workers.envs import check
from triga.workers.envs.adapter import EnvConfig
from triga.workers.plugins import entry_points


def test_short_trials_of_a_plugin_run_and_the_server_never_imports_it(runner, browser, monkeypatch):
    host, imported = runner.hosts[0], []
    host.catalogue.plugins.algorithms["mine"] = {"properties": {}}
    membership.register(host.record, host.catalogue)
    spaces = check.probe_env(EnvConfig("CartPole-v1")).spaces
    settings = parse_spec({"env": "CartPole-v1", "algorithm": "ppo", "steps": 900}).settings
    shapes = AlgorithmShapes.of(settings, settings.config(spaces, 900, seed=0)).model_copy(
        update={"steps_per_round": 10}
    )
    answer = ProbeAnswer(spaces=spaces, shapes=shapes, hyperparameters={"learning_rate": 1e-3})
    monkeypatch.setattr(probes, "probe_environment", lambda *_: answer)
    monkeypatch.setattr(DurationModel, "has_short_runs", lambda *_: True)
    monkeypatch.setattr(entry_points, "load", lambda *named: imported.append(named))

    steps = {
        "tune": {"do": "sweep", "search": RATE, "method": "random", "trials": 2, "confirm": 0},
        "more": {"do": "continue", "from": "tune", "steps": 100},
    }
    study = runner.launch(is_sweep=False, spec={"env": "CartPole-v1", "algorithm": "mine", "steps": 900}, steps=steps)
    report = runner.finish(study)
    assert (report.status, [claim.spec.log_every for claim in runner.claims]) == ("finished", [45, 45, 50])

    experiment = report.steps[0].experiment
    run = browser.get(f"/api/v1/experiments/{experiment}").json()["runs"][0]["id"]
    pages = [report.url, f"/sweeps/{report.steps[0].sweep}/", "/studies/", "/experiments/", f"/runs/{run}/"]
    pages += [f"/experiments/{experiment}/", f"/launch/?clone={experiment}", f"/studies/new/?clone={experiment}"]
    pages += [f"/compare/?experiment={experiment}", f"/api/v1/runs/{run}", f"/api/v1/runs/{run}/videos?record=true"]
    assert {page: browser.get(page, follow=True).status_code for page in pages} == dict.fromkeys(pages, 200)
    Execution.objects.update(backend="torch")  # the test's hosts report opencl for every run
    assert browser.post(f"/api/v1/runs/{run}/again").status_code == 201
    assert browser.post(f"/api/v1/runs/{run}/resume", {"steps": 2000}, "application/json").status_code == 200
    runner.end_runs()
    assert imported == []
