"""Tests docker-compose.yml with no Docker engine. It is validated, and each service's command runs as a process."""

import contextlib
import json
import secrets
import subprocess

import pytest

from tests import harness
from tests.harness import ROOT
from triga.core import conda
from triga.workers.backends.fpga import emulator

SECRETS = {"TRIGA_DATABASE_PASSWORD": "p@ss/word", "TRIGA_LOCAL_JOIN_TOKEN": secrets.token_hex(32)}


def resolve_compose_file(**variables):
    (compose,) = conda.install("docker-compose", ["docker-compose"], "docker-compose").glob("bin/docker-compose")
    command = [compose, "-f", ROOT / "docker-compose.yml", "--env-file", "/dev/null", "--profile", "*", "config"]
    return subprocess.run([*command, "--format", "json"], capture_output=True, text=True, env=variables)


@pytest.fixture(scope="module")
def services():
    result = resolve_compose_file(**SECRETS)
    assert (result.returncode, result.stderr) == (0, "")
    return json.loads(result.stdout)["services"]


@pytest.mark.parametrize("missing", SECRETS)
def test_there_is_no_default_secret(missing):
    result = resolve_compose_file(**{name: value for name, value in SECRETS.items() if name != missing})
    assert result.returncode != 0
    assert missing in result.stderr


def test_workers_are_kept_from_the_servers_data_and_nothing_is_published_beyond_this_machine(services):
    profiles = {name: service.get("profiles") for name, service in services.items()}
    always = dict.fromkeys(("postgres", "redis", "web", "controller", "worker"))
    assert profiles == always | {"gpu-worker": ["gpu"], "fpga-worker": ["fpga"]}
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", ())} == {"127.0.0.1"}
    for name in ("worker", "gpu-worker", "fpga-worker"):
        assert SECRETS["TRIGA_DATABASE_PASSWORD"] not in json.dumps(services[name])
        assert [volume["source"] for volume in services[name]["volumes"]] == [name]
        assert services[name]["networks"].keys().isdisjoint(services["postgres"]["networks"])


@pytest.mark.long
def test_the_commands_make_a_pool_and_the_health_checks_follow_it(services, cpu, postgresql, tmp_path):
    port, database = harness.free_port(), postgresql.new_database()
    overrides = {"TRIGA_PORT": str(port), "TRIGA_REDIS_PORT": str(harness.free_port())}
    overrides |= dict.fromkeys(("TRIGA_LISTEN", "TRIGA_REDIS_HOST", "TRIGA_WEB_HOST"), "127.0.0.1")
    overrides |= {"DATABASE_URL": database.replace(f":{postgresql.password}", ""), "PGPASSWORD": postgresql.password}

    def variables(name):
        declared = {key: overrides.get(key, value) for key, value in services[name]["environment"].items() if value}
        data_dir = {"TRIGA_DATA_DIR": str(tmp_path / services[name]["volumes"][0]["source"])}
        return declared | data_dir | {key: overrides[key] for key in ("TRIGA_PORT", "TRIGA_REDIS_PORT")}

    def is_healthy(name):
        assert services[name]["healthcheck"]["test"][:2] == ["CMD", "triga"]
        return harness.triga(*services[name]["healthcheck"]["test"][2:], **variables(name)).returncode == 0

    _, program, *arguments = services["postgres"]["healthcheck"]["test"]
    health_check = subprocess.run([postgresql.programs / program, *arguments], env={"PGPORT": str(postgresql.port)})
    assert health_check.returncode == 0
    assert services["gpu-worker"]["command"] == services["worker"]["command"]
    names = ["redis", "web", "controller", "worker"]
    if not emulator.unavailable_reason():
        names.append("fpga-worker")
    with contextlib.ExitStack() as stack:
        started = {}
        for name in names:
            program, *arguments = services[name]["command"]
            assert (program, is_healthy(name)) == ("triga", False)
            log = tmp_path / f"{name}.log"
            started[name] = stack.enter_context(harness.Background(log, *arguments, **variables(name)))
            started[name].wait_for_output({"web": "/welcome/", "redis": "", "controller": ""}.get(name, "in the pool"))
            harness.wait_for(lambda name=name: is_healthy(name), what=started[name].output)
        token = harness.triga("token", "create", **variables("web")).stdout
        submit = ["submit", ROOT / "examples/cartpole.yaml", "--set", "steps=200", "--wait", "--json"]
        result = harness.triga(*submit, TRIGA_URL=f"http://127.0.0.1:{port}", TRIGA_TOKEN=token)
        assert harness.last_json(result)["runs"][0]["status"] == "finished"
        assert not list(tmp_path.glob("*/database/*.sqlite3"))
