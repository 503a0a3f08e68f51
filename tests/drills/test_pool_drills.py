"""Faults under load, with real processes. Lab.check has what must hold after each."""

import contextlib
import json
import resource
import sys
import sysconfig
import time
from datetime import UTC, datetime
from pathlib import Path

import psutil
import pytest
import redis

from tests import harness
from triga.core import protocol
from triga.core.celery_app import create_celery_app

SHORT, LONG = 8000, 30_000  # steps of over 2 ms
LARGEST_FILE = 4096  # bytes, on a full disk
PAST_A_LEASE = protocol.LEASE_SECONDS + 5
pytestmark = [pytest.mark.long, pytest.mark.timeout(600)]


@pytest.mark.processes
def test_a_killed_runner(lab):
    lab.load(SHORT)
    lab.runner_of(victim := lab.far_runs[0]).kill()
    lab.check(restarted=[victim])
    assert "killed by SIGKILL" in lab.pool.get(f"runs/{victim}/transitions")[2]["reason"]
    assert lab.pool.get(f"runs/{victim}")["device"] == f"{lab.near_host}/cpu"


@pytest.mark.parametrize("seconds", [pytest.param(0, marks=pytest.mark.processes), PAST_A_LEASE])
def test_redis_restarts_empty(lab, seconds):
    lab.load(LONG if seconds else SHORT)
    lab.kill("redis", seconds)
    lab.check()


@pytest.mark.parametrize("service", ["controller", "web"])
def test_a_killed_service_that_stays_down_for_longer_than_a_lease(lab, service):
    lab.load(LONG)
    killed = time.time()
    lab.kill(service, PAST_A_LEASE)
    lab.check()
    for run in lab.runs:  # they trained meanwhile
        assert any(
            killed + 15 < moment < killed + 20 for moment in lab.pool.get(f"runs/{run}/metrics")["time/fps"]["times"]
        )


def test_runs_that_end_while_the_web_server_is_down(lab):
    lab.load(SHORT)
    lab.kill("web", 2 * PAST_A_LEASE)
    lab.check()


@pytest.mark.processes
def test_a_killed_worker_that_is_restarted(lab):
    lab.load(SHORT)
    lab.kill("worker")
    lab.check(restarted=set(lab.runs) - set(lab.far_runs))


def test_a_worker_that_dies_without_a_word(lab):
    lab.load(SHORT)
    lab.far.process.kill()
    killed = datetime.now(UTC)
    lab.check(restarted=lab.far_runs)
    for run in lab.far_runs:
        left = lab.pool.get(f"runs/{run}/transitions")[2]
        assert "has not been heard from" in left["reason"]
        assert (datetime.fromisoformat(left["time"]) - killed).total_seconds() < 30


@pytest.mark.parametrize("seconds", [8, 2 * PAST_A_LEASE])
def test_a_network_partition(lab, seconds):
    """After a long one, the old attempts are still training when their worker returns."""
    lab.load(LONG)
    lab.proxy.is_open.clear()
    time.sleep(seconds)
    lab.proxy.is_open.set()
    lab.check(restarted=lab.far_runs if seconds > protocol.LEASE_SECONDS else ())
    assert lab.pool.hosts()[lab.far.host]["online"]


@contextlib.contextmanager
def full_disk(processes):
    """No file of theirs can grow past 4 kB, and nor can one of a process that they start."""

    def limit(size):
        for process in processes:
            for each in (process, *process.children(recursive=True)):
                with contextlib.suppress(psutil.NoSuchProcess):
                    each.rlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    limit(LARGEST_FILE)
    try:
        yield
    finally:
        limit(resource.RLIM_INFINITY)
        # Python 3.11 keeps bytecode that the limit cut short, and every later import of that module fails.
        for folder in {harness.ROOT, Path(sys.prefix), Path(sysconfig.get_path("stdlib"))}:
            for cached in folder.rglob("*.pyc"):
                if cached.stat().st_size == LARGEST_FILE:
                    cached.unlink()


def test_a_workers_disk_is_full(lab):
    lab.load(SHORT)
    with full_disk([psutil.Process(lab.far.process.pid)]):
        lab.check(restarted=lab.far_runs)
    for run in lab.far_runs:
        assert "disk is full" in lab.pool.get(f"runs/{run}/transitions")[2]["reason"]


def test_the_servers_disk_is_full(lab):
    lab.load(LONG)
    with full_disk([lab.pool.service("web"), lab.pool.service("controller")]):
        time.sleep(3)
        stuck_at = lab.pool.get(f"runs/{lab.runs[0]}")["steps"]
        time.sleep(PAST_A_LEASE)
        assert lab.pool.get(f"runs/{lab.runs[0]}")["steps"] == stuck_at
    lab.check()
    listed = sum(len(lab.pool.get(f"runs/{run['id']}/artifacts")) for run in lab.pool.get("runs", limit=1000)["items"])
    assert len(list((lab.pool.data_dir / "artifacts").iterdir())) == listed


def test_a_corrupt_latest_checkpoint(lab):
    lab.load(SHORT)
    lab.pool.post(f"runs/{(run := lab.runs[0])}/pause")
    lab.pool.wait_until(run, lambda found: found["status"] == "paused")
    latest, before = lab.checkpoints(run)
    (path,) = (lab.pool.data_dir / "artifacts").glob(f"*-run-{run}-checkpoint-{latest:013}.safetensors")
    content = bytearray(path.read_bytes())
    content[-100] ^= 1
    path.write_bytes(content)
    lab.pool.post(f"runs/{run}/resume")
    lab.check(restarted=[run])
    assert f"does not match its checksum. Trying the one before.\nResuming from step {before:,}." in lab.log_of(run)


def test_duplicate_deliveries(lab):
    """Each start goes to both hosts, while its attempt runs and again after it has ended."""

    def deliver_again():
        for path in lab.folder.rglob("credentials.json"):
            queue = protocol.command_queue(json.loads(path.read_text())["host"])
            for run in 2 * lab.runs:
                app.send_task(protocol.START, [lab.pool.get(f"runs/{run}/attempts")[0]["id"]], queue=queue)
            harness.wait_for(lambda key=queue: not client.llen(key))

    lab.load(SHORT)
    with create_celery_app(lab.redis_url) as app, redis.Redis.from_url(lab.redis_url) as client:
        deliver_again()
        lab.check()
        deliver_again()
    time.sleep(2)
    lab.check()
    assert [lab.log_of(run).count("has claimed the run") for run in lab.runs] == [1] * len(lab.runs)


def test_a_skewed_clock(lab, tmp_path):
    """One worker's clock is three hours fast, and is then set back by six."""
    (skew := tmp_path / "skew").write_text("+10800")
    (tmp_path / "sitecustomize.py").write_text(
        "import pathlib, time\ntrue = time.time\n"
        f"time.time = lambda: true() + float(pathlib.Path({str(skew)!r}).read_text())\n"
    )
    lab.far.stop()
    lab.join(PYTHONPATH=str(tmp_path))
    lab.load(LONG // 2)
    (tmp_path / "next").write_text("-10800")
    (tmp_path / "next").replace(skew)
    lab.check()
    times = lab.pool.get(f"runs/{lab.far_runs[0]}/metrics")["time/fps"]["times"]
    assert times[0] - times[-1] > 21_000
    lab.far.stop()
