"""A database, a real Redis, and hosts that speak the protocol but train nothing."""

import json
import shutil
import subprocess
import time
from base64 import b64decode

import numpy as np
import pytest
import redis
from asgiref.sync import async_to_sync
from django.conf import settings
from django.db import connection
from django.db.models.signals import post_migrate
from django.test import Client

from tests import harness
from triga.cli.server import redis_server
from triga.core import checkpoints, metric_points, protocol
from triga.core.placement_constraints import FUSED
from triga.core.protocol import (
    DeviceInfo,
    Ended,
    Envelope,
    EnvironmentCatalogue,
    EventReport,
    Heartbeat,
    HostCatalogue,
    PluginCatalogue,
    Points,
    ProbeAnswer,
    Started,
)
from triga.core.spec import Spec
from triga.kernels.algorithms.registry import BUILT_IN_ALGORITHMS
from triga.webapp.accounts import services as accounts
from triga.webapp.accounts.models import Project, User
from triga.webapp.common import broker
from triga.webapp.controller import claims, dispatch
from triga.webapp.controller.loop import Controller
from triga.webapp.experiments import services
from triga.webapp.experiments.launching import probes
from triga.webapp.experiments.models import Run, RunSummary
from triga.webapp.metrics import storage
from triga.webapp.pool import membership
from triga.workers.envs import check
from triga.workers.envs.adapter import EnvConfig

PROTOCOL_HEADERS = {protocol.VERSION_HEADER: str(protocol.VERSION)}
STARTED = Started(backend="opencl", device="CPU", reason="Asked.", step=0, versions={})


def points(step, **values):
    return Points(
        step=step, updates=step // 2, seconds=step / 100, time=time.time(), values=values or {"loss": float(step)}
    )


def flush_by_deleting(operations, style, tables, **options):
    return [";".join(f'DELETE FROM "{table}"' for table in tables)]


@pytest.fixture(scope="session")
def django_db_modify_db_settings():
    """The database is on disk, since several threads use it. Emptying it after each test must be quick."""
    post_migrate.receivers.clear()  # They create Django's permissions, which Triga does not use.
    if settings.INSTALLATION.database_url:  # TRUNCATE takes a third of a second.
        type(connection.ops).sql_flush = flush_by_deleting
    else:
        settings.DATABASES["default"].setdefault("TEST", {})["NAME"] = str(
            settings.INSTALLATION.data_dir / "test.sqlite3"
        )


@pytest.fixture(scope="session")
def redis_process():
    def responds():
        try:
            return broker.client().ping()
        except redis.ConnectionError:
            return False

    with subprocess.Popen(redis_server.command(settings.INSTALLATION)) as process:
        harness.wait_for(responds)
        assert broker.client().info()["process_id"] == process.pid, "another Redis has the port"
        yield
        process.terminate()


@pytest.fixture(autouse=True)
def _server(transactional_db, redis_process, settings):
    broker.client().flushall()
    # Otherwise an earlier test's files would be deleted during this one.
    shutil.rmtree(settings.INSTALLATION.folder("to-delete"))
    settings.PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]  # This one is fast.


def gpu(key="gpu0", memory=16 * 10**9):
    return DeviceInfo(key=key, kind="gpu", name="GPU", memory=memory, drivers={"torch": "CUDA"})


