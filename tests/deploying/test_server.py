"""A server as docs/deploying.md sets it up: its units' commands, PostgreSQL, S3, and nginx in front."""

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
    """Its command, with its example's variables under those given."""
    unit = configparser.ConfigParser(interpolation=None)
    unit.read(DEPLOY / name)
    example = (DEPLOY / Path(unit["Service"]["EnvironmentFile"]).name).read_text()
    variables = dict(each.split("=", 1) for each in shlex.split(example, comments=True)) | variables
    _, *arguments = shlex.split(string.Template(unit["Service"]["ExecStart"]).substitute(variables))
    folder.mkdir()
    return harness.Background(folder / "log", *arguments, XDG_DATA_HOME=str(folder), **variables)


@pytest.fixture(scope="module")
def lab(cpu, postgresql, tmp_path_factory):
    folder, (port, inner_port, redis_port) = tmp_path_factory.mktemp("lab"), harness.free_ports(3)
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
        trust = ssl.create_default_context(cafile=authority)
        api = stack.enter_context(httpx.Client(base_url=f"{url}/api/v1/", headers=headers, verify=trust, timeout=90))
        yield SimpleNamespace(**locals())
        assert server.stop(signal.SIGTERM) == 0
        assert "Traceback" not in server.output()


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="there is no systemd here")
@pytest.mark.parametrize("name", ["triga.service", "triga-worker.service"])
def test_systemd_accepts_the_unit(name, tmp_path):
    (tmp_path / name).write_text((DEPLOY / name).read_text().replace("/opt/triga", sys.prefix))
    result = subprocess.run(["systemd-analyze", "verify", tmp_path / name], capture_output=True, text=True)
    assert (result.returncode, name in result.stderr) == (0, False), result.stderr


def test_djangos_checks_for_deployment_find_nothing(lab):
    command = [sys.executable, harness.ROOT / "manage.py"]
    result = harness.triga("check", "--deploy", "--fail-level=DEBUG", command=command, **lab.variables)
    assert result.stdout == "System check identified no issues (0 silenced).\n", result.stderr


def test_a_worker_joins_over_tls_and_a_browser_watches_its_run_whose_files_go_to_the_bucket(lab, tmp_path):
    lab.api.patch(f"devices/{lab.api.get('devices').json()['items'][0]['id']}", json={"enabled": False})
    joining = {"TRIGA_URL": lab.url, "TRIGA_JOIN_TOKEN": lab.api.post("invitations").json()["token"], "TRIGA_FLAGS": ""}
    with (
        start_unit("triga-worker.service", tmp_path / "far", SSL_CERT_FILE=str(lab.authority), **joining) as worker,
        harness.chromium() as browser,
    ):
        page = browser.new_page(ignore_https_errors=True)
        page.goto(lab.link)
        for field in ("password1", "password2"):
            page.fill(f"[name={field}]", harness.PASSWORD)
        page.click("main button")
        page.wait_for_selector("text=Sign out")
        assert {cookie["secure"] for cookie in page.context.cookies()} == {True}
        page.goto(f"{lab.url}/devices/")
        assert f"--join {lab.url} " in page.text_content("#join-line")

        host = worker.wait_for_output(r"(\S+) is in the pool")[1]
        spec = {"env": "CartPole-v1", "algorithm": "dqn", "steps": 10**9, "placement": "fused"}
        run = lab.api.post("experiments", json=spec).raise_for_status().json()["runs"][0]["id"]
        with page.expect_websocket() as opened:
            page.goto(f"{lab.url}/runs/{run}/")
        assert opened.value.url.startswith("wss://")
        opened.value.wait_for_event(
            "framereceived", lambda frame: "time/fps" in frame and '"news"' in frame, timeout=120_000
        )

        def reach(status):
            return harness.wait_for(lambda: (it := lab.api.get(f"runs/{run}").json())["status"] == status and it)

        lab.api.post(f"runs/{run}/pause")
        paused = reach("paused")
        assert paused["device"] == f"{host}/cpu"
        lab.api.post(f"runs/{run}/resume")
        reach("running")
        lab.api.post(f"runs/{run}/stop")
        reach("stopped")
        assert f"Resuming from step {paused['steps']:,}" in lab.api.get(f"runs/{run}/log").text

    def in_bucket():
        keys = [it["Key"] for it in lab.bucket.list_objects_v2(Bucket="bucket", Prefix="triga/")["Contents"]]
        keys.remove("triga/triga-owner.json")
        return sorted(keys)

    assert len(in_bucket()) >= len(lab.api.get(f"runs/{run}/artifacts").json()) >= 1
    assert not any((lab.folder / "data/artifacts").iterdir())
    assert harness.triga("backup", tmp_path / "backup.tar", **lab.variables).returncode == 0
    with tarfile.open(tmp_path / "backup.tar") as archive:
        assert {key.replace("triga/", "artifacts/") for key in in_bucket() if "video" not in key} < set(
            archive.getnames()
        )
    lab.api.delete(f"runs/{run}").raise_for_status()
    assert in_bucket() == []


@pytest.mark.long
def test_more_launches_than_connections_can_wait_for_a_worker(lab):
    def launch(number):
        spec = {"env": "CartPole-v1", "algorithm": "dqn", "steps": 1, "env_kwargs": {f"unknown{number}": 1}}
        return lab.api.post("experiments", json=spec).json()["detail"]

    with ThreadPoolExecutor(50) as threads:
        assert all(f"unknown{number}" in said for number, said in enumerate(threads.map(launch, range(50))))


def test_redis_speaks_only_tls_and_no_other_certificate_is_trusted(lab, tmp_path):
    def ping(certificate):
        password = (lab.folder / "data/secrets/redis-password").read_text()
        return redis.Redis.from_url(addresses.redis_url("127.0.0.1", lab.redis_port, "", password, certificate)).ping()

    assert ping(lab.folder / "data/secrets/redis-certificate")
    with pytest.raises(redis.ConnectionError):
        ping(None)
    (tmp_path / "another").write_text(certificates.self_signed(certificates.new_key().encode()))
    with pytest.raises(redis.ConnectionError, match="CERTIFICATE_VERIFY_FAILED"):
        ping(tmp_path / "another")


def test_pages_are_only_for_tls_and_the_servers_own_name(lab):
    plain = httpx.get(f"http://127.0.0.1:{lab.inner_port}/sign-in/")
    assert (plain.status_code, plain.headers["location"]) == (301, f"{lab.url}/sign-in/")
    assert "max-age=31536000" in lab.api.get(f"{lab.url}/sign-in/").headers["strict-transport-security"]
    assert lab.api.get(f"{lab.url}/sign-in/", headers={"Host": "another.example"}).status_code == 400


def test_a_bucket_that_cannot_be_written_stops_the_start(lab):
    result = harness.triga("serve", "web", **lab.variables | {"AWS_SECRET_ACCESS_KEY": "wrong"})
    assert (result.returncode, result.stderr.split(": ")[:2]) == (2, ["TRIGA_ARTIFACTS_URL", "Cannot write there"])
