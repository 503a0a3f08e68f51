import re
import time
from datetime import timedelta

import pytest
import redis
from django.db import connection
from django.test import Client
from django.test.utils import CaptureQueriesContext
from django.utils import timezone
from prometheus_client.parser import text_string_to_metric_families

from tests import harness
from tests.webapp.conftest import FakeHost, gpu
from triga import __version__
from triga.core import checkpoints, protocol
from triga.core.board_inventory import EMULATOR
from triga.core.protocol import DeviceLoad
from triga.webapp.accounts import services as accounts
from triga.webapp.accounts.models import Role
from triga.webapp.common import broker
from triga.webapp.experiments import services
from triga.webapp.experiments.files import artifacts
from triga.webapp.experiments.models import Artifact, Experiment, Recording, Run, StateTransition, StudyControl
from triga.webapp.notifications.models import Webhook
from triga.webapp.pool import models as pool

HOUR = 3600


def bearer_header(token):
    return {"Authorization": f"Bearer {token}"}


class Scrape:
    def __init__(self, response):
        assert response.status_code == 200
        self.families = {family.name: family.samples for family in text_string_to_metric_families(response.text)}

    def by(self, name, *labels):
        """Returns a metric's values, keyed by the values of these labels, which are joined by slashes."""
        samples = self.families.get(f"triga_{name}", [])
        values = {"/".join(sample.labels[label] for label in labels): sample.value for sample in samples}
        assert len(values) == len(samples)
        return values

    def __getitem__(self, name):
        return self.by(name).get("")


@pytest.fixture
def scrape(admin):
    headers = bearer_header(accounts.create_token(admin))
    return lambda: Scrape(Client().get("/metrics", headers=headers))


def test_only_an_operators_token_can_read_the_metrics(admin, browser, host, person):
    member = accounts.create_token(person("ada", "vision", Role.ADMIN))
    for headers in ({}, bearer_header("wrong"), bearer_header(member), host.headers, {"Authorization": "Basic YTpi"}):
        response = browser.get("/metrics", headers=headers)  # An operator's session is not enough.
        assert (response.status_code, response["WWW-Authenticate"]) == (401, "Bearer")
        assert "triga_" not in response.text
    response = Client().get("/metrics", headers=bearer_header(accounts.create_token(admin)))
    assert Scrape(response).by("build_info", "version") == {__version__: 1}
    assert response["Content-Type"].startswith("text/plain; version=0.0.4")
    assert "no-store" in response["Cache-Control"]


def test_every_state_is_counted_and_a_studys_held_runs_are_not_in_the_queue(scrape, attempt, launch):
    assert (scrape()["queue_length"], scrape()["queue_oldest_wait_seconds"]) == (0, 0)
    StudyControl.objects.filter(run=launch(seeds=[1, 2, 3])).update(is_held=True)
    metrics = scrape()
    assert {state: count for state, count in metrics.by("runs", "state").items() if count} == {
        "running": 1,
        "queued": 3,
    }
    assert (metrics.by("runs", "state")["lost"], metrics["queue_length"]) == (0, 2)


def test_a_wait_counts_from_when_the_run_was_last_queued(scrape, launch, admin):
    def hours_waited():
        return scrape()["queue_oldest_wait_seconds"] // HOUR

    run = launch()
    Experiment.objects.update(created=timezone.now() - timedelta(hours=9))
    assert hours_waited() == 9
    services.pause([run], admin)
    StateTransition.objects.update(time=timezone.now() - timedelta(hours=5))
    services.add_seeds({Experiment.objects.get(): 1}, admin)
    assert (scrape()["queue_length"], hours_waited()) == (1, 0)
    services.resume([Run.objects.get(pk=run.pk)], admin)
    run.transitions.filter(state="queued").update(time=timezone.now() - timedelta(hours=2))
    assert hours_waited() == 2


