"""Other tools' log files for tests, and a way to import them through the API."""

import io
import json
from pathlib import Path

from django.core.files.uploadedfile import SimpleUploadedFile
from tensorboardX.proto.event_pb2 import Event, SessionLog

from triga.interop import tensorboard
from triga.webapp.metrics import storage

LOGS = Path(__file__).parent / "logs"
RETURN = "rollout/ep_rew_mean"


def case(name):
    return [(file.name, file.read_bytes()) for file in sorted((LOGS / name).iterdir())]


def monitor(returns, began=1000, env="CartPole-v1", length=10, seconds=1.0):
    rows = "".join(f"{value},{length},{seconds * episode}\n" for episode, value in enumerate(returns, 1))
    return f"#{json.dumps({'t_start': began, 'env_id': env})}\nr,l,t\n{rows}".encode()


def progress(values_by_step, name=RETURN):
    rows = "".join(f"{value},{step}\n" for step, value in values_by_step.items())
    return f"{name},time/total_timesteps\n{rows}".encode()


def events(points, began=1000, purge_step=None):
    """Each point is a name, a step and a value, which may be None for an image. They are written 10 ms apart."""
    file = io.BytesIO()
    tensorboard.write(file, [])
    if purge_step is not None:
        tensorboard._write_record(file, Event(step=purge_step, session_log=SessionLog(status=SessionLog.START)))
    for number, (name, step, value) in enumerate(points):
        event = Event(wall_time=began + number / 100, step=step)
        event.summary.value.add(tag=name, **{"image": {"width": 1}} if value is None else {"simple_value": value})
        tensorboard._write_record(file, event)
    return file.getvalue()


def write(folder, files):
    for path, content in files:
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(content)


def form(files):
    return {"files": [SimpleUploadedFile(*file) for file in files], "paths": [path for path, _ in files]}


def send(browser, files, **query):
    return browser.post("/api/v1/imports", form(files), query_params={"name": "old", **query})


def imported(browser, files, **query):
    response = send(browser, files, **query)
    assert response.status_code == 201, response.text
    return response.json()


def curves_of(run):
    series = storage.read(run["id"])
    return {
        name: dict(zip(curve["step"].tolist(), curve["value"].tolist(), strict=True)) for name, curve in series.items()
    }


def files_of(answer):
    return [run["files"] for run in answer["report"]["runs"]]
