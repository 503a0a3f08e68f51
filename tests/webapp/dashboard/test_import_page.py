"""The Import page in Chromium: a folder, its preview, corrections, and the details afterwards."""

import pytest
from django.conf import settings
from playwright.sync_api import expect

from tests import harness
from tests.browsing import faultless
from tests.webapp.external_runs.log_files import case, monitor, write
from tests.webapp.test_every_route import session_of
from tests.webapp.test_hostile_text import server  # noqa: F401
from triga.webapp.accounts.models import Project
from triga.webapp.experiments.models import Experiment

pytestmark = [pytest.mark.long, pytest.mark.filterwarnings("ignore:StreamingHttpResponse must consume")]


def test_a_folder_is_previewed_corrected_and_imported_into_the_chosen_project(admin, host, server, tmp_path):  # noqa: F811
    Project.objects.create(name="vision")
    Project.objects.create(name="control")
    files = [(f"a/{name}", content) for name, content in case("events-continued")]
    files += [(f"b/{name}", content) for name, content in case("events-one-empty")]
    files += [("c/<img pwn>.monitor.csv", monitor([1, 2])), ("c/model.zip", b"PK")]
    write(tmp_path / "logs", files)
    write(tmp_path, [("notes.csv", b"a,b\n1,2\n")])
    cookie = {"name": settings.SESSION_COOKIE_NAME, "value": session_of(admin), "url": server}

    with harness.chromium() as browser, faultless(browser.new_page(base_url=server)) as page:

        def shows(locator, text):
            expect(page.locator(locator)).to_contain_text(text, timeout=60_000)

        page.context.add_cookies([cookie])
        page.goto("/experiments/?project=vision")
        page.click("a:text-is('Import')")
        shows("#destination", "vision")
        page.wait_for_load_state()
        page.fill("#name", "mine")
        page.fill("#env", "cartpole-v1")
        page.set_input_files("#folder", tmp_path / "logs")
        page.set_input_files("#files", tmp_path / "notes.csv")
        page.click("text=Preview the runs")
        shows("#refusal", "notes.csv: It must be a TensorBoard event file")
        page.set_input_files("#files", [])
        page.click("text=Preview the runs")
        shows("#commit", "Import 3 runs")
        shows("#import-notes", "cartpole-v1 is recorded as CartPole-v1")
        shows("#import-notes", "model.zip")
        assert page.locator("[pwn]").count() == 0

        page.fill("#algorithm-1", "ppo")
        page.click("nav.switch >> text=control")
        page.get_by_label("Move logs/a/events.out.tfevents.2").select_option(label="A new run")
        shows("#commit", "Import 4 runs")
        page.get_by_label("Move logs/a/events.out.tfevents.2").select_option(label="Seed 1")
        shows("#commit", "Import 3 runs")
        page.get_by_label("Move seed 2 of experiment 1").select_option(label="A new experiment")
        shows("#commit", "Import 3 runs as 2 experiments")
        page.get_by_label("Move seed 2 of experiment 1").select_option(label="Leave it out")
        shows("#totals", "2 in files that belong to no run")
        page.click("#commit")
        page.wait_for_url("**/experiments/?project=control")

        page.click("td a:has-text('mine')")
        page.click("#edit-details")
        other = page.context.browser.new_page(base_url=server)
        other.context.add_cookies([cookie])
        other.goto(page.url)
        page.fill("[name=name]", "renamed")
        page.click("main button")
        shows("h1", "renamed")
        other.fill("[name=algorithm]", "a2c")
        other.click("main button")
        expect(other.locator("h1")).to_contain_text("renamed", timeout=60_000)

    made = [
        (
            experiment.project.name,
            experiment.name,
            experiment.document["env"],
            experiment.document["algorithm"],
            experiment.return_metric,
            experiment.runs.get().step,
        )
        for experiment in Experiment.objects.order_by("pk")
    ]
    assert made == [
        ("control", "renamed", "CartPole-v1", "a2c", "", 600),
        ("control", "logs", "", "", "charts/episodic_return", 800),
    ]
