"""Faults and maintenance of a server on PostgreSQL, with a second controller."""

import contextlib
import shutil
import signal
import time

import psutil
import pytest
import redis

from tests import harness, servers
from tests.drills.drill_pool import SERVER, DrillPool
from tests.drills.test_pool_drills import LONG, PAST_A_LEASE
from triga.webapp.controller.loop import LEADER_LOCK

pytestmark = [pytest.mark.long, pytest.mark.timeout(600)]


@pytest.fixture(scope="module")
def database():
    with servers.PostgreSQL(durable=True) as server:
        yield server


@pytest.fixture(scope="module")
def _shared_drill(cpu, database, tmp_path_factory):
    with contextlib.ExitStack() as stack:
        yield DrillPool(tmp_path_factory.mktemp("drill"), stack, DATABASE_URL=database.new_database())


@pytest.mark.parametrize("seconds", [0, PAST_A_LEASE])
def test_the_database_crashes_and_comes_back(drill, database, seconds):
    drill.load(LONG)
    services = [drill.pool.service(name) for name in ("web", "controller")]
    database.stop()
    time.sleep(seconds)
    database.start()
    harness.wait_for(lambda: drill.pool.api.get(f"{drill.pool.url}/healthz").is_success)
    drill.check()
    assert all(map(harness.alive, services))


@pytest.mark.parametrize("fate", ["kill", "suspend"])
def test_the_leading_controller_dies_or_freezes_and_the_other_takes_over(drill, fate, tmp_path):
    def leader():
        return int((client.get(LEADER_LOCK) or b"0").split()[0])

    own = {
        "TRIGA_DATA_DIR": str(drill.pool.data_dir),
        "TRIGA_LISTEN": SERVER,
        "TRIGA_REDIS_PORT": str(drill.redis_port),
    }
    with (
        redis.Redis.from_url(drill.redis_url) as client,
        harness.Background(tmp_path / "log", "serve", "controller", **own, **drill.pool.variables) as second,
    ):
        drill.load(LONG)
        first = drill.pool.service("controller")
        assert leader() == first.pid
        drill.pool.process.send_signal(signal.SIGSTOP)  # or the one that it restarts might lead
        try:
            getattr(first, fate)()
            harness.wait_for(lambda: leader() == second.process.pid, 90)
        finally:
            drill.pool.process.send_signal(signal.SIGCONT)
        seen = drill.pool.get(f"runs/{drill.runs[0]}")["steps"]
        drill.pool.wait_until(drill.runs[0], lambda found: found["steps"] > seen or found["status"] == "finished")
        with contextlib.suppress(psutil.NoSuchProcess):
            first.resume()
        drill.check()


def test_an_upgrade_that_migrates(drill):
    drill.load(LONG)
    with drill.stopped():
        assert drill.pool.run("manage", "migrate", "pool", "0002").returncode == 0
    assert "Upgrading the database. It is backed up in" in drill.pool.output()
    near_runs = set(drill.runs) - set(drill.far_runs)
    drill.check(restarted=near_runs, saved=near_runs)


def test_a_backup_is_restored_while_a_worker_that_has_gone_further_lives_on(drill, database, tmp_path):
    drill.load(LONG)
    assert drill.pool.run("backup", tmp_path / "backup.tar").returncode == 0
    time.sleep(3)
    with drill.stopped():
        shutil.rmtree(drill.pool.data_dir)
        drill.pool.variables["DATABASE_URL"] = database.new_database()
        assert "resume from their checkpoints: 4." in drill.pool.run("restore", tmp_path / "backup.tar").stdout
    drill.check(restarted=drill.runs)
    assert drill.pool.hosts()[drill.far.host]["online"]
