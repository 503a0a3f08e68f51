import contextlib
import hashlib
import hmac
import json
import socket
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import psutil
import pytest
from django.utils import timezone

from triga.core.protocol import Ended
from triga.webapp.accounts.models import AuditEntry, Role
from triga.webapp.notifications import addresses, webhook_delivery
from triga.webapp.notifications.models import Delivery

ROUTE = "/api/v1/projects/default/webhook"


@pytest.fixture(autouse=True)
def dns_answers(monkeypatch):
    """Holds the addresses that each name resolves to, one list for each look-up. No DNS query leaves the machine."""
    answers, resolve = {}, socket.getaddrinfo

    def look_up(name, port, family=0, type=0, *_):  # noqa: A002
        if name in answers:
            hosts = answers[name].pop(0)
        elif name == "localhost":
            hosts = ["127.0.0.1"]
        else:
            hosts = [name]
        return [entry for host in hosts for entry in resolve(host, port, family, type, 0, socket.AI_NUMERICHOST)]

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    return answers


@pytest.fixture
def receiver():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.received.append((self.headers, self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(server.statuses.pop(0) if server.statuses else 204)
            with contextlib.suppress(OSError):
                for _ in range(server.slow_headers):
                    self.send_header("Wait", "fields")
                    self.flush_headers()
                    time.sleep(0.05)
            self.send_header("Location", f"{server.url}/elsewhere")
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url = f"http://localhost:{server.server_port}/hook"
        server.received, server.statuses = [], []
        server.slow_headers = 0
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def deliver(monkeypatch):
    """Returns a function that tries every pending delivery. The controller itself tries none."""
    send_due = webhook_delivery.send_due
    monkeypatch.setattr(webhook_delivery, "send_due", list)

    def deliver():
        Delivery.objects.update(due=timezone.now())
        for thread in send_due():
            thread.join()

    return deliver


def set_webhook(browser, url, **fields):
    return browser.put(ROUTE, {"url": url, **fields}, "application/json")


def test_one_signed_notification_is_sent_when_an_experiments_last_run_ends(
    browser, host, launch, receiver, deliver, person
):
    secret = set_webhook(browser, receiver.url, may_be_local=True).json()["secret"]
    first, second = launch(seeds=[1, 2], name="<!channel>").experiment.runs.all()
    host.report(host.start_run(first).pk, 2, Ended(state="finished", eval_mean=12.5))
    assert browser.get("/api/v1/endings").json() == []
    host.report(host.start_run(second).pk, 2, Ended(state="failed", cause="diverged", reason="NaN"))
    for _ in range(2):
        deliver()
    ((headers, body),) = receiver.received
    assert headers["Triga-Signature"] == f"sha256={hmac.new(secret.encode(), body, hashlib.sha256).hexdigest()}"
    sent = json.loads(body)
    assert sent["text"] == "&lt;!channel&gt; has ended: 1 finished, 1 failed. Final evaluation 12.5."
    assert [(run["status"], run["reason"]) for run in sent["runs"]] == [("finished", ""), ("failed", "NaN")]
    assert sent["url"] == f"http://testserver/experiments/{first.experiment_id}/"

    (notification,) = browser.get("/api/v1/endings?after=0&mine=true").json()
    assert browser.get("/api/v1/endings", {"after": notification["id"]}).json() == []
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
    set_webhook(browser, receiver.url, may_be_local=True)
    browser.post(f"{ROUTE}/trial")
    for _ in range(7):
        deliver()
    assert (len(receiver.received), len({body for _, body in receiver.received})) == (tries, 1)
    assert browser.get(ROUTE).json()["last_result"].endswith(result)


def test_only_an_operator_can_let_a_webhook_reach_the_servers_own_network(browser, person, receiver, deliver):
    project_admin = person("bob", "default", Role.ADMIN).browser
    member = person("ada", "default", Role.MEMBER).browser
    assert (
        set_webhook(project_admin, receiver.url, may_be_local=True).status_code
        == set_webhook(member, receiver.url).status_code
        == 403
    )
    set_webhook(browser, f"{receiver.url}/allowed", may_be_local=True)
    assert AuditEntry.objects.first().action.endswith("at localhost, which may be on the server's own network")
    assert (
        set_webhook(project_admin, receiver.url, may_be_local=True).status_code == 403
    )  # The permission is for one URL.
    page = f"/projects/{project_admin.get('/projects/').context['rows'][0][0].pk}/"
    assert receiver.url not in member.get(page).text + member.get(ROUTE).text
    project_admin.post(f"{page}webhook/", {"url": receiver.url, "may_be_local": "on"})
    project_admin.post(f"{page}webhook/", {"trial": ""})
    deliver()
    assert receiver.received == []
    assert "An operator can allow it" in project_admin.get(page).text
    for bad_url in (
        "ftp://localhost",
        "localhost",
        "http://",
        "http://localhost:99999",
        "http://local\nhost",
        "http://\ud800",
    ):
        assert set_webhook(project_admin, bad_url).status_code == 422, bad_url


def send_test_message(browser, deliver, url, **fields):
    set_webhook(browser, url, **fields)
    browser.post(f"{ROUTE}/trial")
    deliver()
    return browser.get(ROUTE).json()["last_result"]


def test_no_spelling_of_a_local_address_gets_through(browser, receiver, deliver, dns_answers):
    dns_answers["inner.invalid"] = [["127.0.0.1"]]
    for host in ("2130706433", "0x7f.1", "127.1", "[::ffff:127.0.0.1]", "[::ffff:7f00:1]", "a.b@inner.invalid"):
        result = send_test_message(browser, deliver, f"http://{host}:{receiver.server_port}/")
        assert result.endswith("An operator can allow it."), host
    assert receiver.received == []


def test_a_name_is_resolved_once_and_each_of_its_addresses_is_checked(
    browser, receiver, deliver, dns_answers, monkeypatch
):
    """Both addresses are the receiver's, and one of them is treated as public."""
    public, local = "127.0.0.1", "::ffff:127.0.0.1"
    monkeypatch.setattr(webhook_delivery, "is_public", lambda address: address == public)
    dns_answers["changing.invalid"] = [[public], [public, local]]
    url = f"http://changing.invalid:{receiver.server_port}/"
    assert send_test_message(browser, deliver, url).endswith("Delivered.")
    assert len(dns_answers["changing.invalid"]) == 1
    assert send_test_message(browser, deliver, url).endswith("An operator can allow it.")
    assert [headers["Host"] for headers, _ in receiver.received] == [f"changing.invalid:{receiver.server_port}"]


def test_a_receiver_that_answers_too_slowly_is_cut_off(browser, receiver, deliver, monkeypatch):
    monkeypatch.setattr(webhook_delivery, "_TIMEOUT_SECONDS", 0.3)
    receiver.slow_headers = 100
    assert "could not be reached" in send_test_message(browser, deliver, receiver.url, may_be_local=True)


def test_a_name_makes_no_mention_link_or_second_line_in_a_chat(browser, host, launch, receiver, deliver):
    set_webhook(browser, receiver.url, may_be_local=True)
    host.report(host.start_run(launch(name="@all\n# ![a](b) <@c>")).pk, 2, Ended(state="finished"))
    deliver()
    text = json.loads(receiver.received[0][1])["text"].replace("\N{ZERO WIDTH SPACE}", "|")
    assert text == "@|all # ![a]|(b) &lt;@|c&gt; has ended: finished."


def test_private_wrapped_and_neighbouring_addresses_are_not_public(monkeypatch):
    """These addresses are only classified. Nothing is sent to them."""
    interface = [
        SimpleNamespace(family=socket.AF_INET, address="1.2.3.4", netmask="255.255.255.0"),
        SimpleNamespace(family=socket.AF_INET6, address="2a00:1:2:3::4", netmask=":".join(["ffff"] * 8)),
        SimpleNamespace(family=socket.AF_INET6, address="fe80::1%eth0", netmask=None),
        SimpleNamespace(family=psutil.AF_LINK, address="02:00:00:00:00:01", netmask=None),
    ]
    monkeypatch.setattr(psutil, "net_if_addrs", lambda: {"eth0": interface})
    private = ["127.0.0.1", "10.1.2.3", "169.254.0.9", "100.64.0.1", "0.0.0.0", "192.0.0.99", "224.0.1.1"]
    private += ["::", "::1", "fe80::1%eth0", "fec0::1", "fd00::1"]
    wrapped = ["::ffff:10.0.0.1", "::10.0.0.1", "64:ff9b::a00:1", "64:ff9b:1::1", "2002:a00:1::", "2001::a00:1"]
    neighbours = ["1.2.3.4", "1.2.3.200", "::ffff:1.2.3.200", "2a00:1:2:3::99"]
    public = ["1.2.4.4", "2a00:1:2:4::4"]
    assert list(filter(addresses.is_public, private + wrapped + neighbours + public)) == public
