"""Every route in the URL table, and a call to each that works for those who have the right."""

from dataclasses import dataclass, field
from urllib.parse import urlencode, urlsplit

from django.core.files.uploadedfile import SimpleUploadedFile
from django.urls import URLResolver, get_resolver, resolve

from tests.interop.sb3.policies import model_file
from tests.webapp.conftest import points
from tests.webapp.sample_project import PASSWORD, PIPELINE, PROJECT, RETURN, SPEC, SWEEP, zipped
from triga.core import checkpoints
from triga.core.documents import write_yaml
from triga.webapp.accounts import services as accounts
from triga.webapp.accounts.models import Role

METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE")
LOCKED_ADDRESS = "192.0.2.1"

# These are the callers who may make a call. The first of each group is used to show that the call works.
OPERATORS = ("operator",)
ADMINS = ("admin", *OPERATORS)
DELETERS = ("owner", *ADMINS)
MEMBERS = ("owner", "colleague", *ADMINS)
VIEWERS = ("viewer", *MEMBERS)
USERS = (*VIEWERS, "outsider")
OWNER = ("owner",)
ITS_HOST = ("host",)
HOSTS = ("host", "other host")
INVITED = ("invited host",)
ANYONE = ("stranger",)


def every_route(patterns=None, prefix=""):
    """Returns each pattern once, as `resolve` gives it."""
    found = set()
    for entry in get_resolver().url_patterns if patterns is None else patterns:
        route = prefix + str(entry.pattern)
        found |= every_route(entry.url_patterns, route) if isinstance(entry, URLResolver) else {route}
    return found


@dataclass
class Call:
    method: str
    path: str
    allowed: tuple[str, ...]
    body: object = None  # It is a page's form, the API's JSON, or bytes.
    shows: bool = False  # The response contains some of the project's text.
    changes: bool | None = None  # By default, every call but a GET changes something.
    refusals: dict[str, int] = field(default_factory=dict)  # These callers get an unusual status.
    files: dict[str, bytes] = field(default_factory=dict)

    def __str__(self):
        return f"{self.method} {self.path} {self.body or ''}"[:160]

    @property
    def route(self):
        return resolve(urlsplit(self.path).path).route

    @property
    def takes_tokens(self):
        return self.path.startswith(("/api/", "/metrics")) and self.path != "/api/v1/docs"

    def send(self, client):
        if self.files or (self.method == "POST" and not self.takes_tokens):
            files = {name: SimpleUploadedFile("ppo.csv", content) for name, content in self.files.items()}
            return client.post(self.path, (self.body or {}) | files)
        if self.body is None or isinstance(self.body, bytes):
            return client.generic(self.method, self.path, self.body or b"")
        return getattr(client, self.method.lower())(self.path, self.body, "application/json")


def calls(sample):
    groups = (
        _sign_in_calls,
        _page_calls,
        _form_calls,
        _management_form_calls,
        _read_calls,
        _launch_calls,
        _control_calls,
        _management_calls,
        _worker_calls,
    )
    return [call for group in groups for call in group(sample)]


_NEW_PASSWORD = "a brand new phrase"
_MONITOR = {"files": b'#{"t_start": 1, "env_id": "CartPole-v1"}\nr,l,t\n10,10,0.1\n20,20,0.2\n'}
_ZOO = b"CartPole-v1: {n_timesteps: 1000, policy: MlpPolicy}"
_IN_PROJECT = f"project={PROJECT}"
_NO_SUCH_PROJECT = {"outsider": 422}
_FORBIDDEN = {"outsider": 403}  # The status is the same whether or not the object exists.
_NOT_THE_OWNER = dict.fromkeys(("colleague", *ADMINS), 409)