def test_devices_say_what_is_estimated_or_emulated_and_a_silent_hosts_readings_are_left_out(scrape, controller):
    host = FakeHost("server", controller, accelerators=[gpu(), gpu("gpu1")])
    host.record.devices.create(key=EMULATOR, kind="fpga", cores=0, memory=5, quarantine="It failed.")
    host.record.devices.filter(key__in=("cpu", "gpu0")).update(rated_watts=100)
    quarter = DeviceLoad(busy=0.25, memory_used=7)
    host.send_heartbeat(loads={"cpu": quarter, "gpu0": DeviceLoad(busy=0.5, memory_used=9, watts=210), "gpu1": quarter})
    metrics = scrape()
    assert metrics.by("device_power_watts", "device", "estimated") == {"cpu/true": 25, "gpu0/false": 210}
    assert metrics.by("device_load_ratio", "device") == {"cpu": 0.25, "gpu0": 0.5, "gpu1": 0.25}
    assert metrics.by("device_memory_used_bytes", "device") == {"cpu": 7, "gpu0": 9, "gpu1": 7}
    assert metrics.by("device_memory_lent_bytes", "device")["gpu0"] == 16e9
    quarantined = {"cpu/false": 0, "gpu0/false": 0, "gpu1/false": 0, f"{EMULATOR}/true": 1}
    assert metrics.by("device_quarantined", "device", "emulated") == quarantined
    assert (metrics["hosts_online"], metrics.by("host_online", "host")) == (1, {"server": 1})

    pool.Host.objects.update(last_seen=timezone.now() - timedelta(hours=1))
    metrics = scrape()
    assert (metrics["hosts_online"], metrics.by("host_online", "host")) == (0, {"server": 0})
    assert metrics.by("device_quarantined", "device", "emulated") == quarantined
    assert not any(
        metrics.by(f"device_{name}", "device") for name in ("load_ratio", "power_watts", "memory_used_bytes")
    )

    pool.Host.objects.update(revoked=True)
    assert scrape().by("host_online", "host") == scrape().by("device_quarantined", "device") == {}


def test_a_hosts_name_is_escaped_in_labels(scrape, host):
    name = 'é\\"} 1\ntriga_redis_up{a="b"} 0\n#'
    pool.Host.objects.update(name=name)
    metrics = scrape()
    assert metrics.by("host_online", "host") == {name: 1}
    assert (metrics.by("device_quarantined", "host"), metrics["redis_up"]) == ({name: 0}, 1)


def test_a_shared_file_counts_once_and_messages_that_wait_are_counted(scrape, host, attempt, launch):
    for step in (1, 2):
        host.upload(attempt, checkpoints.checkpoint_name(step), step, b"x" * 100)
    host.upload(attempt, checkpoints.POLICY, 2, b"x" * 10)
    artifacts.share(artifacts.checkpoints_of(attempt.run_id)[0], launch().pk)
    Recording.objects.create(policy=Artifact.objects.get(name=checkpoints.POLICY), requested=timezone.now(), size=3)
    Webhook.objects.create(project=attempt.run.experiment.project).deliveries.create(body="{}")
    metrics = scrape()
    assert metrics.by("artifact_bytes", "kind") == {"checkpoint": 200, "policy": 10, "video": 3, "code": 0}
    assert metrics["webhook_messages_waiting"] == 1


def test_the_controllers_last_pass_and_backlog_are_read_from_redis(scrape, host, controller):
    for sender in (host, host, FakeHost("server2", controller)):
        broker.client().xadd(protocol.event_stream(sender.record.key), {"message": ""})
    broker.client().set(broker.LAST_CONTROLLER_PASS, time.time() - 3 * HOUR)
    metrics = scrape()
    assert (metrics["unread_events"], metrics["controller_pass_age_seconds"] // HOUR) == (3, 3)
    assert metrics["redis_memory_used_bytes"] > 10**5
    broker.client().delete(broker.LAST_CONTROLLER_PASS)
    assert scrape()["controller_pass_age_seconds"] is None


def test_without_redis_the_other_metrics_are_still_reported(scrape, host, monkeypatch, tmp_path):
    monkeypatch.setattr(broker, "client", lambda: redis.Redis.from_url(f"unix://{tmp_path}/none"))
    metrics = scrape()
    assert (metrics["redis_up"], metrics["unread_events"], metrics["hosts_online"]) == (0, None, 1)


def test_a_larger_pool_takes_no_more_queries(scrape, controller, launch):
    def queries():
        with CaptureQueriesContext(connection) as captured:
            scrape()
        return len(captured)

    launch()
    scrape()  # The first use of a token is recorded.
    few = queries()
    for name in ("a", "b"):
        FakeHost(name, controller, accelerators=[gpu()])
    launch(seeds=[1, 2, 3])
    assert queries() == few


def test_the_docs_name_every_metric_and_no_other(scrape):
    documented = re.findall(r"\btriga_\w+", (harness.ROOT / "docs/monitoring.md").read_text())
    assert set(documented) == set(scrape().families)
