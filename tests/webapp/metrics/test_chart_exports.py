"""An export holds what is drawn."""

import csv
import io
from xml.etree import ElementTree

import pytest
from django.conf import settings
from playwright.sync_api import expect

from tests import harness
from tests.browsing import faultless
from tests.webapp import test_hostile_text
from tests.webapp.conftest import series
from tests.webapp.metrics.test_curves import rows_of
from tests.webapp.test_every_route import session_of
from triga.webapp.metrics import storage

RETURN = "rollout/ep_rew_mean"
server = test_hostile_text.server


@pytest.mark.parametrize("view", [{}, {"smoothing": 0.9}, {"seeds": True}, {"seeds": True, "smoothing": 0.9}])
def test_the_csv_has_every_curve_that_is_drawn(finished, browser, view):
    banded, single = finished([1, 2, 3], [3, 4, 5]), finished([7, 9, 8])
    view = view | {"experiment": [banded.pk, single.pk], "name": RETURN}
    header, *rows = rows_of(browser.get("/api/v1/curves/export", view | {"rows": "bands"}))
    assert {int(row[0]) for row in rows} == {banded.pk, single.pk}
    exported = {}
    for row in (dict(zip(header, row, strict=True)) for row in rows):
        curve = int(row["experiment"]), row["seed"], float(row["half_life"]) > 0
        exported.setdefault(curve, []).append(float(row["mean"]))

    first, second = browser.get("/api/v1/curves", view).json()[RETURN]
    is_smoothed = "smoothing" in view
    drawn = {(banded.pk, "", is_smoothed): first["band"]["y"], (single.pk, "1", False): [7, 9, 8]}
    for group in (first, second):
        for line in group["lines"]:
            drawn[group["experiment"], str(line["seed"]), is_smoothed] = (line["smoothed"] or line)["y"]
    assert exported == drawn


def test_a_band_counts_only_the_seeds_that_have_its_metric(finished, browser):
    experiment = finished([1, 2], [3, 4], [5, 6])
    storage.discard_after(experiment.runs.last().pk, -1)
    (group,) = browser.get("/api/v1/curves", {"experiment": experiment.pk, "name": RETURN}).json()[RETURN]
    assert (group["seeds"], group["band"]["seeds"]) == (2, [2, 2])


@pytest.mark.long
@pytest.mark.filterwarnings("ignore:StreamingHttpResponse must consume")  # as the settings do
def test_a_figure_keeps_its_own_axis_and_says_where_seeds_are_missing(finished, admin, server):
    steps = [100, 200, 300, 400]
    experiment = finished(series([1, 2, 3, 4], steps), series([2, 3], steps[:2]), name="long " * 20 + "ending")
    cookie = {"name": settings.SESSION_COOKIE_NAME, "value": session_of(admin), "url": server}
    with harness.chromium() as browser, faultless(browser.new_page(base_url=server)) as page:
        chart = page.locator(f'[data-metric="{RETURN}"][data-points]')

        def exported(kind):
            chart.get_by_text("Export").click()
            with page.expect_download() as download:
                chart.get_by_text(kind).click()
            return download.value.path().read_text()

        page.context.add_cookies([cookie])
        page.goto(f"/experiments/{experiment.pk}/?start=310&end=400")
        assert 'stroke-dasharray="3,4"' in exported("SVG")
        page.route("**/api/v1/curves?*", lambda route: route.abort())
        page.select_option("[name=x]", "updates")
        expect(page.locator("#not-loaded")).to_be_visible(timeout=60_000)
        words = list(ElementTree.fromstring(exported("SVG")).itertext())
        assert {"Environment steps", "On CartPole-v1.", "Dashed where some seeds have no value."} <= set(words)
        assert experiment.name in "".join(words)
        assert next(csv.reader(io.StringIO(exported("as drawn"))))[2] == "steps"
        expect(chart.locator(".reading")).to_contain_text("1 of 2 seeds at step 400")


@pytest.mark.long
@pytest.mark.filterwarnings("ignore:StreamingHttpResponse must consume")
def test_a_curve_of_one_point_is_drawn(finished, admin, server):
    experiment = finished(series([1], [100]), series([3], [100]))
    cookie = {"name": settings.SESSION_COOKIE_NAME, "value": session_of(admin), "url": server}
    has_colour = """(canvas) => {
      const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
      return data.some((red, at) => at % 4 === 0 && data[at + 3] > 200 && data[at + 2] - red > 100);
    }"""
    with harness.chromium() as browser, faultless(browser.new_page(base_url=server)) as page:
        page.context.add_cookies([cookie])
        page.goto(f"/experiments/{experiment.pk}/")
        canvas = page.locator(f'[data-metric="{RETURN}"][data-points] canvas')
        harness.wait_for(lambda: canvas.evaluate(has_colour), 20)
