"""The Python client, against the application in this process."""

import zipfile

import httpx
import numpy as np
import pytest
from django.test import Client as Browser

from tests.webapp.conftest import FakeHost, content_of
from tests.webapp.experiments.test_videos import answer, requested_from
from triga import BadInput, Client, Unreachable
from triga.core.protocol import RecordAnswer
from triga.webapp.accounts import services as accounts
from triga.webapp.experiments.models import Code, Experiment

SPEC = {"env": "CartPole-v1", "algorithm": "dqn", "steps": np.int64(1000)}


@pytest.fixture
def sent():
    return []


@pytest.fixture
def api_client(admin, monkeypatch, sent):
    def respond(transport, request):
        sent.append(request)
        route, content_type = request.url.raw_path.decode(), request.headers.get("content-type", "")
        headers = {"Authorization": request.headers["authorization"]}
        response = Browser().generic(request.method, route, request.read(), content_type, headers=headers)
        return httpx.Response(response.status_code, headers=dict(response.headers), content=content_of(response))

    monkeypatch.setattr(httpx.HTTPTransport, "handle_request", respond)
    return Client("http://testserver", accounts.create_token(admin))


def test_specs_and_studies_may_hold_numpys_values(api_client, host):
    spec = SPEC | {"seeds": np.arange(2), "hyperparameters": {"gamma": np.float32(0.98), "double_q": np.True_}}
    launched = api_client.launch(spec, priority=np.int64(1))
    stored = Experiment.objects.get(pk=launched["id"]).spec
    assert (stored.seeds, stored.hyperparameters["gamma"], stored.hyperparameters["double_q"]) == ([0, 1], 0.98, True)
    assert api_client.run(np.int64(launched["runs"][0]["id"]))["priority"] == 1
    assert api_client.plan(spec)["placements"]
    study = {"spec": SPEC, "search": {"gamma": np.linspace(0.5, 0.9, 3)}, "trials": np.int32(3)}
    assert api_client.launch_study("sweep", study)["id"]
    with pytest.raises(BadInput, match=r"hyperparameters\.gamma: Must be a finite number"):
        api_client.launch(SPEC | {"hyperparameters": {"gamma": np.nan}})


def test_a_logged_run_takes_numpys_values(api_client, monkeypatch):
    monkeypatch.setattr("triga.logged_run._SEND_INTERVAL_SECONDS", 60)  # Only this thread has the test's database.
    with api_client.start_run("mine", seed=np.int64(3), hyperparameters={"net_arch": np.array([8, 8])}) as run:
        run.log(np.int64(5), {"a": np.float32(0.5), "b": np.array([2]), "c": np.True_}, updates=np.int32(1))
        with pytest.raises(ValueError, match="b must be one number"):
            run.log(6, {"b": np.zeros(2)})
    assert api_client.metrics(run.id).to_dict("index") == {5: {"a": 0.5, "b": 2, "c": 1}}


def refuse(*arguments, **keywords):
    raise BadInput.at("env", "It would be probed by a worker.")


def test_a_folder_is_sent_as_code(api_client, sent, controller, tmp_path, monkeypatch):
    FakeHost("lab", controller, code_projects=["default"])
    monkeypatch.setattr("triga.webapp.experiments.services.launch", refuse)
    (tmp_path / "code").mkdir()
    for name in ("maze.py", ".secret"):
        (tmp_path / "code" / name).write_text("")
    (tmp_path / "spec.yaml").write_text("{env: Maze-v0, algorithm: dqn, steps: 100}")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(BadInput, match="It would be probed"):
        api_client.launch("spec.yaml", code="code", env_modules=["code/maze.py"])
    code = Code.objects.get()
    assert zipfile.ZipFile(code.file).namelist() == ["maze.py"]
    assert dict(sent[-1].url.params) == {"code": str(code.pk), "env_module": "maze.py"}
    with pytest.raises(BadInput, match="There is no folder absent"):
        api_client.send_code("absent")


def test_each_file_of_a_run_is_downloaded(api_client, host, launch, tmp_path):
    run = launch()
    host.finish(run, 1.0, weights=b"weights")
    api_client.call("GET", f"runs/{run.pk}/videos", params={"record": True})
    answer(host, *requested_from(host), RecordAnswer(score=9, length=9, frames=10))
    paths = [api_client.download(run.pk, file["name"], f"{tmp_path}/new/") for file in api_client.files(run.pk)]
    assert {path.name: path.read_bytes() for path in paths} == {
        "checkpoint-0000000001000.safetensors": b"weights",
        "policy.safetensors": b"weights",
        "policy.webm": b"film",
    }
    with pytest.raises(BadInput, match="exists already"):
        api_client.download(run.pk, to=tmp_path / "new")
    assert api_client.download(run.pk, "policy.webm", paths[0], overwrite=True).read_bytes() == b"film"
    with pytest.raises(BadInput, match=r"no file '\.\./log'\. It has .*policy\.safetensors"):
        api_client.download(run.pk, "../log", tmp_path)


def test_a_download_that_breaks_off_leaves_no_file(monkeypatch, tmp_path):
    def blocks():
        yield b"half"
        raise httpx.ReadError("reset")

    monkeypatch.setattr(httpx.HTTPTransport, "handle_request", lambda *_: httpx.Response(200, content=blocks()))
    monkeypatch.setattr(Client, "files", lambda *_: [{"name": "policy.safetensors", "route": "file"}])
    with pytest.raises(Unreachable):
        Client("http://testserver", "token").download(1, to=tmp_path)
    assert not list(tmp_path.iterdir())
