"""No request can be larger than its route allows, whoever sends it and whatever it declares."""

import json
import re
from typing import NamedTuple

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
MEMBERS = {"operator", "admin", "owner", "colleague", "outsider"}  # Each is a member of some project.
UPLOAD_LIMITS = {
    ("PUT", "api/v1/worker/attempts/<int:pk>/artifacts/<name>"): (64 * GB, {"host"}),
    ("PUT", "api/v1/worker/recordings/<int:pk>/video"): (GB, {"host"}),
    ("PUT", "api/v1/worker/probes/<int:pk>/module-snapshot"): (60 * 10**6, {"host"}),
    ("PUT", "api/v1/uploads/<int:pk>/artifacts/<name>"): (64 * GB, {"owner"}),
    ("POST", "api/v1/code"): (60 * 10**6, MEMBERS),
    ("POST", "api/v1/imports"): (64 * MB, MEMBERS),
    ("POST", "api/v1/model-imports"): (64 * MB, MEMBERS),
    ("POST", "import/"): (64 * MB, MEMBERS),
}


async def _accepting(scope, receive, send):
    await send({"type": "http.response.start", "status": 200})
    await send({"type": "http.response.body", "body": b"{}"})


class Reply(NamedTuple):
    status: int
    detail: str | None
    blocks_read: int  # This many blocks of the request's body were read.


@async_to_sync
async def send_request(method, address, headers, blocks=(), application=asgi.application):
    path, _, query = address.partition("?")
    encoded = [(name.encode(), str(value).encode("latin-1")) for name, value in headers]
    scope = {"type": "http", "method": method, "path": path, "query_string": query.encode(), "headers": encoded}
    unread, sent = list(blocks), []

    async def receive():
        return {"type": "http.request", "body": unread.pop(0), "more_body": bool(unread)}

    async def send(message):
        sent.append(message)

    await application(scope, receive, send)
    start, body = sent
    return Reply(start["status"], json.loads(body["body"]).get("detail"), len(blocks) - len(unread))


def status_of(method, path, caller, length):
    headers = [("content-length", length), ("cookie", f"{settings.SESSION_COOKIE_NAME}={caller.session}")]
    headers.append(("authorization", f"Bearer {caller.token}"))
    return send_request(method, path, headers, application=guards.limit_bodies(_accepting)).status


def test_each_route_accepts_a_megabyte_and_upload_routes_more_only_from_authorised_callers(client, monkeypatch):
    sample = SampleProject("any", monkeypatch)
    callers, calls = list(callers_in(sample)), list(routes.calls(sample))
    paths = {route: "/" + re.sub("<[^>]+>", "1", route) for route in routes.every_route()}
    paths |= {call.route: call.path for call in calls}
    owner, host = (next(caller for caller in callers if caller.name == name) for name in ("owner", "host"))
    for route, path in paths.items():
        caller = host if "worker/" in route else owner
        assert status_of("POST", path, caller, MB) == 200
        for method in routes.METHODS:
            if (method, route) not in UPLOAD_LIMITS:
                assert status_of(method, path, caller, MB + 1) == 413, (method, route)

    def accepted_names(method, route, length, callers):
        return {caller.name for caller in callers if status_of(method, paths[route], caller, length) == 200}

    valid_callers = [caller for caller in callers if not caller.revocation]
    for (method, route), (limit, names) in UPLOAD_LIMITS.items():
        assert (
            accepted_names(method, route, MB + 1, valid_callers)
            == accepted_names(method, route, limit, valid_callers)
            == names
        ), route
        assert accepted_names(method, route, limit + 1, valid_callers) == set(), route

    User.objects.filter(pk=sample.owner.pk).update(password="reset")
    revoked_callers = [caller for caller in callers if caller.revocation or (caller.name == "owner" and caller.session)]
    for caller in revoked_callers:
        caller.use(client)
    assert [accepted_names(*key, MB + 1, revoked_callers) for key in UPLOAD_LIMITS] == [set()] * len(UPLOAD_LIMITS)


def test_a_request_must_declare_its_length_and_keep_to_it():
    for lengths in (["-1"], ["1e9"], ["+5"], ["1_0"], ["\xb2"], [""], ["9" * 5000], [2 * MB, 1]):
        status, detail, _ = send_request("POST", "/sign-in/", [("content-length", length) for length in lengths])
        assert (status, detail) == (400, "Content-Length must be one whole number of bytes."), lengths
    assert send_request("POST", "/sign-in/", [("transfer-encoding", "chunked")]).status == 411
    blocks = [b"x" * 10] * 100
    too_large = send_request("POST", "/sign-in/", [("content-length", MB + 1)], blocks)
    assert (too_large.status, too_large.blocks_read) == (413, 0)
    longer = "The body is longer than its Content-Length."
    assert send_request("POST", "/sign-in/", [("content-length", 25)], blocks) == (400, longer, 3)
    assert send_request("GET", "/sign-in/", [], blocks) == (400, longer, 1)


def test_a_form_with_too_many_fields_or_files_is_told_so(browser):
    def files(count):
        return {"name": "old", "files": [SimpleUploadedFile("a.csv", b"x") for _ in range(count)]}

    for path in ("/import/", "/api/v1/imports?name=old"):
        assert browser.post(path, files(500)).status_code == 422
        for form in (files(501), {"field": ["x"] * 1001}):
            refused = browser.post(path, form)
            assert refused.status_code == 400
            assert "up to 1,000 fields and 500 files" in refused.text