class FakeHost:
    def __init__(self, name, controller, cores=1, accelerators=(), **catalogue):
        self.credentials = membership.join(membership.invite(accounts.first_admin()), name)
        self.headers = {"Authorization": f"Bearer {self.credentials.token}", **PROTOCOL_HEADERS}
        self._controller = controller
        drivers = {"opencl": "PoCL", "torch": "CPU"}
        self.catalogue = HostCatalogue(
            version="1",
            devices=[
                DeviceInfo(key="cpu", kind="cpu", name="CPU", cores=cores, memory=64 * 10**9, drivers=drivers),
                *accelerators,
            ],
            plugins=PluginCatalogue(algorithms={name: {} for name in BUILT_IN_ALGORITHMS}),
            environments=EnvironmentCatalogue(ids=["CartPole-v1", "Pendulum-v1"]),
            **catalogue,
        )
        membership.register(membership.host_for_token(self.credentials.token), self.catalogue)
        self.record = membership.host_for_token(self.credentials.token)
        for env in self.catalogue.environments.ids:
            answer = ProbeAnswer(spaces=check.probe_env(EnvConfig(env)).spaces, is_gymnasiums=True).model_dump()
            self.record.probes.create(
                request_digest=probes.request_digest(Spec(env=env, algorithm="dqn", steps=1)), answer=answer
            )
        self.send_heartbeat()

    def start_run(self, run, step=0):
        """Dispatches, claims and starts the run. The attempt then has one event stored."""
        dispatch.dispatch()
        number = run.attempts.get(ended=None, coordinator=None).pk
        self.claim = claims.claim_attempt(self.record, number)
        assert self.claim
        self.report(number, 1, STARTED.model_copy(update={"step": step}))
        self.commands()
        return run.attempts.get(pk=number)

    def finish(self, run, eval_mean, weights=b"x"):
        """Trains the run's current stage from where it is, and leaves a checkpoint and a final policy."""
        run.refresh_from_db()
        attempt, steps = self.start_run(run, run.step), run.target_steps
        for name in (checkpoints.checkpoint_name(steps), checkpoints.POLICY):
            assert self.upload(attempt, name, steps, weights) == 204
        scores = points(steps, **{"rollout/ep_rew_mean": eval_mean - 1, "eval/mean_reward": eval_mean})
        self.report(attempt.pk, 2, scores, Ended(state="finished", steps=steps, eval_mean=eval_mean))
        run.refresh_from_db()

    def upload(self, attempt, name, step, content=b"x"):
        route = f"/api/v1/worker/attempts/{attempt.pk}/artifacts/{name}?step={step}"
        return Client().put(route, content, headers=self.headers).status_code

    def send_raw(self, text):
        broker.client().xadd(protocol.event_stream(self.record.key), {"message": text})
        self._controller.run_pass()

    def send_heartbeat(self, sent=(), loads=(), **flags):
        offsets = [protocol.EventOffset(attempt=attempt, role=FUSED, sequence=sequence) for attempt, sequence in sent]
        self.send_raw(Heartbeat(sent=offsets, loads=dict(loads), **flags).model_dump_json())

    def report(self, attempt, first, *events):
        numbered = [
            Envelope(attempt=attempt, role=FUSED, sequence=sequence, event=event)
            for sequence, event in enumerate(events, first)
        ]
        self.send_raw(EventReport(envelopes=numbered).model_dump_json())

    def commands(self):
        """Returns the commands that the server has sent to the host, and empties its queue."""
        messages = map(json.loads, broker.client().rpop(protocol.command_queue(self.record.key), 100) or [])
        return [(message["headers"]["task"], *json.loads(b64decode(message["body"]))[0]) for message in messages]


@pytest.fixture
def controller():
    return Controller()


@pytest.fixture
def host(controller):
    return FakeHost("lab1", controller)


@pytest.fixture
def admin():
    return accounts.first_admin()


@pytest.fixture
def browser(client, admin):
    client.force_login(admin)
    return client


@pytest.fixture
def launch(host, admin):
    def launch(project=None, priority=0, user=admin, **spec):
        document = {"env": "CartPole-v1", "algorithm": "dqn", "steps": 1000, **spec}
        return services.launch(document, user, project, priority).runs.first()

    return launch


@pytest.fixture
def attempt(host, launch):
    return host.start_run(launch())


@pytest.fixture
def person(admin):
    """Makes a user with a role in a project, and a browser in which they are signed in."""

    def make(name, project, role):
        user = User.objects.create_user(name, password="unused")
        user.memberships.create(project=Project.objects.get_or_create(name=project)[0], role=role)
        user.browser = Client()
        user.browser.force_login(user)
        return user

    return make


def content_of(response):
    async def read_blocks():
        return b"".join([block async for block in response])

    return async_to_sync(read_blocks)() if response.streaming else response.content


def stored_steps(run):
    return [step for series in storage.read(run.pk).values() for step in series["step"].tolist()]


def state_of(run):
    return Run.objects.values_list("state", "reason").get(pk=run.pk)


def series(values, steps=None):
    """Each step takes 10 ms, and two make an update."""
    array = np.zeros(len(values), metric_points.POINT_DTYPE)
    array["step"], array["value"] = np.arange(1, len(values) + 1) if steps is None else steps, values
    array["updates"], array["milliseconds"] = array["step"] // 2, 10**12 + 10 * array["step"]
    return array


@pytest.fixture
def finished(launch):
    """Makes an experiment with a finished run for each curve, whose last value is its final evaluation."""

    def make(*curves, metric="rollout/ep_rew_mean", **spec):
        experiment = launch(seeds=list(range(1, len(curves) + 1)), **spec).experiment
        for run, curve in zip(experiment.runs.all(), curves, strict=True):
            curve = (
                curve if getattr(curve, "dtype", None) == metric_points.POINT_DTYPE else series(np.atleast_1d(curve))
            )
            storage.store_series(run.pk, {metric: curve})
            last = storage.last_finite(curve)
            Run.objects.filter(pk=run.pk).update(state="finished", eval_mean=last)
            RunSummary.objects.filter(run=run).update(last_return=last)
        return experiment

    return make
