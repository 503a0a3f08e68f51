"""Whatever people and programs call things, it stays text: in pages, tables, headers and commands."""

import csv
import html
import io
import re
import shlex
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlencode
from xml.etree import ElementTree

import pytest
import uvicorn
from django.conf import settings
from django.db import connection
from playwright.sync_api import expect

from tests import harness
from tests.browsing import faultless
from tests.webapp import routes
from tests.webapp.conftest import FakeHost, points
from tests.webapp.sample_project import RETURN, SampleProject, answer_probes
from tests.webapp.studies.helpers import StudyRunner
from tests.webapp.test_every_route import content_of, session_of
from triga.core import checkpoints
from triga.core.protocol import Log
from triga.interop.policy_export import ExportedPolicy
from triga.webapp import asgi
from triga.webapp.accounts.models import Project, User
from triga.webapp.experiments.models import Execution, Experiment, Tag
from triga.webapp.pool import models as pool
from triga.webapp.studies import reconciler
from triga.webapp.studies.models import Study

# It leaves an attribute in either quotes, and each element whose text is raw. Any markup it makes has the mark `pwn`.
MARKUP = "=\"' pwn ></title></textarea></script><img pwn src=x onerror=alert(1)>"
SHORT = "\"' pwn ><img pwn>"
INJECT_MARKUP = """(markup) => new Promise((resolve) => {
    addEventListener("securitypolicyviolation", () => setTimeout(resolve, 200));
    setTimeout(resolve, 30_000);
    document.body.insertAdjacentHTML("beforeend", markup);
})"""
FORMULAS = ["=1+1", "+1", "-1", "@a", "\uff1d1", "a;=1", 'a;"=1', "a\t=1", "a\n =1", 'a",=1']


@pytest.fixture
def server():
    """Serves the real application, with its websockets."""
    with socket.create_server(("127.0.0.1", 0)) as listening:
        config = uvicorn.Config(asgi.application, lifespan="off", log_config=None, timeout_graceful_shutdown=2)
        running = uvicorn.Server(config)
        thread = threading.Thread(target=running.run, args=([listening],))
        thread.start()
        yield f"http://127.0.0.1:{listening.getsockname()[1]}"
        running.should_exit = True
        thread.join()


def run_outside_playwright(work):
    """Django refuses its database to the thread of Playwright's event loop."""
    with ThreadPoolExecutor(1) as thread:
        thread.submit(work).result()
        thread.submit(lambda: connection.close()).result()


def finished_studies(admin):
    runner = StudyRunner(admin)
    search = {"env_kwargs.kind": [MARKUP, "b"], "learning_rate": [1e-3]}
    sweep = runner.launch(name=MARKUP, search=search, method="grid", seeds=1, confirm=1)
    runner.finish(sweep)
    pipeline = runner.launch(False, name=MARKUP, steps={"first": {"do": "train"}})
    runner.finish(pipeline)
    runner.hosts[0].record.devices.update(enabled=False)
    return [sweep.get_absolute_url(), pipeline.get_absolute_url()]


def store_names_that_validation_refuses(sample):
    """Validation refuses these names, but pages must not depend on that."""
    Project.objects.filter(pk=sample.project.pk).update(name=SHORT)
    User.objects.filter(pk=sample.operator.pk).update(username=MARKUP)
    User.objects.filter(pk=sample.owner.pk).update(username=SHORT)
    pool.Host.objects.filter(pk=sample.host.record.pk).update(name=SHORT, environments=["CartPole-v1", MARKUP])
    pool.Device.objects.update(model=MARKUP, labels=[SHORT], backend_errors={"fpga": MARKUP})
    Tag.objects.update(name=SHORT)
    Execution.objects.update(device_name=MARKUP, device_model=MARKUP, versions={MARKUP: MARKUP, "items": "1.0"})
    for study in Study.objects.filter(is_sweep=False, state="stopped"):
        study.steps.update(name=SHORT, reason=MARKUP)


def formula_cells(text):
    """Returns the cells that a spreadsheet would take for formulas, with any language's separator."""
    tables = (csv.reader(io.StringIO(text, newline=""), delimiter=delimiter) for delimiter in ",;\t")
    return [cell for table in tables for row in table for cell in row if re.match(r"\s*[=+\-@\uff1d]", cell)]