def _sign_in_calls(sample):
    chosen = {"password1": _NEW_PASSWORD, "password2": _NEW_PASSWORD}
    welcome = f"/welcome/{accounts.make_welcome_token(sample.newcomer)}/"
    yield Call("GET", "/healthz", ANYONE)
    yield Call("GET", "/sign-in/", ANYONE)
    yield Call("POST", "/sign-in/", ANYONE, {"username": "outsider", "password": PASSWORD})
    yield Call("GET", welcome, ANYONE)
    yield Call("POST", welcome, ANYONE, chosen)
    yield Call("POST", "/sign-out/", USERS, changes=False)
    changed = {"old_password": PASSWORD, "new_password1": _NEW_PASSWORD, "new_password2": _NEW_PASSWORD}
    yield Call("POST", "/account/", USERS, changed)
    yield Call("POST", "/account/", USERS, {"make_token": ""})
    yield Call("POST", "/api/v1/me/tokens", USERS)
    accounts.create_token(sample.owner)
    token, hidden = sample.owner.tokens.last().pk, dict.fromkeys(USERS, 404)
    yield Call("POST", "/account/", OWNER, {"revoke": token}, refusals=hidden)
    yield Call("DELETE", f"/api/v1/me/tokens/{token}", OWNER, refusals=hidden)
    yield Call("POST", "/people/", OPERATORS, {"revoke": token}, refusals=_FORBIDDEN)
    yield Call("GET", "/api/v1/tokens", OPERATORS, refusals=_FORBIDDEN)
    yield Call("DELETE", f"/api/v1/tokens/{token}", OPERATORS, refusals=_FORBIDDEN)


def _page_calls(sample):
    finished, compared = sample.finished.pk, f"experiment={sample.finished.pk}&experiment={sample.logged.experiment_id}"
    for path in ("/", "/account/", "/projects/", "/import/", "/api/v1/docs"):
        yield Call("GET", path, USERS)
    for path in ("/experiments/", f"/experiments/?{_IN_PROJECT}&q=tag%3Dpaper", "/studies/", "/devices/"):
        yield Call("GET", path, USERS, shows=True)
    yield Call("GET", "/audit/", (*ADMINS, *USERS), shows=True)
    yield Call("GET", "/people/", OPERATORS, refusals=_FORBIDDEN)
    yield Call("GET", f"/projects/{sample.project.pk}/", VIEWERS)
    for path in (
        *(f"/runs/{run.pk}/" for run in (sample.running, sample.finished_run, sample.failed, sample.logged)),
        f"/experiments/{finished}/",
        f"/compare/?{compared}",
        f"/sweeps/{sample.sweep.steps.get().pk}/",
        f"/pipelines/{sample.pipeline.pk}/",
    ):
        yield Call("GET", path, VIEWERS, shows=True)
    for page in ("/launch/", "/studies/new/"):
        yield Call("GET", f"{page}?{_IN_PROJECT}", MEMBERS, refusals=_FORBIDDEN)
        yield Call("GET", f"{page}?clone={finished}", MEMBERS, shows=True)
    yield Call("GET", f"/studies/new/?like={sample.sweep.pk}", MEMBERS, shows=True)


def _form_calls(sample):
    for page, document in (("/launch/", SPEC), ("/studies/new/", SWEEP)):
        form = {"yaml": write_yaml(document)}
        yield Call("POST", f"{page}?{_IN_PROJECT}", MEMBERS, form, refusals=_FORBIDDEN)
        yield Call("POST", f"{page}?clone={sample.finished.pk}", MEMBERS, form)
    yield Call("POST", f"/launch/plan/?clone={sample.finished.pk}", MEMBERS, {"yaml": write_yaml(SPEC)}, changes=False)
    yield Call(
        "POST", "/import/", MEMBERS, {"name": "a", "project": PROJECT}, refusals=_NO_SUCH_PROJECT, files=_MONITOR
    )
    details = f"/experiments/{sample.logged.experiment_id}/details/"
    yield Call("GET", details, MEMBERS, shows=True)
    yield Call("POST", details, MEMBERS, {"name": "new"})
    yield Call("POST", f"/compare/?experiment={sample.finished.pk}", MEMBERS)
    for action, run, form in (
        ("stop", sample.running, {}),
        ("pause", sample.running, {}),
        ("prioritise", sample.running, {"priority": 1}),
        ("resume", sample.failed, {}),
        ("extend", sample.finished_run, {"steps": 2000}),
        ("again", sample.finished_run, {}),
        ("add-seeds", sample.finished_run, {"count": 1}),
        ("label", sample.finished_run, {"tags": "new"}),
        ("delete", sample.finished_run, {}),
    ):
        allowed = DELETERS if action == "delete" else MEMBERS
        yield Call("POST", f"/runs/{run.pk}/{action}/", allowed, form)
        yield Call("POST", f"/experiments/{run.experiment_id}/{action}/", allowed, form)
    for action, run in (
        ("tag", sample.running),
        ("stop", sample.running),
        ("resume", sample.failed),
        ("delete", sample.failed),
    ):
        form, allowed = {"action": action, "run": run.pk, "tags": "new"}, DELETERS if action == "delete" else MEMBERS
        yield Call("POST", "/experiments/change/", allowed, form, refusals={"outsider": 302})  # as if none were ticked
    yield Call("POST", f"/studies/{sample.sweep.pk}/stop/", MEMBERS)
    yield Call("POST", f"/studies/{sample.stopped_sweep.pk}/retry/", MEMBERS)
    yield Call("POST", f"/studies/{sample.stopped_sweep.pk}/delete/", DELETERS)


