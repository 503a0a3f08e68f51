"""Tests a server as docs/deploying.md sets it up, with its systemd units' commands, PostgreSQL, S3 and nginx."""

import configparser
import contextlib
import shlex
import shutil
import signal
import ssl
import string
import subprocess
import sys
import tarfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
import redis

from tests import harness, servers
from triga.core import addresses
from triga.webapp.common import certificates

DEPLOY = harness.ROOT / "deploy"


def start_unit(name, folder, **variables):
    """Starts a unit's command with its example variables, which those given override."""
    unit = configparser.ConfigParser(interpolation=None)
    unit.read(DEPLOY / name)
    example = (DEPLOY / Path(unit["Service"]["EnvironmentFile"]).name).read_text()
    variables = dict(assignment.split("=", 1) for assignment in shlex.split(example, comments=True)) | variables
    _, *arguments = shlex.split(string.Template(unit["Service"]["ExecStart"]).substitute(variables))
    folder.mkdir()
    return harness.Background(folder / "log", *arguments, XDG_DATA_HOME=str(folder), **variables)


@pytest.fixture(scope="module")
def deployment(cpu, postgresql, tmp_path_factory):
    folder = tmp_path_factory.mktemp("deployment")
    port, inner_port, redis_port = harness.free_ports(3)
    url = f"https://localhost:{port}"
    with contextlib.ExitStack() as stack:
        authority = stack.enter_context(servers.nginx(tmp_path_factory.mktemp("nginx"), port, inner_port))
        bucket, variables = stack.enter_context(servers.s3(tmp_path_factory.mktemp("s3")))
        variables |= {
            "TRIGA_DATA_DIR": str(folder / "data"),
            "TRIGA_PUBLIC_URL": url,
            "TRIGA_PORT": str(inner_port),
            "TRIGA_REDIS_PORT": str(redis_port),
            "TRIGA_REDIS_LISTEN": "127.0.0.1",
            "TRIGA_WEB_PROCESSES": "2",
            "TRIGA_ARTIFACTS_URL": "s3://bucket/triga",
            "DATABASE_URL": postgresql.new_database(),
        }
        server = stack.enter_context(
            start_unit("triga.service", folder / "server", TRIGA_FLAGS="--cores 1", **variables)
        )
        link = server.wait_for_output(r"https://\S+/welcome/\S+")[0]
        headers = {"Authorization": f"Bearer {harness.triga('token', 'create', **variables).stdout.strip()}"}
        ssl_context = ssl.create_default_context(cafile=authority)
        api = stack.enter_context(
            httpx.Client(base_url=f"{url}/api/v1/", headers=headers, verify=ssl_context, timeout=90)
        )
        yield SimpleNamespace(
            folder=folder,
            url=url,
            inner_port=inner_port,
            redis_port=redis_port,
            authority=authority,
            bucket=bucket,
            variables=variables,
            link=link,
            api=api,
        )
        assert server.stop(signal.SIGTERM) == 0
        assert "Traceback" not in server.output()


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="there is no systemd here")
@pytest.mark.parametrize("name", ["triga.service", "triga-worker.service"])
def test_systemd_accepts_the_unit(name, tmp_path):
    (tmp_path / name).write_text((DEPLOY / name).read_text().replace("/opt/triga", sys.prefix))
    result = subprocess.run(["systemd-analyze", "verify", tmp_path / name], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert name not in result.stderr


def test_djangos_checks_for_deployment_find_nothing(deployment):
    command = [sys.executable, harness.ROOT / "manage.py"]
    result = harness.triga("check", "--deploy", "--fail-level=DEBUG", command=command, **deployment.variables)
    assert result.stdout == "System check identified no issues (0 silenced).\n", result.stderr


def test_a_worker_joins_over_tls_a_browser_follows_its_run_and_its_files_go_to_the_bucket(deployment, tmp_path):
    deployment.api.patch(f"devices/{deployment.api.get('devices').json()['items'][0]['id']}", json={"enabled": False})
    joining = {
        "TRIGA_URL": deployment.url,
        "TRIGA_JOIN_TOKEN": deployment.api.post("invitations").json()["token"],
        "TRIGA_FLAGS": "",
    }
    with (
        start_unit(
            "triga-worker.service", tmp_path / "far", SSL_CERT_FILE=str(deployment.authority), **joining
        ) as worker,
        harness.chromium() as browser,
    ):
        page = browser.new_page(ignore_https_errors=True)
        page.goto(deployment.link)
        for field in ("password1", "password2"):
            page.fill(f"[name={field}]", harness.PASSWORD)
        page.click("main button")
        page.wait_for_selector("text=Sign out")
        assert {cookie["secure"] for cookie in page.context.cookies()} == {True}
        page.goto(f"{deployment.url}/devices/")
        assert f"--join {deployment.url} " in page.text_content("#join-line")

        host = worker.wait_for_output(r"(\S+) is in the pool")[1]
        spec = {"env": "CartPole-v1", "algorithm": "dqn", "steps": 10**9, "placement": "fused"}
        run = deployment.api.post("experiments", json=spec).raise_for_status().json()["runs"][0]["id"]
        with page.expect_websocket() as opened:
            page.goto(f"{deployment.url}/runs/{run}/")
        assert opened.value.url.startswith("wss://")
        opened.value.wait_for_event(
            "framereceived", lambda frame: "time/fps" in frame and '"update"' in frame, timeout=120_000
        )

        def wait_for_status(status):
            harness.wait_for(lambda: deployment.api.get(f"runs/{run}").json()["status"] == status)

        deployment.api.post(f"runs/{run}/pause")
        wait_for_status("paused")
        paused = deployment.api.get(f"runs/{run}").json()
        assert paused["device"] == f"{host}/cpu"
        deployment.api.post(f"runs/{run}/resume")
        wait_for_status("running")
        deployment.api.post(f"runs/{run}/stop")
        wait_for_status("stopped")
        assert f"Resuming from step {paused['steps']:,}" in deployment.api.get(f"runs/{run}/log").text

    def keys_in_bucket():
        keys = [
            entry["Key"] for entry in deployment.bucket.list_objects_v2(Bucket="bucket", Prefix="triga/")["Contents"]
        ]
        keys.remove("triga/triga-owner.json")
        return sorted(keys)

    assert len(keys_in_bucket()) >= len(deployment.api.get(f"runs/{run}/artifacts").json()) >= 1
    assert not any((deployment.folder / "data/artifacts").iterdir())
    assert harness.triga("backup", tmp_path / "backup.tar", **deployment.variables).returncode == 0
    with tarfile.open(tmp_path / "backup.tar") as archive:
        stored = {key.replace("triga/", "artifacts/") for key in keys_in_bucket() if "video" not in key}
        assert stored < set(archive.getnames())
    deployment.api.delete(f"runs/{run}").raise_for_status()
    assert keys_in_bucket() == []


@pytest.mark.long
def test_more_launches_than_connections_can_wait_for_a_worker(deployment):
    def launch(number):
        spec = {"env": "CartPole-v1", "algorithm": "dqn", "steps": 1, "env_kwargs": {f"unknown{number}": 1}}
        return deployment.api.post("experiments", json=spec).json()["detail"]

    with ThreadPoolExecutor(50) as threads:
        assert all(f"unknown{number}" in detail for number, detail in enumerate(threads.map(launch, range(50))))


def test_redis_speaks_only_tls_and_no_other_certificate_is_trusted(deployment, tmp_path):
    def ping(certificate):
        password = (deployment.folder / "data/secrets/redis-password").read_text()
        return redis.Redis.from_url(
            addresses.redis_url("127.0.0.1", deployment.redis_port, "", password, certificate)
        ).ping()

    assert ping(deployment.folder / "data/secrets/redis-certificate")
    with pytest.raises(redis.ConnectionError):
        ping(None)
    (tmp_path / "another").write_text(certificates.self_signed(certificates.new_key().encode()))
    with pytest.raises(redis.ConnectionError, match="CERTIFICATE_VERIFY_FAILED"):
        ping(tmp_path / "another")


def test_pages_are_served_only_over_tls_and_under_the_servers_own_name(deployment):
    plain = httpx.get(f"http://127.0.0.1:{deployment.inner_port}/sign-in/")
    assert (plain.status_code, plain.headers["location"]) == (301, f"{deployment.url}/sign-in/")
    assert "max-age=31536000" in deployment.api.get(f"{deployment.url}/sign-in/").headers["strict-transport-security"]
    assert deployment.api.get(f"{deployment.url}/sign-in/", headers={"Host": "another.example"}).status_code == 400


def test_a_bucket_that_cannot_be_written_stops_the_start(deployment):
    result = harness.triga("serve", "web", **deployment.variables | {"AWS_SECRET_ACCESS_KEY": "wrong"})
    assert (result.returncode, result.stderr.split(": ")[:2]) == (2, ["TRIGA_ARTIFACTS_URL", "Cannot write there"])
