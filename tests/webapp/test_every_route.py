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
from triga.interop.policy_export import ExportedPolicy
from triga.webapp import asgi, urls
from triga.webapp.accounts import services as accounts
from triga.webapp.accounts.models import Token, User
from triga.webapp.experiments.files import downloads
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
    revocation: tuple[QuerySet, dict] | None = None  # This update ends the caller's rights.

    def __str__(self):
        return f"{self.name} by {'token' if self.token else 'cookie'}"

    def use(self, client):
        """One client serves all, since each new one would set up the middleware again."""
        client.cookies.clear()
        client.cookies[settings.SESSION_COOKIE_NAME] = self.session
        client.defaults = {"HTTP_TRIGA_PROTOCOL": PROTOCOL_HEADERS["Triga-Protocol"]}
        client.defaults |= {"HTTP_AUTHORIZATION": f"Bearer {self.token}"} if self.token else {}
        if self.revocation:
            self.revocation[0].update(**self.revocation[1])


def session_of(user):
    client = Client()
    client.force_login(user)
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
    yield Caller("revoked host", token, revocation=(Host.objects.filter(pk=sample.host.record.pk), {"revoked": True}))
    yield Caller("invited host", membership.invite(sample.operator))


def dump_rows():
    found = {model: list(model.objects.order_by("pk").values()) for model in apps.get_models() if is_kept(model)}
    for token in found[Token]:
        del token["last_used"]  # a refused request is a use too
    return found


def is_kept(model):
    return model._meta.app_label not in ("sessions", "contenttypes", "auth")


class RouteChecker:
    """Each call is made in a transaction that is rolled back, so all find the same data."""

    def __init__(self, sample):
        self.sample, self.client, self.callers = sample, Client(), list(callers_in(sample))
        self.calls = list(routes.calls(sample))
        self.client.post("/sign-in/", {"username": "a", "password": "b"}, REMOTE_ADDR=routes.LOCKED_ADDRESS)
        sample.host.commands()
        self._rows = dump_rows()

    def make(self, call, caller):
        """Returns the response, with the added attributes error_messages, all_text and changed."""
        statements, files = [], default_storage.listdir("")

        def record(execute, sql, *more):
            statements.append(sql)
            return execute(sql, *more)

        with transaction.atomic():
            caller.use(self.client)
            with connection.execute_wrapper(record):
                response = call.send(self.client)
            response.error_messages = [
                str(message)
                for message in messages.get_messages(response.wsgi_request)
                if message.level == messages.ERROR
            ]
            response.all_text = (
                f"{content_of(response).decode(errors='replace')} {response.headers} {response.error_messages}"
            )
            wrote = any(
                sql.startswith(("INSERT", "UPDATE", "DELETE")) and "django_session" not in sql for sql in statements
            )
            response.changed = (wrote and dump_rows() != self._rows) or files != default_storage.listdir("")
            response.changed |= bool(connection.run_on_commit or self.sample.host.commands())
            transaction.set_rollback(True)
        return response

    def faults_of(self, call):
        callers = [caller for caller in self.callers if call.takes_tokens or caller.session or caller.name not in USERS]
        first = next(caller for caller in callers if caller.name == call.allowed[0])
        yield from (f"{call}, as {first}: {fault}" for fault in self._faults_for_allowed(call, first))
        for caller in callers:
            is_refused = call.allowed != ANYONE and caller.name not in call.allowed
            if is_refused or caller.name in ("viewer", "outsider"):  # what these two may call must not tell too much
                yield from (
                    f"{call}, as {caller}: {fault}" for fault in self._faults_for_other(call, caller, is_refused)
                )

    def _faults_for_allowed(self, call, caller):
        response = self.make(call, caller)
        if response.status_code >= 400 or response.error_messages or "?next=" in response.get("Location", ""):
            yield f"it answers {response.status_code} {response.error_messages or response.all_text[-400:]}"
        if response.changed != (call.method != "GET" if call.changes is None else call.changes):
            yield f"changed is {response.changed}"
        if call.shows and SECRET not in response.all_text:
            yield "it shows nothing that could leak"
        if "script-src 'self';" not in f"{response['Content-Security-Policy']};":
            yield "it has no strict content security policy"

    def _faults_for_other(self, call, caller, is_refused):
        response = self.make(call, caller)
        expected = expected_refusal(call, caller.name)
        if is_refused and response.status_code != expected:
            yield f"it answers {response.status_code}, not {expected}"
        if is_refused and response.status_code == 302 and caller.name not in USERS and "?next=" not in response.url:
            yield f"it leads to {response.url}"
        if is_refused and response.changed:
            yield "something changed"
        hidden = []
        if caller.name not in (*VIEWERS, "host"):
            hidden.append(SECRET)
            if PROJECT not in str(vars(call)):
                hidden.append(PROJECT)
        if caller.name not in ADMINS:
            hidden += [FOR_ADMINS, self.sample.project.webhook.secret]
        if caller.name not in OPERATORS and call.allowed != ANYONE:
            hidden += ["/welcome/", "--token"]
        yield from (f"it tells {text}" for text in hidden if text in response.all_text)

    def other_methods(self):
        """Yields a call for each method of a route that routes.py lacks, with a caller who would be allowed."""
        known = {(call.method, call.route) for call in self.calls}
        for route, call in {call.route: call for call in self.calls}.items():
            name = "host" if "worker/" in route else "operator"
            caller = next(
                caller for caller in self.callers if caller.name == name and (caller.session or call.takes_tokens)
            )
            for method in METHODS if route not in ANY_METHOD else ():
                if (method, route) not in known:
                    yield routes.Call(method, call.path, ()), caller