def _management_form_calls(sample):
    project = f"/projects/{sample.project.pk}/"
    yield Call("POST", project, ADMINS, {"username": "outsider", "role": Role.ADMIN})
    yield Call("POST", f"{project}webhook/", ADMINS, {"url": ""})
    yield Call("POST", f"{project}webhook/", ADMINS, {"trial": ""})
    yield Call("POST", project, OPERATORS, {"weight": 9})
    yield Call("POST", f"/projects/{sample.empty.pk}/", OPERATORS, {"delete": ""})
    for path, form in (
        ("/projects/", {"name": "new", "weight": 1}),
        ("/people/", {"username": "new", "role": Role.MEMBER}),
        ("/people/", {"lift": LOCKED_ADDRESS}),
        (f"/people/{sample.viewer.pk}/", {"action": "promote"}),
        ("/devices/", {"batch": ""}),
        ("/devices/", {"withdraw": ""}),
        (f"/devices/{sample.device.pk}/", {"labels": "new"}),
        (f"/devices/{sample.device.pk}/", {"action": "move"}),
        (f"/hosts/{sample.host.record.pk}/", {"action": "revoke"}),
    ):
        yield Call("POST", path, OPERATORS, form, refusals=_FORBIDDEN)


def _api(method, route, *more, **options):
    return Call(method, f"/api/v1/{route}", *more, **options)


def _read_calls(sample):
    run, experiment = f"runs/{sample.finished_run.pk}", sample.finished.pk
    for route in ("openapi.json", "presets", "environments", "algorithms", "hosts", "projects", "me", "me/tokens"):
        yield _api("GET", route, USERS)
    for route in (
        "experiments",
        f"experiments?{_IN_PROJECT}",
        "runs",
        f"runs?experiment={experiment}",
        "runs?q=tag=paper",
    ):
        yield _api("GET", route, USERS, shows=True)
    for route in ("sweeps", "pipelines", "endings", "endings?after=0"):
        yield _api("GET", route, USERS, shows=True)
    for route in ("devices", f"devices/{sample.absent_device.pk}", "audit"):
        yield _api("GET", route, (*OPERATORS, *USERS), shows=True)
    for route in (
        *(f"{run}{part}" for part in ("", "/transitions", "/log", "/metrics", "/export")),
        *(f"{run}/{exported}" for exported in ("onnx", "c", "sb3", "vec-normalize")),
        f"{run}/artifacts/{checkpoints.POLICY}",
        f"{run}/videos/{sample.video.pk}",
        f"experiments/{experiment}",
        f"experiments/{experiment}/code",
        f"experiments/{sample.running.experiment_id}/starting-weights",
        f"sweeps/{sample.sweep.steps.get().pk}",
        f"pipelines/{sample.pipeline.pk}",
        f"comparison?experiment={experiment}",
        f"curves/contents?run={sample.finished_run.pk}",
        f"curves/export?experiment={experiment}&name={RETURN}",
        f"curves/export?experiment={experiment}&name={RETURN}&rows=bands",
    ):
        yield _api("GET", route, VIEWERS, shows=True)
    for route in (
        *(f"{run}/{part}" for part in ("attempts", "artifacts", "videos?record=true")),
        f"curves?{urlencode({'experiment': experiment, 'name': RETURN})}",
        f"projects/{PROJECT}",
        f"projects/{PROJECT}/members",
    ):
        yield _api("GET", route, VIEWERS)


