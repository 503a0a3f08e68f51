"""Faults and upkeep of a server on PostgreSQL, with a second controller."""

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
def _lab(cpu, database, tmp_path_factory):
    with contextlib.ExitStack() as stack:
        yield DrillPool(tmp_path_factory.mktemp("lab"), stack, DATABASE_URL=database.new_database())


@pytest.mark.parametrize("seconds", [0, PAST_A_LEASE])
def test_the_database_crashes_and_comes_back(lab, database, seconds):
    lab.load(LONG)
    services = [lab.pool.service(name) for name in ("web", "controller")]
    database.stop()
    time.sleep(seconds)
    database.start()
    harness.wait_for(lambda: lab.pool.api.get(f"{lab.pool.url}/healthz").is_success)
    lab.check()
    assert all(map(harness.alive, services))


@pytest.mark.parametrize("fate", ["kill", "suspend"])
def test_the_leading_controller_dies_or_freezes_and_the_other_takes_over(lab, fate, tmp_path):
    def leader():
        return int((client.get(LEADER_LOCK) or b"0").split()[0])

    own = {"TRIGA_DATA_DIR": str(lab.pool.data_dir), "TRIGA_LISTEN": SERVER, "TRIGA_REDIS_PORT": str(lab.redis_port)}
    with (
        redis.Redis.from_url(lab.redis_url) as client,
        harness.Background(tmp_path / "log", "serve", "controller", **own, **lab.pool.variables) as second,
    ):
        lab.load(LONG)
        first = lab.pool.service("controller")
        assert leader() == first.pid
        lab.pool.process.send_signal(signal.SIGSTOP)  # or the one that it restarts might lead
        try:
            getattr(first, fate)()
            harness.wait_for(lambda: leader() == second.process.pid, 90)
        finally:
            lab.pool.process.send_signal(signal.SIGCONT)
        seen = lab.pool.get(f"runs/{lab.runs[0]}")["steps"]
        lab.pool.wait_until(lab.runs[0], lambda found: found["steps"] > seen or found["status"] == "finished")
        with contextlib.suppress(psutil.NoSuchProcess):
            first.resume()
        lab.check()


def test_an_upgrade_that_migrates(lab):
    lab.load(LONG)
    with lab.stopped():
        assert lab.pool.run("manage", "migrate", "pool", "0002").returncode == 0
    assert "Upgrading the database. It is backed up in" in lab.pool.output()
    near_runs = set(lab.runs) - set(lab.far_runs)
    lab.check(restarted=near_runs, saved=near_runs)


def test_a_backup_is_restored_while_a_worker_that_has_gone_further_lives_on(lab, database, tmp_path):
    lab.load(LONG)
    assert lab.pool.run("backup", tmp_path / "backup.tar").returncode == 0
    time.sleep(3)
    with lab.stopped():
        shutil.rmtree(lab.pool.data_dir)
        lab.pool.variables["DATABASE_URL"] = database.new_database()
        assert "go on from their checkpoints: 4." in lab.pool.run("restore", tmp_path / "backup.tar").stdout
    lab.check(restarted=lab.runs)
    assert lab.pool.hosts()[lab.far.host]["online"]
