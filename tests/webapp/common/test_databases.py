"""Tests what the server relies on in both SQLite and PostgreSQL. `make test` runs this folder on both."""

import contextlib
import json
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from django.core.files.storage import default_storage
from django.db import OperationalError, connection, transaction
from django.db.models import F

from triga.core import checkpoints
from triga.core.errors import BadInput
from triga.webapp.backups import databases
from triga.webapp.common import broker, stored_files
from triga.webapp.common.conflicts import Conflict
from triga.webapp.common.postgresql import base
from triga.webapp.controller.loop import LEADER_LOCK, Controller
from triga.webapp.experiments import search
from triga.webapp.experiments.launching import probes
from triga.webapp.experiments.models import Execution, Experiment, QueueEntry, Run, RunSummary


def in_threads(*jobs):
    def closing(job):
        try:
            return job()
        finally:
            connection.close()

    with ThreadPoolExecutor(len(jobs)) as threads:
        return list(threads.map(closing, jobs))


def test_what_a_transaction_has_read_stays_true_until_it_commits(launch):
    run = Run.objects.filter(pk=launch().pk)

    def read_and_write():
        for _ in range(30):
            with transaction.atomic():
                run.update(step=run.get().step + 1)

    def write_alone():
        for _ in range(30):
            run.update(step=F("step") + 1)

    in_threads(read_and_write, read_and_write, write_alone, write_alone)
    assert run.get().step == 120


@pytest.mark.parametrize("is_frozen", [False, True])
def test_a_writer_that_times_out_ends_the_lock_holder_only_if_it_has_frozen(launch, monkeypatch, is_frozen):
    if connection.vendor == "sqlite":
        pytest.skip("Only the PostgreSQL back end does this.")
    run = launch()
    monkeypatch.setattr(base, "_BEGIN", base._BEGIN.replace("'20s'", "'100ms'"))
    monkeypatch.setattr(base, "_END_FROZEN_WRITER", base._END_FROZEN_WRITER.replace("15s", "0s" if is_frozen else "1h"))
    with contextlib.closing(psycopg.connect(**connection.get_connection_params(), autocommit=True)) as holder:
        holder.execute(base._BEGIN)
        holder.pgconn.enter_pipeline_mode()  # A connection is in this state in the middle of executemany.
        holder.pgconn.send_query_params(b"SELECT 1", None)
        holder.pgconn.send_flush_request()
        holder.pgconn.flush()
        with pytest.raises(OperationalError, match="lock timeout"):
            run.save()
        assert Run.objects.count() == 1
        if is_frozen:
            monkeypatch.undo()
            run.save()
        else:
            with pytest.raises(OperationalError):
                run.save()


def test_extreme_values_are_read_back_as_they_were_written(launch):
    document = {"zebra": 1e16, "a": [1.0, 2**70, "\0", None], "middle": {"b": 1, "a": 2}}
    launch()
    Run.objects.update(eval_mean=float("nan"))
    Execution.objects.update(placement=document, backend="x" * 1000)
    QueueEntry.objects.update(restarts=2**40)
    RunSummary.objects.update(last_return=float("inf"))
    run = Run.objects.get()
    assert json.dumps(run.execution.placement) == json.dumps(document)
    assert (run.queue_entry.restarts, len(run.execution.backend)) == (2**40, 1000)
    assert (run.eval_mean, run.summary.last_return) == (None, float("inf"))


def test_a_nul_is_no_error_in_a_text_or_a_spec(attempt):
    Experiment.objects.update(notes="a\0b")
    expected = "a\0b" if connection.vendor == "sqlite" else "a\ufffdb"
    assert Experiment.objects.get(notes="a\0b").notes == expected
    Experiment.objects.update(document=attempt.run.experiment.document | {"env_kwargs": {"text": "\0"}})
    assert search.find(Run.objects.all(), "cartpole gamma>0.9", "-gamma").count() == 1


def test_one_controller_leads_and_another_takes_over(controller):
    another = Controller()
    assert [candidate._is_leader() for candidate in (controller, another, controller)] == [True, False, True]
    assert 0 < broker.client().pttl(LEADER_LOCK) <= 5000
    broker.client().delete(LEADER_LOCK)  # This stands for the lock's expiry.
    assert [candidate._is_leader() for candidate in (another, controller)] == [True, False]


def test_no_file_is_deleted_while_a_backup_lists_it(host, attempt):
    host.upload(attempt, checkpoints.POLICY, 1)
    name = attempt.run.artifacts.get().file.name
    with stored_files.deletions_postponed():
        host.upload(attempt, checkpoints.POLICY, 2)
        assert default_storage.exists(name)
    assert not default_storage.exists(name)
    assert default_storage.exists(attempt.run.artifacts.get().file.name)


def test_a_backup_reads_one_snapshot_and_blocks_no_writer(launch):
    run = Run.objects.filter(pk=launch().pk)
    with databases._consistent_snapshot(databases.LIVE):
        assert run.get().step == 0
        assert in_threads(lambda: run.update(step=7)) == [1]
        assert run.get().step == 0
    assert run.get().step == 7


def test_a_launch_holds_no_connection_to_postgresql_while_it_waits_for_a_worker(host, launch, monkeypatch):
    def wait(seconds):
        holds_connection.append(connection.connection is not None)
        host.record.probes.filter(answer__isnull=True).delete()  # This makes the launch give up.

    holds_connection = []
    monkeypatch.setattr(probes.time, "sleep", wait)
    with contextlib.suppress(BadInput, Conflict):
        launch(env_kwargs={"max_episode_steps": 5})
    assert holds_connection == [connection.vendor == "sqlite"]


def test_a_file_that_cannot_be_deleted_does_not_fail_the_upload_that_replaces_it(host, attempt, monkeypatch, tmp_path):
    host.upload(attempt, checkpoints.POLICY, 1)
    monkeypatch.setattr(stored_files, "_lock_path", lambda: tmp_path)  # A folder cannot be opened as a file.
    assert host.upload(attempt, checkpoints.POLICY, 2) == 204
    assert default_storage.exists(attempt.run.artifacts.get().file.name)
