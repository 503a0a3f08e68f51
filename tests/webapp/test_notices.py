import hashlib
import hmac
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from django.utils import timezone

from triga.webapp.accounts.models import Role
from triga.webapp.notices import courier
from triga.webapp.notices.models import Delivery
from triga.workers.protocol import Ended

ROUTE = "/api/v1/projects/default/webhook"


@pytest.fixture
def receiver():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.received.append((self.headers, self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(server.statuses.pop(0) if server.statuses else 204)
            self.send_header("Location", f"{server.url}/elsewhere")
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url, server.received, server.statuses = f"http://localhost:{server.server_port}/hook", [], []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def deliver(monkeypatch):
    """Makes every try that is waiting, and lets the controller make none."""
    send_due = courier.send_due
    monkeypatch.setattr(courier, "send_due", list)

    def deliver():
        Delivery.objects.update(due=timezone.now())
        for thread in send_due():
            thread.join()

    return deliver


def aim(browser, url, **more):
    return browser.put(ROUTE, {"url": url, **more}, "application/json")


def test_an_experiment_is_told_once_when_its_last_run_ends_and_signed(browser, host, launch, receiver, deliver, person):
    secret = aim(browser, receiver.url, may_be_local=True).json()["secret"]
    first, second = launch(seeds=[1, 2], name="<!channel>").experiment.runs.all()
    host.report(host.take(first).pk, 2, Ended(state="finished", eval_mean=12.5))
    assert browser.get("/api/v1/endings").json() == []
    host.report(host.take(second).pk, 2, Ended(state="failed", cause="diverged", reason="NaN"))
    for _ in range(2):
        deliver()
    ((headers, body),) = receiver.received
    assert headers["Triga-Signature"] == f"sha256={hmac.new(secret.encode(), body, hashlib.sha256).hexdigest()}"
    sent = json.loads(body)
    assert sent["text"] == "&lt;!channel&gt; has ended: 1 finished, 1 failed. Final evaluation 12.5."
    assert [(run["status"], run["reason"]) for run in sent["runs"]] == [("finished", ""), ("failed", "NaN")]
    assert sent["url"] == f"http://testserver/experiments/{first.experiment_id}/"

    (ending,) = browser.get("/api/v1/endings?after=0&mine=true").json()
    assert browser.get("/api/v1/endings", {"after": ending["id"]}).json() == []
    assert person("ada", "default", Role.VIEWER).browser.get("/api/v1/endings?mine=true").json() == []
    assert person("eve", "other", Role.ADMIN).browser.get("/api/v1/endings").json() == []


@pytest.mark.parametrize(
    ("statuses", "tries", "result"),
    [
        ([503, 429], 3, "Delivered."),
        ([500] * 9, 5, "It answered 500."),
        ([404], 1, "It answered 404."),
        ([307], 1, "307."),
    ],
)
def test_a_busy_receiver_is_tried_again_and_no_redirect_is_followed(
    browser, receiver, deliver, statuses, tries, result
):
    receiver.statuses = list(statuses)
    aim(browser, receiver.url, may_be_local=True)
    browser.post(f"{ROUTE}/trial")
    for _ in range(7):
        deliver()
    assert (len(receiver.received), len({body for _, body in receiver.received})) == (tries, 1)
    assert browser.get(ROUTE).json()["last_result"].endswith(result)


def test_only_an_operator_lets_it_reach_the_servers_own_network(browser, person, receiver, deliver):
    boss, member = (person(name, "default", role).browser for name, role in (("bob", Role.ADMIN), ("ada", Role.MEMBER)))
    assert aim(boss, receiver.url, may_be_local=True).status_code == aim(member, receiver.url).status_code == 403
    aim(browser, f"{receiver.url}/allowed", may_be_local=True)
    page = f"/projects/{boss.get('/projects/').context['rows'][0][0].pk}/"
    assert receiver.url not in member.get(page).text + member.get(ROUTE).text
    boss.post(f"{page}webhook/", {"url": receiver.url, "may_be_local": "on"})
    boss.post(f"{page}webhook/", {"trial": ""})
    deliver()
    assert (receiver.received, "An operator can allow it" in boss.get(page).text) == ([], True)
    for bad in (
        "ftp://localhost",
        "localhost",
        "http://",
        "http://localhost:99999",
        "http://local\nhost",
        "http://\ud800",
    ):
        assert aim(boss, bad).status_code == 422, bad


def test_what_counts_as_public():
    """Nothing is sent to these."""
    local = (
        "127.0.0.1",
        "10.1.2.3",
        "169.254.0.9",
        "100.64.0.1",
        "0.0.0.0",
        "::1",
        "fe80::1",
        "::ffff:10.0.0.1",
        "64:ff9b::a00:1",
    )
    assert ([each for each in local if courier.is_public(each)], courier.is_public("1.2.3.4")) == ([], True)
