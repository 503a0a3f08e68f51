"""Every route and websocket, called by everyone who has no right to it, and by one who has."""

import contextlib
from dataclasses import dataclass

import pytest
from asgiref.sync import async_to_sync
from asgiref.testing import ApplicationCommunicator
from channels.db import database_sync_to_async
from django.apps import apps
from django.conf import settings
from django.contrib import messages
from django.core.files.storage import default_storage
from django.db import connection, transaction
from django.db.models import QuerySet
from django.test import Client

from tests.webapp import routes
from tests.webapp.conftest import PROTOCOL_HEADERS, content_of
from tests.webapp.routes import ADMINS, ANYONE, HOSTS, METHODS, OPERATORS, USERS, VIEWERS
from tests.webapp.sample_project import FOR_ADMINS, PROJECT, SampleProject
from triga.webapp import asgi, urls
from triga.webapp.accounts import services as accounts
from triga.webapp.accounts.models import Token, User
from triga.webapp.experiments.files import artifacts
from triga.webapp.metrics import consumers, live
from triga.webapp.pool import membership
from triga.webapp.pool.models import Host

SECRET = "hushhush"
NO_PAGE = "api/v1/"  # Ninja's root, which only ever answers 404
ANY_METHOD = {"healthz", "api/v1/openapi.json"}  # these take each as a GET


@dataclass
class Caller:
    name: str
    token: str = ""
    session: str = ""
    shut_out: tuple[QuerySet, dict] | None = None  # the change that ends their rights

    def __str__(self):
        return f"{self.name} by {'token' if self.token else 'cookie'}"

    def use(self, client):
        """One client serves all, since each new one would set up the middleware again."""
        client.cookies.clear()
        client.cookies[settings.SESSION_COOKIE_NAME] = self.session
        client.defaults = {"HTTP_TRIGA_PROTOCOL": PROTOCOL_HEADERS["Triga-Protocol"]}
        client.defaults |= {"HTTP_AUTHORIZATION": f"Bearer {self.token}"} if self.token else {}
        if self.shut_out:
            self.shut_out[0].update(**self.shut_out[1])


def session_of(user):
    (client := Client()).force_login(user)
    return client.session.session_key


def callers_in(sample):
    for name in USERS:
        yield Caller(name, token=accounts.create_token(getattr(sample, name)))
        yield Caller(name, session=session_of(getattr(sample, name)))
    yield Caller("stranger")
    yield Caller("guesser", token="triga_0", session="0" * 32)
    operator = User.objects.filter(pk=sample.operator.pk), {"is_active": False}
    yield Caller("deactivated operator", accounts.create_token(sample.operator), session_of(sample.operator), operator)
    token = sample.host.credentials.token
    yield Caller("host", token)
    yield Caller("other host", sample.idle_host.credentials.token)
    # It keeps its attempts, so that only the revocation stands in its way.
    yield Caller("revoked host", token, shut_out=(Host.objects.filter(pk=sample.host.record.pk), {"revoked": True}))
    yield Caller("invited host", membership.invite(sample.operator))


def rows():
    found = {model: list(model.objects.order_by("pk").values()) for model in apps.get_models() if is_kept(model)}
    for token in found[Token]:
        del token["last_used"]  # a refused request is a use too
    return found


def is_kept(model):
    return model._meta.app_label not in ("sessions", "contenttypes", "auth")


class Walk:
    """Each call is made in a transaction that is rolled back, so all find the same world."""

    def __init__(self, sample):
        self.sample, self.client, self.callers = sample, Client(), list(callers_in(sample))
        self.calls = list(routes.calls(sample))
        self.client.post("/sign-in/", {"username": "a", "password": "b"}, REMOTE_ADDR=routes.LOCKED_ADDRESS)
        sample.host.commands()
        self._rows = rows()

    def make(self, call, caller):
        """The response, with all of its text, and whether anything changed."""
        statements, files = [], default_storage.listdir("")

        def note(execute, sql, *more):
            statements.append(sql)
            return execute(sql, *more)

        with transaction.atomic():
            caller.use(self.client)
            with connection.execute_wrapper(note):
                response = call.send(self.client)
            response.told = [
                str(each) for each in messages.get_messages(response.wsgi_request) if each.level == messages.ERROR
            ]
            response.all_text = f"{content_of(response).decode(errors='replace')} {response.headers} {response.told}"
            wrote = any(
                sql.startswith(("INSERT", "UPDATE", "DELETE")) and "django_session" not in sql for sql in statements
            )
            response.changed = (wrote and rows() != self._rows) or files != default_storage.listdir("")
            response.changed |= bool(connection.run_on_commit or self.sample.host.commands())
            transaction.set_rollback(True)
        return response

    def faults_of(self, call):
        callers = [it for it in self.callers if call.takes_tokens or it.session or it.name not in USERS]
        first = next(it for it in callers if it.name == call.rightful[0])
        yield from (f"{call}, as {first}: {fault}" for fault in self._faults_of_the_rightful(call, first))
        for caller in callers:
            is_refused = call.rightful != ANYONE and caller.name not in call.rightful
            if is_refused or caller.name in ("viewer", "outsider"):  # what these two may call must not tell too much
                yield from (f"{call}, as {caller}: {fault}" for fault in self._faults_of(call, caller, is_refused))

    def _faults_of_the_rightful(self, call, caller):
        response = self.make(call, caller)
        if response.status_code >= 400 or response.told or "?next=" in response.get("Location", ""):
            yield f"it answers {response.status_code} {response.told or response.all_text[-400:]}"
        if response.changed != (call.method != "GET" if call.changes is None else call.changes):
            yield f"changed is {response.changed}"
        if call.shows and SECRET not in response.all_text:
            yield "it shows nothing that could leak"
        if "script-src 'self';" not in f"{response['Content-Security-Policy']};":
            yield "it has no strict content security policy"

    def _faults_of(self, call, caller, is_refused):
        response = self.make(call, caller)
        if is_refused and response.status_code != (expected := refusal_of(call, caller.name)):
            yield f"it answers {response.status_code}, not {expected}"
        if is_refused and response.status_code == 302 and caller.name not in USERS and "?next=" not in response.url:
            yield f"it leads to {response.url}"
        if is_refused and response.changed:
            yield "something changed"
        hidden = [] if caller.name in (*VIEWERS, "host") else [SECRET, *[PROJECT] * (PROJECT not in str(vars(call)))]
        hidden += [] if caller.name in ADMINS else [FOR_ADMINS, self.sample.project.webhook.secret]
        hidden += [] if caller.name in OPERATORS or call.rightful == ANYONE else ["/welcome/", "--token"]
        yield from (f"it tells {text}" for text in hidden if text in response.all_text)

    def other_methods(self):
        """Those of each route that no call uses, with a caller who would get through."""
        known = {(call.method, call.route) for call in self.calls}
        for route, call in {call.route: call for call in self.calls}.items():
            name = "host" if "worker/" in route else "operator"
            caller = next(it for it in self.callers if it.name == name and (it.session or call.takes_tokens))
            for method in METHODS if route not in ANY_METHOD else ():
                if (method, route) not in known:
                    yield routes.Call(method, call.path, ()), caller