def expected_refusal(call, name):
    is_for_hosts = "/worker/" in call.path
    if name in call.refusals:
        return call.refusals[name]
    if name not in (HOSTS if is_for_hosts else USERS):
        return 401 if call.takes_tokens else 302
    if is_for_hosts:
        return 409
    return 404 if name == "outsider" else 403


@pytest.fixture
def checker(monkeypatch):
    exported = ExportedPolicy(SECRET.encode(), SECRET.encode())
    monkeypatch.setattr(downloads, "export_policy", lambda *arguments: exported)  # the files hold no real network
    return RouteChecker(SampleProject(SECRET, monkeypatch))


def test_each_route_works_for_those_with_the_right_and_gives_nothing_to_others(checker):
    unknown = routes.every_route() - {call.route for call in checker.calls} - {NO_PAGE}
    faults = [f"routes.py has no call to {route}" for route in unknown]
    for call, caller in checker.other_methods():
        if checker.make(call, caller).status_code != 405:
            faults.append(f"routes.py has no call to {call}")
    faults += [fault for call in checker.calls for fault in checker.faults_of(call)]
    assert not faults, "\n".join(faults)


@contextlib.asynccontextmanager
async def open_socket(path, caller, origin="http://testserver"):
    headers = {"host": "testserver", "origin": origin, "authorization": f"Bearer {caller.token}"}
    headers["cookie"] = f"{settings.SESSION_COOKIE_NAME}={caller.session}"
    encoded = [(name.encode(), value.encode()) for name, value in headers.items()]
    socket = ApplicationCommunicator(asgi.application, {"type": "websocket", "path": path, "headers": encoded})
    await socket.send_input({"type": "websocket.connect"})
    yield socket
    await socket.send_input({"type": "websocket.disconnect", "code": 1000})
    await socket.wait(30)


@async_to_sync
async def first_message(*where, **how):
    """Returns the first message, or None if the socket is closed without one."""
    async with open_socket(*where, **how) as socket:
        message = await socket.receive_output(30)
        return (await socket.receive_output(30) if message["type"] == "websocket.accept" else message).get("text")


def test_each_websocket_speaks_only_to_the_projects_people_while_they_are_signed_in(checker, monkeypatch):
    run = checker.sample.running.pk
    paths = {"ws/runs/<int:pk>/": f"/ws/runs/{run}/"}
    assert routes.every_route(urls.websocket_urlpatterns) == set(paths)
    viewer = next(caller for caller in checker.callers if caller.name == "viewer" and caller.session)
    for caller in (caller for caller in checker.callers if not (caller.name in VIEWERS and caller.session)):
        caller.use(checker.client)
        assert [first_message(path, caller) for path in paths.values()] == [None] * len(paths), caller
    assert live.watched_runs([run]) == []

    @async_to_sync
    async def close_code_after_signing_out(path):
        async with open_socket(path, viewer) as socket:
            assert (await socket.receive_output(30))["type"] == "websocket.accept"
            viewer.use(checker.client)
            await database_sync_to_async(checker.client.post)("/sign-out/")
            for _ in range(200):
                message = await socket.receive_output(30)
                if message["type"] == "websocket.close":
                    return message["code"]
            return "still open"

    monkeypatch.setattr(consumers, "TICK_SECONDS", 0.05)
    for path in paths.values():
        assert SECRET in first_message(path, viewer)
        for origin in ("http://testserver:1", "http://elsewhere.invalid", "null", "http://[", ""):
            assert first_message(path, viewer, origin) is None, origin
        assert close_code_after_signing_out(path) == consumers.DELETED
