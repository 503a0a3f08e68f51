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
def names(monkeypatch):
    """What each name resolves to, in turn. No question leaves the machine."""
    answers, resolve = {}, socket.getaddrinfo

    def look_up(name, port, family=0, type=0, *more):  # noqa: A002
        found = answers[name].pop(0) if name in answers else ["127.0.0.1" if name == "localhost" else name]
        return [each for address in found for each in resolve(address, port, family, type, 0, socket.AI_NUMERICHOST)]

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    return answers


@pytest.fixture
def receiver():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.received.append((self.headers, self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(server.statuses.pop(0) if server.statuses else 204)
            with contextlib.suppress(OSError):
                for _ in range(server.drips):
                    self.send_header("Wait", "more")
                    self.flush_headers()
                    time.sleep(0.05)
            self.send_header("Location", f"{server.url}/elsewhere")
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url, server.received, server.statuses = f"http://localhost:{server.server_port}/hook", [], []
        server.drips = 0
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def deliver(monkeypatch):
    """Makes every try that is waiting, and lets the controller make none."""
    send_due = webhook_delivery.send_due
    monkeypatch.setattr(webhook_delivery, "send_due", list)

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
    assert AuditEntry.objects.first().action.endswith("at localhost, which may be on the server's own network")
    assert aim(boss, receiver.url, may_be_local=True).status_code == 403  # the leave is for that very address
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


def result_of_a_trial(browser, deliver, url, **more):
    aim(browser, url, **more)
    browser.post(f"{ROUTE}/trial")
    deliver()
    return browser.get(ROUTE).json()["last_result"]


def test_no_spelling_of_a_local_address_gets_through(browser, receiver, deliver, names):
    names["inner.invalid"] = [["127.0.0.1"]]
    for host in ("2130706433", "0x7f.1", "127.1", "[::ffff:127.0.0.1]", "[::ffff:7f00:1]", "a.b@inner.invalid"):
        result = result_of_a_trial(browser, deliver, f"http://{host}:{receiver.server_port}/")
        assert result.endswith("An operator can allow it."), host
    assert receiver.received == []


def test_a_name_is_resolved_once_and_each_of_its_addresses_is_checked(browser, receiver, deliver, names, monkeypatch):
    """Both addresses are the receiver's, and one of them plays a public one."""
    public, local = "127.0.0.1", "::ffff:127.0.0.1"
    monkeypatch.setattr(webhook_delivery, "is_public", public.__eq__)
    names["fickle.invalid"] = [[public], [public, local]]
    url = f"http://fickle.invalid:{receiver.server_port}/"
    assert result_of_a_trial(browser, deliver, url).endswith("Delivered.")
    assert len(names["fickle.invalid"]) == 1
    assert result_of_a_trial(browser, deliver, url).endswith("An operator can allow it.")
    assert [headers["Host"] for headers, _ in receiver.received] == [f"fickle.invalid:{receiver.server_port}"]


def test_a_receiver_that_drips_its_answer_is_cut_off(browser, receiver, deliver, monkeypatch):
    monkeypatch.setattr(webhook_delivery, "_TIMEOUT_SECONDS", 0.3)
    receiver.drips = 100
    assert "could not be reached" in result_of_a_trial(browser, deliver, receiver.url, may_be_local=True)


def test_a_name_makes_no_mention_link_or_second_line_in_a_chat(browser, host, launch, receiver, deliver):
    aim(browser, receiver.url, may_be_local=True)
    host.report(host.start_run(launch(name="@all\n# ![a](b) <@c>")).pk, 2, Ended(state="finished"))
    deliver()
    text = json.loads(receiver.received[0][1])["text"].replace("\N{ZERO WIDTH SPACE}", "|")
    assert text == "@|all # ![a]|(b) &lt;@|c&gt; has ended: finished."


def test_what_counts_as_public(monkeypatch):
    """These are only sorted. Nothing is sent to them."""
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