def refusal_of(call, name):
    is_for_hosts = "/worker/" in call.path
    if name in call.refusals:
        return call.refusals[name]
    if name not in (HOSTS if is_for_hosts else USERS):
        return 401 if call.takes_tokens else 302
    return 409 if is_for_hosts else 404 if name == "outsider" else 403


@pytest.fixture
def walk(monkeypatch):
    monkeypatch.setattr(artifacts, "as_onnx", lambda stored: SECRET.encode())  # the files hold no real network
    return Walk(SampleProject(SECRET, monkeypatch))


def test_each_route_works_for_those_with_the_right_and_gives_nothing_to_others(walk):
    unknown = routes.every_route() - {call.route for call in walk.calls} - {NO_PAGE}
    faults = [f"routes.py has no call to {route}" for route in unknown]
    for call, caller in walk.other_methods():
        if walk.make(call, caller).status_code != 405:
            faults.append(f"routes.py has no call to {call}")
    faults += [fault for call in walk.calls for fault in walk.faults_of(call)]
    assert not faults, "\n".join(faults)


@contextlib.asynccontextmanager
async def opened(path, caller, origin="http://testserver"):
    headers = {"host": "testserver", "origin": origin, "authorization": f"Bearer {caller.token}"}
    headers["cookie"] = f"{settings.SESSION_COOKIE_NAME}={caller.session}"
    encoded = [(name.encode(), value.encode()) for name, value in headers.items()]
    socket = ApplicationCommunicator(asgi.application, {"type": "websocket", "path": path, "headers": encoded})
    await socket.send_input({"type": "websocket.connect"})
    yield socket
    await socket.send_input({"type": "websocket.disconnect", "code": 1000})
    await socket.wait(30)


@async_to_sync
async def first_word(*where, **how):
    """The first message, or None if the socket is closed without one."""
    async with opened(*where, **how) as socket:
        message = await socket.receive_output(30)
        return (await socket.receive_output(30) if message["type"] == "websocket.accept" else message).get("text")


def test_each_websocket_speaks_only_to_the_projects_people_while_they_are_signed_in(walk, monkeypatch):
    run = walk.sample.running.pk
    paths = {"ws/runs/<int:pk>/": f"/ws/runs/{run}/"}
    assert routes.every_route(urls.websocket_urlpatterns) == set(paths)
    viewer = next(it for it in walk.callers if it.name == "viewer" and it.session)
    for caller in (it for it in walk.callers if not (it.name in VIEWERS and it.session)):
        caller.use(walk.client)
        assert [first_word(path, caller) for path in paths.values()] == [None] * len(paths), caller
    assert live.watched_runs([run]) == []

    @async_to_sync
    async def last_word_after_signing_out(path):
        async with opened(path, viewer) as socket:
            assert (await socket.receive_output(30))["type"] == "websocket.accept"
            viewer.use(walk.client)
            await database_sync_to_async(walk.client.post)("/sign-out/")
            for _ in range(200):
                if (message := await socket.receive_output(30))["type"] == "websocket.close":
                    return message["code"]
            return "still open"

    monkeypatch.setattr(consumers, "TICK_SECONDS", 0.05)
    for path in paths.values():
        assert SECRET in first_word(path, viewer)
        for origin in ("http://testserver:1", "http://elsewhere.invalid", "null", "http://[", ""):
            assert first_word(path, viewer, origin) is None, origin
        assert last_word_after_signing_out(path) == consumers.DELETED
