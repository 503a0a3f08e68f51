"""An experiment on an --env-module runs only on hosts that hold the module's source as it was at launch."""

import hashlib

import pytest
from django.test import Client

from tests.webapp.conftest import FakeHost, content_of, state_of
from tests.webapp.sample_project import zipped
from triga.core import protocol
from triga.core.protocol import ProbeAnswer
from triga.webapp.accounts.models import Role
from triga.webapp.controller import dispatch
from triga.webapp.devices import services as pool
from triga.webapp.experiments import services
from triga.webapp.experiments.files import code
from triga.webapp.experiments.launching import probes
from triga.webapp.pool import membership, models
from triga.workers.envs import check
from triga.workers.envs.adapter import EnvConfig

PACKED = zipped("REWARD = 1")
DIGEST = hashlib.sha256(PACKED).hexdigest()


def answer_with(monkeypatch, **details):
    answer = ProbeAnswer(spaces=check.probe_env(EnvConfig("CartPole-v1")).spaces, **details)
    monkeypatch.setattr(probes, "probe_environment", lambda *_: answer)


@pytest.fixture
def other(host, controller, monkeypatch):
    """A second host that has the environment, and has not taken the snapshot that the first has."""
    other = FakeHost("lab2", controller, cores=8)
    answer_with(monkeypatch, module_digest=DIGEST)
    models.Host.objects.update(modules=["envs.py"])
    models.Host.objects.filter(name="lab1").update(module_snapshots=[DIGEST])
    code.store(None, PACKED)
    return other


def test_another_host_takes_seeds_once_it_has_found_the_same_source(host, other, launch):
    first, second = launch(seeds=[1, 2]).experiment.runs.all()
    assert (protocol.LIST_ENVIRONMENTS,) in other.commands()
    assert (host.start_run(first).device_name, host.claim.code.digest) == ("lab1/cpu", DIGEST)
    assert state_of(second)[0] == "queued"
    listed = {"ids": ["CartPole-v1"], "module_snapshots": [DIGEST]}
    Client().put("/api/v1/worker/environments", listed, "application/json", headers=other.headers)
    assert other.start_run(second).device_name == "lab2/cpu"


def test_a_run_says_so_when_no_host_has_its_source(host, other, launch, admin):
    run = launch()
    pool.remove_temporary_host(host.record)
    dispatch.dispatch()
    assert state_of(run)[1].startswith(
        f"No worker has the code of CartPole-v1 as it was at launch, snapshot {DIGEST[:12]}"
    )


def test_only_an_operator_and_no_host_can_download_a_hosts_source(browser, host, other, launch, person):
    run = launch()
    attempt = host.start_run(run)
    route = f"/api/v1/experiments/{run.experiment_id}/code"
    assert content_of(browser.get(route)) == PACKED
    assert person("member", "default", Role.ADMIN).browser.get(route).status_code == 403
    assert Client().get(f"/api/v1/worker/attempts/{attempt.pk}/code", headers=host.headers).status_code == 404


def test_nothing_more_is_trained_once_source_that_was_not_kept_has_changed(browser, host, launch, admin, monkeypatch):
    answer_with(monkeypatch, is_gymnasiums=False, env_digest="first")
    run = launch()
    host.finish(run, 10)
    seeds, again = f"/api/v1/experiments/{run.experiment_id}/seeds", f"/api/v1/runs/{run.pk}/again"
    resume = f"/api/v1/runs/{run.pk}/resume"

    def answers(steps):
        return [browser.post(route, {"steps": steps}, "application/json") for route in (seeds, again, resume)]

    assert [answer.status_code for answer in answers(2000)] == [200, 201, 200]
    answer_with(monkeypatch, is_gymnasiums=False, env_digest="edited")
    services.pause([run], admin)
    services.resume([run], admin)  # it asks a worker, whose answer must not replace the one of the launch
    services.pause([run], admin)
    assert all("has changed since" in answer.json()["detail"] for answer in answers(3000))


def test_the_defaults_that_a_worker_fills_in_for_a_plugin_are_not_taken_for_an_edit(browser, host, launch, monkeypatch):
    shapes = launch().experiment.workload.shapes
    host.catalogue.plugins.algorithms["mine"] = {"properties": {}}
    membership.register(host.record, host.catalogue)
    answer_with(monkeypatch, shapes=shapes, hyperparameters={"learning_rate": 1e-3})
    assert browser.post(f"/api/v1/experiments/{launch(algorithm='mine').experiment_id}/seeds").status_code == 200