def _launch_calls(sample):
    upload = {"spec": SPEC, "seeds": [{"seed": 1, "origin": "b" * 64}]}
    for route, body in (
        ("experiments", SPEC),
        ("sweeps", SWEEP),
        ("pipelines", PIPELINE),
        ("code", zipped()),
        ("uploads", upload),
        ("logged-runs", {"name": "new"}),
    ):
        yield _api("POST", f"{route}?{_IN_PROJECT}", MEMBERS, body, refusals=_NO_SUCH_PROJECT)
    yield _api("POST", f"plans?{_IN_PROJECT}", MEMBERS, SPEC, changes=False, refusals=_NO_SUCH_PROJECT)
    yield _api("POST", f"imports?name=new&{_IN_PROJECT}", MEMBERS, refusals=_NO_SUCH_PROJECT, files=_MONITOR)
    model = {"model": model_file()}
    yield _api("POST", f"model-imports?{_IN_PROJECT}", MEMBERS, refusals=_NO_SUCH_PROJECT, files=model)
    yield _api("POST", "zoo-specs?env=CartPole-v1&algorithm=dqn", USERS, _ZOO, changes=False)
    # The project's code and weights, for a run in the caller's own project.
    borrowing = SPEC | {"init_from": sample.finished_run.pk}
    yield _api("POST", f"experiments?code={sample.code.pk}", MEMBERS, SPEC, refusals=_NO_SUCH_PROJECT)
    yield _api("POST", "experiments", MEMBERS, borrowing, refusals=_NO_SUCH_PROJECT)
    yield _api("POST", "sweeps", MEMBERS, SWEEP | {"spec": borrowing}, refusals=_NO_SUCH_PROJECT)
    some = {"points": [points(9).model_dump()]}
    for method, route, body in (
        ("POST", f"logged-runs/{sample.logged.pk}/points", some),
        ("PUT", f"logged-runs/{sample.logged.pk}/training", {"steps": 500}),
        ("POST", f"logged-runs/{sample.logged.pk}/end", {"status": "failed"}),
        ("POST", f"uploads/{sample.uploading.pk}/points", some),
        ("PUT", f"uploads/{sample.uploading.pk}/artifacts/{checkpoints.POLICY}?step=1", b"weights"),
        ("PUT", f"uploads/{sample.uploading.pk}/result", {"status": "finished"}),
    ):
        yield _api(method, route, OWNER, body, refusals=_NOT_THE_OWNER)
    yield _api("POST", f"logged-runs/{sample.logged.pk}/reopen", OWNER, changes=False, refusals=_NOT_THE_OWNER)


def _control_calls(sample):
    for action, run in (("stop", sample.running), ("pause", sample.running), ("resume", sample.failed)):
        yield _api("POST", f"runs/{run.pk}/{action}", MEMBERS)
        yield _api("POST", f"experiments/{run.experiment_id}/{action}", MEMBERS)
    yield _api("POST", f"runs/{sample.finished_run.pk}/again", MEMBERS)
    unpinning = {"old": "cpu", "new": "auto"}
    yield _api("POST", f"experiments/{sample.failed.experiment_id}/pin", MEMBERS, unpinning)
    yield Call("POST", f"/runs/{sample.failed.pk}/pin/", MEMBERS, unpinning)
    yield _api("PATCH", f"runs/{sample.running.pk}", MEMBERS, {"priority": 1})
    yield _api("DELETE", f"runs/{sample.finished_run.pk}", DELETERS)
    yield _api("POST", f"experiments/{sample.finished.pk}/seeds", MEMBERS)
    yield _api("PATCH", f"experiments/{sample.finished.pk}", MEMBERS, {"notes": "new"})
    yield _api("DELETE", f"experiments/{sample.finished.pk}", DELETERS)
    for kind, running, stopped in (
        ("sweeps", sample.sweep.steps.get(), sample.stopped_sweep.steps.get()),
        ("pipelines", sample.pipeline, sample.stopped_pipeline),
    ):
        yield _api("POST", f"{kind}/{running.pk}/stop", MEMBERS)
        yield _api("POST", f"{kind}/{stopped.pk}/retry", MEMBERS)
        yield _api("DELETE", f"{kind}/{stopped.pk}", DELETERS)


