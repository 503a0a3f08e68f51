"""Faults under load, with real processes. DrillPool.check has what must hold after each."""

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


def test_a_killed_runner(drill):
    drill.load(SHORT)
    victim = drill.far_runs[0]
    drill.runner_of(victim).kill()
    drill.check(restarted=[victim])
    assert "killed by SIGKILL" in drill.pool.get(f"runs/{victim}/transitions")[2]["reason"]
    assert drill.pool.get(f"runs/{victim}")["device"] == f"{drill.near_host}/cpu"


@pytest.mark.parametrize("seconds", [pytest.param(0, marks=pytest.mark.processes), PAST_A_LEASE])
def test_redis_restarts_empty(drill, seconds):
    drill.load(LONG if seconds else SHORT)
    drill.kill("redis", seconds)
    drill.check()


@pytest.mark.parametrize("service", ["controller", "web"])
def test_a_killed_service_that_stays_down_for_longer_than_a_lease(drill, service):
    drill.load(LONG)
    killed = time.time()
    drill.kill(service, PAST_A_LEASE)
    drill.check()
    for run in drill.runs:  # they trained meanwhile
        assert any(
            killed + 15 < moment < killed + 20 for moment in drill.pool.get(f"runs/{run}/metrics")["time/fps"]["times"]
        )


def test_runs_that_end_while_the_web_server_is_down(drill):
    drill.load(SHORT)
    drill.kill("web", 2 * PAST_A_LEASE)
    drill.check()


@pytest.mark.processes
def test_a_killed_worker_that_is_restarted(drill):
    drill.load(SHORT)
    drill.kill("worker")
    drill.check(restarted=set(drill.runs) - set(drill.far_runs))


def test_a_worker_that_dies_and_is_not_restarted(drill):
    drill.load(SHORT)
    drill.far.process.kill()
    killed = datetime.now(UTC)
    drill.check(restarted=drill.far_runs)
    for run in drill.far_runs:
        left = drill.pool.get(f"runs/{run}/transitions")[2]
        assert "has not been heard from" in left["reason"]
        assert (datetime.fromisoformat(left["time"]) - killed).total_seconds() < 30


@pytest.mark.parametrize("seconds", [8, 2 * PAST_A_LEASE])
def test_a_network_partition(drill, seconds):
    """After a long one, the old attempts are still training when their worker returns."""
    drill.load(LONG)
    drill.proxy.is_open.clear()
    time.sleep(seconds)
    drill.proxy.is_open.set()
    drill.check(restarted=drill.far_runs if seconds > protocol.LEASE_SECONDS else ())
    assert drill.pool.hosts()[drill.far.host]["online"]


@contextlib.contextmanager
def full_disk(processes):
    """No file that these processes or their children write can grow past 4 kB."""

    def limit(size):
        for process in processes:
            for member in (process, *process.children(recursive=True)):
                with contextlib.suppress(psutil.NoSuchProcess):
                    member.rlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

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


def test_a_workers_disk_is_full(drill):
    drill.load(SHORT)
    with full_disk([psutil.Process(drill.far.process.pid)]):
        drill.check(restarted=drill.far_runs)
    for run in drill.far_runs:
        assert "disk is full" in drill.pool.get(f"runs/{run}/transitions")[2]["reason"]


def test_the_servers_disk_is_full(drill):
    drill.load(LONG)
    with full_disk([drill.pool.service("web"), drill.pool.service("controller")]):
        time.sleep(3)
        stuck_at = drill.pool.get(f"runs/{drill.runs[0]}")["steps"]
        time.sleep(PAST_A_LEASE)
        assert drill.pool.get(f"runs/{drill.runs[0]}")["steps"] == stuck_at
    drill.check()
    listed = sum(
        len(drill.pool.get(f"runs/{run['id']}/artifacts")) for run in drill.pool.get("runs", limit=1000)["items"]
    )
    assert len(list((drill.pool.data_dir / "artifacts").iterdir())) == listed


def test_a_corrupt_latest_checkpoint(drill):
    drill.load(SHORT)
    run = drill.runs[0]
    drill.pool.post(f"runs/{run}/pause")
    drill.pool.wait_until(run, lambda found: found["status"] == "paused")
    latest, before = drill.checkpoints(run)
    (path,) = (drill.pool.data_dir / "artifacts").glob(f"*-run-{run}-checkpoint-{latest:013}.safetensors")
    content = bytearray(path.read_bytes())
    content[-100] ^= 1
    path.write_bytes(content)
    drill.pool.post(f"runs/{run}/resume")
    drill.check(restarted=[run])
    assert f"does not match its checksum. Trying the one before.\nResuming from step {before:,}." in drill.log_of(run)


def test_duplicate_deliveries(drill):
    """Each start goes to both hosts, while its attempt runs and again after it has ended."""

    def deliver_again():
        for path in drill.folder.rglob("credentials.json"):
            queue = protocol.command_queue(json.loads(path.read_text())["host"])
            for run in 2 * drill.runs:
                app.send_task(protocol.START, [drill.pool.get(f"runs/{run}/attempts")[0]["id"]], queue=queue)
            harness.wait_for(lambda key=queue: not client.llen(key))

    drill.load(SHORT)
    with create_celery_app(drill.redis_url) as app, redis.Redis.from_url(drill.redis_url) as client:
        deliver_again()
        drill.check()
        deliver_again()
    time.sleep(2)
    drill.check()
    assert [drill.log_of(run).count("has claimed the run") for run in drill.runs] == [1] * len(drill.runs)


def test_a_skewed_clock(drill, tmp_path):
    """One worker's clock is three hours fast, and is then set back by six."""
    skew = tmp_path / "skew"
    skew.write_text("+10800")
    (tmp_path / "sitecustomize.py").write_text(
        "import pathlib, time\ntrue = time.time\n"
        f"time.time = lambda: true() + float(pathlib.Path({str(skew)!r}).read_text())\n"
    )
    drill.far.stop()
    drill.join(PYTHONPATH=str(tmp_path))
    drill.load(LONG // 2)
    (tmp_path / "next").write_text("-10800")
    (tmp_path / "next").replace(skew)
    drill.check()
    times = drill.pool.get(f"runs/{drill.far_runs[0]}/metrics")["time/fps"]["times"]
    assert times[0] - times[-1] > 21_000
    drill.far.stop()
