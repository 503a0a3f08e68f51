"""A worker that leaves while Redis restarts empty, as after `kill -9` of `triga up`."""

import socket

import pytest
from django.conf import settings
from django.utils import timezone

from tests import harness
from tests.webapp.conftest import STARTED
from triga.cli.server import up
from triga.core import protocol
from triga.core.protocol import Ended
from triga.webapp.common import broker
from triga.webapp.common.installation import Installation
from triga.workers.daemon.connection.event_publisher import EventPublisher
from triga.workers.daemon.connection.spool import Spool

LEFT = Ended(state="stopped", reason="The worker on lab1 left the pool.")


@pytest.fixture
def spool(attempt, tmp_path):
    spool = Spool(tmp_path / "spool.sqlite3")
    spool.append(attempt.pk, STARTED)
    yield spool
    spool.close()


@pytest.fixture
def publisher(host, spool):
    publisher = EventPublisher(settings.INSTALLATION.redis_url, host.record.key, spool, [])
    publisher.announce_closing()
    publisher.thread.start()
    yield publisher
    publisher.close()


def wait_until_sent(host, text):
    stream = protocol.event_stream(host.record.key)
    harness.wait_for(lambda: text in str(broker.client().xrange(stream)))


def lose_what_was_sent(host):
    broker.client().delete(protocol.event_stream(host.record.key))


def test_a_run_is_not_given_back_to_a_worker_whose_first_closing_heartbeat_was_lost(
    host, controller, attempt, spool, publisher
):
    wait_until_sent(host, '"kind":"started"')
    wait_until_sent(host, '"closing":true')
    lose_what_was_sent(host)
    spool.append(attempt.pk, LEFT)
    wait_until_sent(host, LEFT.reason)
    controller.run_pass()
    attempt.run.refresh_from_db()
    assert (attempt.run.state, attempt.run.attempts.count()) == ("queued", 1)


def test_an_ending_that_redis_lost_is_sent_again_before_the_worker_leaves(host, controller, attempt, spool, publisher):
    spool.append(attempt.pk, LEFT)
    wait_until_sent(host, LEFT.reason)
    lose_what_was_sent(host)
    publisher.close()
    controller.run_pass()
    attempt.run.refresh_from_db()
    assert (attempt.run.state, attempt.run.queue_entry.restarts, attempt.run.queue_entry.requeue_reason) == (
        "queued",
        0,
        LEFT.reason,
    )


def test_up_is_not_ready_while_only_the_leaving_worker_is_heard(host, tmp_path):
    installation, began = Installation(tmp_path), timezone.now()
    (installation.folder("worker") / "credentials.json").write_text(host.credentials.model_dump_json())
    host.send_heartbeat(closing=True)
    assert not up._has_worker_heartbeat(installation, began)
    host.send_heartbeat()
    assert up._has_worker_heartbeat(installation, began)


@pytest.mark.parametrize("web_port", [21_000, 65_535])
def test_redis_gets_the_same_port_at_every_start(web_port):
    usual = up._default_redis_port("127.0.0.1", web_port)
    assert up._default_redis_port("127.0.0.1", web_port) == usual
    with socket.create_server(("127.0.0.1", usual)):
        other = up._default_redis_port("127.0.0.1", web_port)
        assert up._default_redis_port("127.0.0.1", web_port) == other != usual
