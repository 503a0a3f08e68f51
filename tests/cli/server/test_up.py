import signal
import socket
import stat

import httpx
import psutil
import pytest
import redis

from tests import harness
from triga.webapp.common.installation import Installation


def test_a_busy_port_gets_one_sentence(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        port = busy.getsockname()[1]
        result = harness.triga("up", "--port", port, "--data-dir", tmp_path)
    assert result.returncode == 2
    assert result.stderr == f"Port {port} is in use; stop the program that has it, or choose another with --port.\n"


def test_a_missing_redis_gets_one_sentence(tmp_path):
    nowhere = {"PATH": str(tmp_path), "TRIGA_CACHE_DIR": str(tmp_path), "TRIGA_CONDA_CHANNEL": tmp_path.as_uri()}
    result = harness.triga("up", "--port", harness.free_port(), "--data-dir", tmp_path, **nowhere)
    assert result.returncode == 2
    assert result.stderr.splitlines()[-1].startswith("There is no Redis 7 or newer on PATH")


@pytest.mark.long
def test_a_module_that_does_not_import_stops_the_start(cpu, tmp_path):
    (tmp_path / "broken.py").write_text("x = 1\n1 / 0\n")
    result = harness.triga(
        "up", "--port", harness.free_port(), "--data-dir", "data", "--env-module", "broken.py", cwd=tmp_path
    )
    assert result.returncode == 2
    assert "ZeroDivisionError" in result.stderr
    assert 'broken.py", line 2' in result.stderr


def test_it_is_safe_by_default_and_ctrl_c_saves_its_runs_for_the_next_start_and_leaves_no_process(cpu, tmp_path):
    with harness.Pool(tmp_path) as pool:
        processes = pool.descendants()
        listening = [
            link.laddr for process in processes for link in process.net_connections() if link.status == "LISTEN"
        ]
        assert [address.ip for address in listening] == ["127.0.0.1"] * 2
        (redis_port,) = {address.port for address in listening} - {pool.port}
        with pytest.raises(redis.AuthenticationError):
            redis.Redis(port=redis_port).ping()
        assert {stat.S_IMODE(path.stat().st_mode) for path in pool.data_dir.iterdir() if path.is_dir()} == {0o700}
        for path in [*(pool.data_dir / "secrets").glob("[a-z]*"), pool.data_dir / "worker/credentials.json"]:
            assert stat.S_IMODE(path.stat().st_mode) == 0o600
            assert not any(path.read_text() in " ".join(process.cmdline()) for process in processes)
        assert (
            "already running" in harness.triga("up", "--port", harness.free_port(), "--data-dir", pool.data_dir).stderr
        )

        run = pool.launch(steps=10**9, placement="fused")
        pool.wait_until(run, lambda found: found["steps"] > 0)
        processes = pool.descendants()
        assert pool.stop() == 0
        assert list(filter(harness.alive, processes)) == []
        assert "Traceback" not in pool.output()

    with harness.Pool(tmp_path) as pool:
        assert pool.wait_until(run, lambda found: found["status"] == "running")["restarts"] == 0
        assert "left the pool" in pool.get(f"runs/{run}/transitions")[2]["reason"]
        assert any(line["text"].startswith("Resuming from step") for line in pool.get(f"runs/{run}/log")["items"])
        assert pool.get("devices")["count"] == 1

        processes, services = pool.descendants(), [pool.service(name) for name in ("redis", "web", "controller")]
        pool.stop(signal.SIGKILL)
        harness.wait_for(lambda: not any(map(harness.alive, services)))

    with harness.Pool(tmp_path, port=pool.port) as pool:  # while the last worker still holds the run's checkpoint
        harness.wait_for(lambda: not any(map(harness.alive, processes)))
        harness.wait_for(lambda: len(pool.get(f"runs/{run}/attempts")) == 3)
        restarts = pool.wait_until(run, lambda found: found["status"] == "running")["restarts"]
        # The old worker waits 40 s to hand over its checkpoint. On a machine that starts more slowly, the run restarts.
        assert restarts == 0 or (restarts == 1 and pool.seconds_to_start > 30)


@pytest.mark.long
def test_no_process_outlives_a_kill_for_long(cpu, tmp_path):
    with harness.Pool(tmp_path) as pool:
        pool.wait_until(pool.launch(steps=10**9), lambda found: found["steps"] > 0)
        processes = pool.descendants()
        pool.stop(signal.SIGKILL)
        harness.wait_for(lambda: not any(map(harness.alive, processes)))


@pytest.mark.long
def test_a_token_made_before_the_first_start_works(cpu, tmp_path):
    token = harness.triga("token", "create", "--data-dir", tmp_path / "data").stdout.splitlines()[-1]
    with harness.Pool(tmp_path) as pool:
        assert httpx.get(f"{pool.url}/api/v1/runs", headers={"Authorization": f"Bearer {token}"}).status_code == 200
        assert "/welcome/" in pool.link


@pytest.mark.long
def test_a_worker_with_no_module_ends_a_run_on_several_cores_and_a_benchmark(cpu, tmp_path):
    """The runners of those two are not reused, and do not exit by themselves."""
    with harness.Pool(tmp_path) as pool:
        run = pool.launch(resources={"cores": min(2, cpu.cores)})
        assert pool.wait_until_ended(run)["status"] == "finished"
        pool.post("devices/1/benchmark")
        timings = harness.wait_for(lambda: pool.get("devices/1")["benchmark"], 200)["timings"]
        backends = sorted(timing["backend"] for timing in timings if timing["seconds"] > 0)
        assert backends == ["opencl", "opencl", "torch", "torch"]


def test_a_network_file_system_is_told_from_a_local_one_mounted_inside_it(tmp_path, monkeypatch):
    mount = psutil.disk_partitions(all=True)[0]
    mounts = [("/", "ext4"), (str(tmp_path), "nfs4"), (str(tmp_path / "scratch"), "xfs")]
    monkeypatch.setattr(
        psutil, "disk_partitions", lambda **_: [mount._replace(mountpoint=path, fstype=kind) for path, kind in mounts]
    )
    assert Installation(tmp_path / "scratchy").is_on_network_file_system()
    assert not Installation(tmp_path / "scratch/data").is_on_network_file_system()
