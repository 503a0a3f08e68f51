"""No request can be larger than its route allows, whoever sends it and whatever it declares."""

import json
import re

from asgiref.sync import async_to_sync
from django.conf import settings
from django.core.files.uploadedfile import SimpleUploadedFile

from tests.webapp import routes
from tests.webapp.sample_project import SampleProject
from tests.webapp.test_every_route import callers_in
from triga.webapp import asgi
from triga.webapp.accounts.models import User
from triga.webapp.middleware import guards

MB, GB = 2**20, 2**30
MEMBERS = {"operator", "admin", "owner", "colleague", "outsider"}  # of some project
LARGER = {
    ("PUT", "api/v1/worker/attempts/<int:pk>/artifacts/<name>"): (64 * GB, {"host"}),
    ("PUT", "api/v1/worker/recordings/<int:pk>/video"): (GB, {"host"}),
    ("PUT", "api/v1/worker/probes/<int:pk>/module-snapshot"): (60 * 10**6, {"host"}),
    ("PUT", "api/v1/uploads/<int:pk>/artifacts/<name>"): (64 * GB, {"owner"}),
    ("POST", "api/v1/code"): (60 * 10**6, MEMBERS),
    ("POST", "api/v1/imports"): (64 * MB, MEMBERS),
    ("POST", "import/"): (64 * MB, MEMBERS),
}


async def _accepting(scope, receive, send):
    await send({"type": "http.response.start", "status": 200})
    await send({"type": "http.response.body", "body": b"{}"})


@async_to_sync
async def answer(method, address, headers, blocks=(), application=asgi.application):
    """The status and the detail, and how many blocks of the body were taken in."""
    path, _, query = address.partition("?")
    encoded = [(name.encode(), str(value).encode("latin-1")) for name, value in headers]
    scope = {"type": "http", "method": method, "path": path, "query_string": query.encode(), "headers": encoded}
    left, sent = list(blocks), []

    async def receive():
        return {"type": "http.request", "body": left.pop(0), "more_body": bool(left)}

    async def send(message):
        sent.append(message)

    await application(scope, receive, send)
    start, body = sent
    return start["status"], json.loads(body["body"]).get("detail"), len(blocks) - len(left)


def status_of(method, path, caller, length):
    headers = [("content-length", length), ("cookie", f"{settings.SESSION_COOKIE_NAME}={caller.session}")]
    headers.append(("authorization", f"Bearer {caller.token}"))
    return answer(method, path, headers, application=guards.limit_bodies(_accepting))[0]


def test_each_route_takes_a_megabyte_and_the_uploads_more_only_from_those_who_are_awaited(client, monkeypatch):
    world = SampleProject("any", monkeypatch)
    callers, calls = list(callers_in(world)), list(routes.calls(world))
    paths = {route: "/" + re.sub("<[^>]+>", "1", route) for route in routes.every_route()}
    paths |= {call.route: call.path for call in calls}
    owner, host = (next(it for it in callers if it.name == name) for name in ("owner", "host"))
    for route, path in paths.items():
        caller = host if "worker/" in route else owner
        assert status_of("POST", path, caller, MB) == 200
        for method in routes.METHODS:
            if (method, route) not in LARGER:
                assert status_of(method, path, caller, MB + 1) == 413, (method, route)

    def who_may(method, route, length, callers):
        return {it.name for it in callers if status_of(method, paths[route], it, length) == 200}

    in_force = [it for it in callers if not it.shut_out]
    for (method, route), (limit, names) in LARGER.items():
        assert who_may(method, route, MB + 1, in_force) == who_may(method, route, limit, in_force) == names, route
        assert who_may(method, route, limit + 1, in_force) == set(), route

    User.objects.filter(pk=world.owner.pk).update(password="reset")
    ended = [it for it in callers if it.shut_out or (it.name == "owner" and it.session)]
    for caller in ended:
        caller.use(client)
    assert [who_may(*key, MB + 1, ended) for key in LARGER] == [set()] * len(LARGER)


def test_a_request_must_declare_its_length_and_keep_to_it():
    for lengths in (["-1"], ["1e9"], ["+5"], ["1_0"], ["\xb2"], [""], ["9" * 5000], [2 * MB, 1]):
        status, detail, _ = answer("POST", "/sign-in/", [("content-length", each) for each in lengths])
        assert (status, detail) == (400, "Content-Length must be one whole number of bytes."), lengths
    assert answer("POST", "/sign-in/", [("transfer-encoding", "chunked")])[0] == 411
    blocks = [b"x" * 10] * 100
    assert answer("POST", "/sign-in/", [("content-length", MB + 1)], blocks)[::2] == (413, 0)
    longer = "The body is longer than its Content-Length."
    assert answer("POST", "/sign-in/", [("content-length", 25)], blocks) == (400, longer, 3)
    assert answer("GET", "/sign-in/", [], blocks) == (400, longer, 1)


def test_a_form_with_too_many_fields_or_files_is_told_so(browser):
    def files(count):
        return {"name": "old", "files": [SimpleUploadedFile("a.csv", b"x") for _ in range(count)]}

    for path in ("/import/", "/api/v1/imports?name=old"):
        assert browser.post(path, files(500)).status_code == 422
        for form in (files(501), {"field": ["x"] * 1001}):
            refused = browser.post(path, form)
            assert (refused.status_code, "up to 1,000 fields and 500 files" in refused.text) == (400, True)