def _management_calls(sample):
    project, host, elsewhere = f"projects/{PROJECT}", f"hosts/{sample.host.record.pk}", {"url": "https://new.invalid/"}
    yield _api("PUT", f"{project}/members/outsider", ADMINS, {"role": "admin"})
    yield _api("DELETE", f"{project}/members/owner", ADMINS)
    yield _api("GET", f"{project}/webhook", ADMINS)
    yield _api("PUT", f"{project}/webhook", ADMINS, elsewhere)
    yield _api("PUT", f"{project}/webhook", OPERATORS, elsewhere | {"may_be_local": True})
    yield _api("DELETE", f"{project}/webhook", ADMINS)
    yield _api("POST", f"{project}/webhook/trial", ADMINS)
    yield _api("PATCH", project, OPERATORS, {"weight": 9})
    yield _api("DELETE", f"projects/{sample.empty}", OPERATORS)
    for method, route, body in (
        ("POST", "projects", {"name": "new"}),
        ("GET", "people", None),
        ("POST", "people", {"username": "new"}),
        ("POST", f"people/{sample.viewer.pk}/promote", None),
        ("GET", "sign-in-locks", None),
        ("DELETE", f"sign-in-locks/{LOCKED_ADDRESS}", None),
        ("POST", "invitations?reusable=true", None),
        ("PATCH", f"devices/{sample.device.pk}", {"enabled": False}),
        ("POST", f"devices/{sample.device.pk}/drain", {"runs": "move"}),
        ("POST", f"devices/{sample.idle_host.record.devices.get().pk}/benchmark", None),
        ("DELETE", f"devices/{sample.absent_device.pk}", None),
        ("POST", f"{host}/drain", {"runs": "move"}),
        ("POST", f"{host}/revoke", None),
        ("DELETE", host, None),
    ):
        yield _api(method, route, OPERATORS, body, refusals=_FORBIDDEN)
    yield Call("GET", "/metrics", OPERATORS, refusals=dict.fromkeys(USERS, 401))


def _worker_calls(sample):
    attempt, recording = f"worker/attempts/{sample.attempt.pk}", f"worker/recordings/{sample.recording.pk}"
    probe, profile = f"worker/probes/{sample.probe.pk}", f"worker/profiles/{sample.profile.pk}"
    yield _api("POST", "worker/join", INVITED, {"name": "new"}, refusals=dict.fromkeys(HOSTS, 401))
    yield _api("GET", "worker/membership", HOSTS)
    yield _api("PUT", "worker/catalogue", HOSTS, sample.host.catalogue.model_dump(mode="json"))
    yield _api("PUT", "worker/environments", HOSTS, {"ids": ["New-v0"]})
    yield _api("PUT", "worker/devices/gpu0/benchmark", ITS_HOST, {}, refusals={"other host": 204})  # it has no gpu0
    for method, route, body in (
        ("POST", f"worker/attempts/{sample.unclaimed.pk}/claim", None),
        ("GET", f"{attempt}/stored/1", None),
        ("GET", f"{attempt}/coordinator", None),
        ("PUT", f"{attempt}/coordinator", {"host": "lab", "socket": "", "address": "", "port": 1}),
        ("PUT", f"{attempt}/artifacts/{checkpoints.BEST}?step=1", b"weights"),
        ("PUT", probe, {}),
        ("PUT", f"{probe}/module-snapshot", zipped()),
        ("PUT", profile, {}),
        ("PUT", f"worker/link-benchmarks/{sample.link_benchmark.pk}", {"problem": "None."}),
        ("PUT", f"{recording}/video", b"film"),
        ("PUT", recording, {}),
    ):
        yield _api(method, route, ITS_HOST, body)
    for part in (f"artifacts/{checkpoints.checkpoint_name(3)}", "initial-weights", "code"):
        yield _api("GET", f"{attempt}/{part}", ITS_HOST, shows=True)
    for route in (f"{probe}/code", f"{profile}/code", f"{recording}/policy", f"{recording}/code"):
        yield _api("GET", route, ITS_HOST, shows=True, refusals={"other host": 404})
