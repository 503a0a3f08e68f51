"""A project with one of everything, each in a state in which its routes work."""

import io
import zipfile
from datetime import timedelta

from django.utils import timezone

from tests.webapp.conftest import FakeHost, gpu, points
from triga.core import checkpoints
from triga.core.protocol import Ended, Log, ProbeAnswer, RecordAnswer
from triga.webapp.accounts import services as accounts
from triga.webapp.accounts.models import Project, Role, User
from triga.webapp.controller import dispatch
from triga.webapp.controller.loop import Controller
from triga.webapp.experiments import labelling, services
from triga.webapp.experiments.files import code, recordings
from triga.webapp.experiments.launching import probes
from triga.webapp.experiments.models import Recording
from triga.webapp.external_runs import logged_runs, uploads
from triga.webapp.external_runs.descriptions import parse_description
from triga.webapp.notifications import webhook_delivery, webhooks
from triga.webapp.pool import models as pool
from triga.webapp.studies import services as studies
from triga.workers.envs import check
from triga.workers.envs.adapter import EnvConfig

SPEC = {"env": "CartPole-v1", "algorithm": "dqn", "steps": 1000}
SWEEP = {"spec": SPEC, "search": {"gamma": [0.9, 0.99]}, "method": "grid", "measure": False}
PIPELINE = {"spec": SPEC, "steps": {"first": {"do": "train"}}, "measure": False}
RETURN = "rollout/ep_rew_mean"
PASSWORD = "the old phrase"
PROJECT = "skunkworks"
FOR_ADMINS = "only-admins-know"


def zipped(text=""):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        archive.writestr("envs.py", text)
    return packed.getvalue()


def answer_probes(monkeypatch):
    """Answers probes in place of the fake hosts, which never would."""
    answer = ProbeAnswer(spaces=check.probe_env(EnvConfig(SPEC["env"])).spaces, is_gymnasiums=True)
    monkeypatch.setattr(probes, "probe_environment", lambda *_: answer)


class SampleProject:
    """`text` is in every name, note, metric, log line and file that takes any text."""

    def __init__(self, text, monkeypatch):
        answer_probes(monkeypatch)
        monkeypatch.setattr(webhook_delivery, "send_due", list)  # Nothing is ever sent to the webhook.
        self.text = text
        self._add_people()
        self.host = FakeHost("lab", Controller(), cores=8, accelerators=[gpu()], code_projects=[PROJECT])
        self.absent_device = self.host.record.devices.get(key="gpu0")
        self.host.record.devices.filter(key="gpu0").update(present=False, quarantine=f"The last said: {text}")
        self.device = self.host.record.devices.get(key="cpu")
        self.code = code.store(self.project, zipped(text))
        self._add_runs()
        self._add_external_runs()
        self.idle_host = FakeHost("idle", Controller())
        self._add_pending_requests()
        self._add_studies()
        webhooks.set_url(self.project, f"https://{FOR_ADMINS}.invalid/", False, "", self.admin)
        # The hosts stay online, however slow the test is.
        pool.Host.objects.update(last_seen=timezone.now() + timedelta(hours=1))

    def _add_people(self):
        self.operator = accounts.first_admin()
        Project.objects.update(name=PROJECT)
        self.project, self.other = Project.objects.get(), Project.objects.create(name="other")
        self.empty = Project.objects.create(name=f"{PROJECT}-annex")

        def person(name, role, *projects):
            user = User.objects.create_user(name, password=PASSWORD)
            for project in projects:
                user.memberships.create(project=project, role=role)
            return user

        self.viewer = person("viewer", Role.VIEWER, self.project, self.empty)
        self.colleague = person("colleague", Role.MEMBER, self.project, self.empty)
        self.owner = person("owner", Role.MEMBER, self.project, self.empty)
        self.admin = person("boss", Role.ADMIN, self.project, self.empty)
        self.outsider = person("outsider", Role.ADMIN, self.other)  # An admin has every right of a member.
        self.newcomer = User(username="newcomer")
        accounts.add_user(self.newcomer, self.operator)

    def _launch(self, **spec):
        experiment = services.launch({**SPEC, "name": self.text, **spec}, self.owner, self.project, 0, self.code)
        labelling.change(experiment, self.owner, ["paper"], self.text)
        return experiment

    def _train(self, run):
        attempt = self.host.start_run(run)
        curves = [points(step, **{RETURN: step + run.seed, self.text: 1.0}) for step in (1, 2, 3)]
        self.host.report(attempt.pk, 2, *curves, Log(line=self.text, warning=True))
        for name in (checkpoints.POLICY, checkpoints.checkpoint_name(3)):
            self.host.upload(attempt, name, 3, self.text.encode())
        recordings.queue_missing(run)
        return attempt, Recording.objects.get(policy__run=run)

    def _add_runs(self):
        self.finished_too, self.finished = self._launch(), self._launch(seeds=[1, 2])
        for run in (*self.finished_too.runs.all(), *self.finished.runs.all()):
            attempt, self.video = self._train(run)
            recordings.store_video(self.host.record, self.video.pk, io.BytesIO(self.text.encode()))
            recordings.store_outcome(self.host.record, self.video.pk, RecordAnswer(score=1, length=1, frames=2))
            self.host.report(attempt.pk, 6, Ended(state="finished", eval_mean=run.seed, steps=1000, reason=self.text))
        self.finished_run = run
        self.failed = self._launch(placement="cpu").runs.get()
        attempt, recording = self._train(self.failed)
        recordings.store_outcome(self.host.record, recording.pk, RecordAnswer(problem=self.text))
        self.host.report(attempt.pk, 6, Ended(state="failed", reason=self.text, traceback=self.text))
        self.running = self._launch(init_from=self.finished_run.pk).runs.get()
        self.attempt, self.recording = self._train(self.running)
        starting = self._launch().runs.get()
        dispatch.dispatch()
        self.unclaimed = starting.attempts.get()

    def _add_external_runs(self):
        description = {
            "name": self.text,
            "env": self.text,
            "algorithm": self.text,
            "hyperparameters": {self.text: self.text},
        }
        self.logged = logged_runs.open_run(parse_description(description), self.owner, self.project)
        logged_runs.log(self.logged, [points(1, **{RETURN: 1.0, self.text: 1.0})], self.owner)
        seed = uploads.UploadedSeed(seed=1, origin="a" * 64)
        (self.uploading,) = uploads.begin({**SPEC, "name": self.text}, [seed], self.owner, self.project)

    def _add_pending_requests(self):
        """Adds a probe, a profile and a link benchmark that the host has yet to answer."""
        host, now = self.host.record, timezone.now()
        self.probe = host.probes.create(code=self.code)
        self.profile = pool.DeviceProfile.objects.create(
            device=self.device, workload_digest="any", code=self.code, requested=now
        )
        self.link_benchmark = pool.LinkBenchmark.objects.create(listener=host, caller=host)

    def _add_studies(self):
        self.sweep, self.stopped_sweep, self.pipeline, self.stopped_pipeline = (
            studies.launch({**document, "name": self.text}, document is SWEEP, self.owner, self.project)
            for document in (SWEEP, SWEEP, PIPELINE, PIPELINE)
        )
        for study in (self.stopped_sweep, self.stopped_pipeline):
            studies.stop(study, self.owner)