@pytest.mark.skipif(connection.vendor != "sqlite", reason="pages escape alike on every database")
@pytest.mark.filterwarnings("ignore:StreamingHttpResponse must consume")  # as the settings do
def test_no_page_makes_markup_of_a_name(admin, server, monkeypatch):
    monkeypatch.setattr(reconciler, "_REPLAN_SECONDS", 0)
    answer_probes(monkeypatch)
    finished = finished_studies(admin)
    sample = SampleProject(MARKUP, monkeypatch)
    pages = [call.path for call in routes.calls(sample) if call.method == "GET" and not call.takes_tokens]
    pages = [path for path in pages if "project=" not in path and path != "/healthz"] + finished
    pages += [sample.stopped_pipeline.get_absolute_url(), f"/experiments/?{urlencode({'q': MARKUP, 'sort': MARKUP})}"]
    pages += [f"/devices/?{urlencode({'host': MARKUP})}", f"/sign-in/?{urlencode({'next': MARKUP})}", f"/{MARKUP}"]
    compared = f"/compare/?experiment={sample.finished.pk}&experiment={sample.finished_too.pk}"
    cookie = {"name": settings.SESSION_COOKIE_NAME, "value": session_of(admin), "url": server}
    events = Log(line=f"live {MARKUP}"), points(4, **{f"live {MARKUP}": 1.0, "__proto__": 1.0})

    with harness.chromium() as browser, faultless(browser.new_page(base_url=server)) as page:

        def stays_text():
            assert page.locator("[pwn], img:not([src^='/static/'])").count() == 0, page.url

        def exported(chart, kind):
            chart.get_by_text("Export").click()
            with page.expect_download() as download:
                chart.get_by_text(kind, exact=True).click()
            return download.value.path().read_bytes()

        page.context.add_cookies([cookie])
        page.set_viewport_size({"width": 1300, "height": 2400})  # only what is in view is drawn
        page.goto(f"/runs/{sample.running.pk}/")
        expect(page.locator("#log")).to_contain_text(MARKUP)
        run_outside_playwright(lambda: sample.host.report(sample.attempt.pk, 6, *events))
        expect(page.locator("#log")).to_contain_text(f"live {MARKUP}")
        expect(page.locator(".chart[data-points] figcaption > b")).to_have_count(4)
        stays_text()

        run_outside_playwright(lambda: store_names_that_validation_refuses(sample))
        for path in pages:
            assert page.goto(path).status == (404 if path == f"/{MARKUP}" else 200), path
            for late in page.locator("#plan, #swagger, #videos").all():
                expect(late.locator(".role, .problem, .opblock, figure").first).to_be_visible()
            stays_text()

        page.goto(compared)
        chart = page.locator(f'[data-metric="{RETURN}"][data-points]')
        chart.locator(".plot").hover()
        expect(chart.locator(".readings")).to_contain_text(MARKUP)
        drawing = ElementTree.fromstring(exported(chart, "SVG"))
        assert MARKUP[:60] in "".join(drawing.itertext())
        assert not [element for element in drawing.iter() if "pwn" in element.attrib]
        assert exported(chart, "PNG").startswith(b"\x89PNG")
        table = exported(page.locator("#profiles"), "CSV").decode()
        assert ("pwn" in table, formula_cells(table)) == (True, [])
        stays_text()

        def inject_markup():
            with faultless(browser.new_page()) as other:
                other.goto(f"{server}/sign-in/")
                other.evaluate(INJECT_MARKUP, MARKUP)

        with pytest.raises(AssertionError, match="script-src"):  # it would neither run, nor pass a test unseen
            inject_markup()


def test_no_table_has_a_formula(browser, finished):
    for name in FORMULAS:
        experiment = finished([1, 2], [2, 3], metric=f" {name}", name=name)
        curves = f"curves/export?{urlencode({'experiment': experiment.pk, 'name': f' {name}'})}"
        for route in (f"runs/{experiment.runs.first().pk}/export", curves):
            text = content_of(browser.get(f"/api/v1/{route}")).decode()
            assert (text.count("\n") > 2, formula_cells(text)) == (True, []), (route, text)
        bands = content_of(browser.get(f"/api/v1/{curves}&rows=bands")).decode()
        assert list(csv.reader(io.StringIO(bands, newline="")))[1][1].replace("'", "") == name
        assert not [cell for cell in formula_cells(bands) if not re.match(r"-\d+\.\d", cell)]


def test_no_name_reaches_a_header_as_it_is(browser, monkeypatch):
    text = '../a"\r\nSet-Cookie: b=c; é\u202e.exe'
    sample = SampleProject(text, monkeypatch)
    monkeypatch.setattr("triga.webapp.experiments.files.downloads.export_policy", lambda *_: ExportedPolicy(b"", b"x"))
    paths = [call.path for call in routes.calls(sample) if call.method == "GET" and call.allowed == routes.VIEWERS]
    paths.append(f"/api/v1/curves/export?{urlencode({'experiment': sample.finished.pk, 'name': text})}")
    responses = [browser.get(path) for path in paths]
    named = [response["Content-Disposition"] for response in responses if response.get("Content-Disposition")]
    assert len(named) >= 8
    assert [header for header in named if not re.fullmatch(r'attachment; filename="\w[\w.-]*"', header, re.ASCII)] == []
    assert sample.host.upload(sample.attempt, f"{checkpoints.POLICY}%0A", 1) == 422


def test_a_name_that_goes_into_commands_or_addresses_is_refused_or_made_plain(browser, controller, launch):
    run, device = launch(), pool.Device.objects.get().pk
    for text in (SHORT, "$(id)", "a\nb"):
        pipeline = {"spec": Experiment.objects.get().document, "steps": {text: {"do": "train"}}}
        for method, route, body, field in (
            ("post", "projects", {"name": text}, "name"),
            ("post", "people", {"username": text}, "username"),
            ("patch", f"experiments/{run.experiment_id}", {"tags": [text]}, "tags"),
            ("patch", f"devices/{device}", {"labels": [text]}, "labels"),
            ("post", "pipelines", pipeline, "steps"),
        ):
            refused = getattr(browser, method)(f"/api/v1/{route}", body, "application/json")
            assert refused.json()["problems"][0]["field"].startswith(field), (route, text)
    assert FakeHost("$(id);\n<b>", controller).record.name == "--id----b-"


def test_the_line_that_adds_a_host_has_only_its_own_words(browser, settings):
    settings.ALLOWED_HOSTS = ["*"]
    assert browser.get("/devices/", headers={"Host": "a;id"}).status_code == 400
    page = browser.get("/devices/", headers={"Host": "[::1]:8400"}).text
    line = html.unescape(re.search(r'id="join-line"[^>]*>([^<]*)', page)[1])
    assert shlex.join(shlex.split(line)) == line
    assert "'http://[::1]:8400'" in line  # unquoted, a shell would take it for a pattern
