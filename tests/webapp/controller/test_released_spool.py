"""The events that a worker of release 0.1.0 left in its spool still arrive after an upgrade."""

import contextlib
import shutil

import pytest
from django.conf import settings

from tests import harness
from triga.webapp.controller import claims, dispatch
from triga.webapp.experiments.models import Attempt, LogLine
from triga.workers.daemon.connection.event_publisher import EventPublisher
from triga.workers.daemon.connection.spool import SPOOL_FILE, Spool

# Release 0.1.0's own Spool wrote this file. It has every kind of event that a worker sent.
RELEASED_SPOOL = harness.ROOT / "tests/releases/worker-0.1.0" / SPOOL_FILE
FINISHED_ATTEMPT, INTERRUPTED_ATTEMPT = 9001, 9002


@pytest.fixture
def deliver(host, controller, launch, tmp_path):
    def deliver(attempt_id):
        """Returns a run whose attempt has this id, after the spool has been sent to the controller."""
        run = launch()
        dispatch.dispatch()
        Attempt.objects.filter(run=run).update(id=attempt_id)
        assert claims.claim_attempt(host.record, attempt_id)
        with contextlib.closing(Spool(shutil.copy(RELEASED_SPOOL, tmp_path))) as spool:
            publisher = EventPublisher(settings.INSTALLATION.redis_url, host.record.key, spool, [])
            publisher.thread.start()
            publisher.close()
        controller.run_pass()
        run.refresh_from_db()
        return run

    return deliver


def test_a_finished_run_arrives_with_its_curves_log_and_result(deliver, browser):
    run = deliver(FINISHED_ATTEMPT)
    assert (run.state, run.step, run.updates, run.eval_mean) == ("finished", 1000, 250, 42)
    assert (run.execution.backend, run.execution.native_env) == ("opencl", True)
    assert run.attempts.get().core_seconds == 1.5
    curve = browser.get(f"/api/v1/runs/{run.pk}/metrics").json()["rollout/ep_rew_mean"]
    assert (curve["steps"], curve["values"]) == ([500, 1000], [20.5, 31])
    assert LogLine.objects.get(run=run, warning=True).text == "Étape lente."


def test_an_interrupted_split_run_arrives_with_its_statistics_and_is_queued_again(deliver):
    run = deliver(INTERRUPTED_ATTEMPT)
    assert (run.state, run.step) == ("queued", 500)
    assert run.queue_entry.requeue_reason.startswith("Its worker died, and has been restarted.")
    assert [role["name"] for role in run.execution.statistics["roles"]] == ["learner", "actor-1"]
