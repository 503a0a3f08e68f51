"""A database, a real Redis, and hosts that speak the protocol but train nothing."""

import json
import subprocess
import time
from base64 import b64decode

import pytest
import redis
from django.conf import settings

from tests import harness
from triga.cli import redis_server
from triga.webapp import broker
from triga.webapp.accounts import services as accounts
from triga.webapp.controller import dispatch
from triga.webapp.controller.loop import Controller
from triga.webapp.experiments import services
from triga.webapp.pool import membership, probes
from triga.workers import protocol
from triga.workers.algorithms import ALGORITHMS
from triga.workers.envs import check
from triga.workers.envs.adapter import Recipe
from triga.workers.protocol import (
    Catalogue,
    Device,
    Envelope,
    Environments,
    Heartbeat,
    Plugins,
    Points,
    ProbeAnswer,
    Report,
    Started,
)
from triga.workers.spec import Spec

STARTED = Started(backend="opencl", device="CPU", reason="Asked.", step=0, versions={})


def points(step, **values):
    return Points(
        step=step, updates=step // 2, seconds=step / 100, time=time.time(), values=values or {"loss": float(step)}
    )


@pytest.fixture(scope="session")
def django_db_modify_db_settings():
    """On disk, as in use: several threads reach it."""
    settings.DATABASES["default"].setdefault("TEST", {})["NAME"] = str(settings.INSTALLATION.data_dir / "test.sqlite3")


@pytest.fixture(scope="session")
def redis_process():
    def answers():
        try:
            return broker.client().ping()
        except redis.ConnectionError:
            return False

    with subprocess.Popen(redis_server.command(settings.INSTALLATION)) as process:
        harness.wait_for(answers)
        yield
        process.terminate()


@pytest.fixture(autouse=True)
def _server(transactional_db, redis_process):
    broker.client().flushall()


class Host:
    def __init__(self, name, controller):
        self.credentials = membership.join(name)
        self.record = membership.host_for_token(self.credentials.token)
        self.headers = {"Authorization": f"Bearer {self.credentials.token}"}
        self._controller = controller
        self.catalogue = Catalogue(
            version="1",
            devices=[
                Device(key="cpu", kind="cpu", name="CPU", slots=1, memory=1, drivers={"opencl": "PoCL", "torch": "CPU"})
            ],
            plugins=Plugins(algorithms={name: kind.model_json_schema() for name, kind in ALGORITHMS.items()}),
            environments=Environments(ids=["CartPole-v1", "Pendulum-v1"]),
        )
        membership.register(self.record, self.catalogue)
        for env in self.catalogue.environments.ids:
            answer = ProbeAnswer(spaces=check.probe(Recipe(env)).spaces).model_dump()
            self.record.probes.create(
                question_digest=probes.question_of(Spec(env=env, algorithm="dqn", steps=1)), answer=answer
            )
        self.beat()

    def say(self, text):
        broker.client().xadd(protocol.event_stream(self.record.key), {"message": text})
        self._controller.pass_once()

    def beat(self, sent=(), leaving=False):
        marks = [protocol.Mark(attempt=attempt, role=protocol.FUSED, sequence=sequence) for attempt, sequence in sent]
        self.say(Heartbeat(sent=marks, loads={}, leaving=leaving).model_dump_json())

    def report(self, attempt, first, *events):
        numbered = [
            Envelope(attempt=attempt, role=protocol.FUSED, sequence=n, event=e) for n, e in enumerate(events, first)
        ]
        self.say(Report(envelopes=numbered).model_dump_json())

    def commands(self):
        """Empties its queue."""
        messages = map(json.loads, broker.client().rpop(protocol.command_queue(self.record.key), 100) or [])
        return [(message["headers"]["task"], *json.loads(b64decode(message["body"]))[0]) for message in messages]


@pytest.fixture
def controller():
    return Controller()


@pytest.fixture
def host(controller):
    return Host("lab1", controller)


@pytest.fixture
def admin():
    return accounts.first_admin()


@pytest.fixture
def browser(client, admin):
    client.force_login(admin)
    return client


@pytest.fixture
def launch(host, admin):
    def launch(**spec):
        return services.launch({"env": "CartPole-v1", "algorithm": "dqn", "steps": 1000, **spec}, admin).runs.first()

    return launch


@pytest.fixture
def attempt(host, launch):
    """Running, with one event stored."""
    run = launch()
    dispatch.dispatch()
    number = run.attempts.get().pk
    dispatch.claim(host.record, number)
    host.report(number, 1, STARTED)
    host.commands()
    return run.attempts.get()
