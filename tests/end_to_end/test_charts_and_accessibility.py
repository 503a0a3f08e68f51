"""Tests charts, comparisons and accessibility in Chromium, on runs that a script logs."""

import re
import struct
import time
from xml.etree import ElementTree

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from tests import harness
from tests.browsing import faultless

RETURN = "rollout/ep_rew_mean"
CURVE = f'[data-metric="{RETURN}"]'
expect.set_options(timeout=90_000)


@pytest.fixture(scope="module")
def signed_in_context(pool):
    with harness.chromium() as browser:
        context = browser.new_context(base_url=pool.url, permissions=["notifications"])
        page = context.new_page()
        pool.sign_in(page)
        page.close()
        yield context


@pytest.fixture
def page(signed_in_context):
    page = signed_in_context.new_page()
    page.errors = []

    def record_error(message):
        if message.type == "error":
            page.errors.append(message.text)

    page.on("console", record_error)
    with faultless(page):
        yield page
        page.close()
    assert page.errors == []


class ScriptedRun:
    def __init__(self, pool, name="script", steps=10_000, **fields):
        self._pool = pool
        run = pool.post("logged-runs", name=name, steps=steps, **fields).json()
        self.id, self.experiment = run["id"], run["experiment"]

    def log(self, steps, values):
        points = [
            {"step": step, "updates": step // 4, "seconds": 0, "time": 1e9 + step, "values": values(step)}
            for step in steps
        ]
        self._pool.post(f"logged-runs/{self.id}/points", points=points)
        return self

    def end(self):
        self._pool.post(f"logged-runs/{self.id}/end")
        return self


def drag(page, selector, start, end):
    box = page.locator(f"{selector} .u-over").bounding_box()
    page.mouse.move(box["x"] + start * box["width"], box["y"] + 30)
    page.mouse.down()
    page.mouse.move(box["x"] + end * box["width"], box["y"] + 30, steps=3)
    page.mouse.up()


def export(page, kind):
    page.click(f"{CURVE} summary")
    with page.expect_download() as download:
        page.locator(f"{CURVE} .menu").get_by_text(kind).click()
    return download.value.path()


def test_of_many_metrics_only_those_in_view_are_loaded_and_drawn(page, pool):
    run = (
        ScriptedRun(pool)
        .log(range(1, 20), lambda step: {f"metric/{index:02}": step * index for index in range(100)})
        .end()
    )
    requested = []
    page.on("request", lambda request: requested.extend(re.findall(r"name=metric%2F(\d+)", request.url)))
    page.goto(f"/runs/{run.id}/")
    expect(page.locator('[data-metric="metric/00"]')).to_have_attribute("data-points", "19")
    page.locator('[data-metric="metric/99"]').scroll_into_view_if_needed()
    expect(page.locator('[data-metric="metric/99"] .reading')).to_have_text("1.881K at step 19")
    assert page.locator(".chart").count() == 100
    assert "50" not in requested
    assert page.locator("canvas").count() < 30
    page.fill("[name=find]", "IC/5")
    expect(page.locator(".chart:visible")).to_have_count(10)


def test_a_zoom_fetches_finer_points_and_stays_while_a_gap_fills(page, pool):
    def values(step):
        return {RETURN: "NaN" if step == 9500 else step, "eval/mean_reward": -step}

    run = ScriptedRun(pool).log(range(1, 5001), values)
    page.goto(f"/runs/{run.id}/")
    expect(page.locator(CURVE)).to_have_attribute("data-points", "5000")
    with page.expect_response(lambda response: "start=" in response.url) as finer:
        drag(page, CURVE, 0.4, 0.5)
    page.hover(f"{CURVE} .u-over")  # The other chart's cursor follows, to the middle of the zoom.
    steps = finer.value.json()[RETURN][0]["lines"][0]["x"]
    assert steps == list(range(int(steps[0]), int(steps[-1]) + 1))
    assert steps[0] == pytest.approx(2000, abs=30)
    expect(page.locator('[data-metric="eval/mean_reward"] .reading')).to_have_text(
        re.compile(r"-2\.\d+K at step 2,2\d\d")
    )

    page.fill("[name=start]", "4000")
    page.fill("[name=end]", "9600")
    expect(page.locator(CURVE)).to_have_attribute("data-points", "1002")
    pool.service("web").kill()
    expect(page.locator("#connection")).to_be_visible()
    expect(page.locator("#connection")).to_be_hidden()
    page.errors.clear()  # The browser has reported each connection that was refused.
    run.log(range(5001, 10_001), values).end()
    expect(page.locator(CURVE)).to_have_attribute("data-points", "5603")
    expect(page.locator(CURVE)).to_have_attribute("data-marks", "gap")
    assert page.url.endswith("?start=4000&end=9600")
    page.dblclick(f"{CURVE} .u-over")
    expect(page.locator(CURVE)).to_have_attribute("data-points", "10000")


def test_seeds_are_drawn_live_and_the_url_and_the_exports_keep_the_chart_settings(page, pool):
    seeds = [ScriptedRun(pool, "R&D <b>", 100, seed=seed) for seed in (1, 2, 3)]
    page.goto(f"/experiments/{seeds[0].experiment}/")
    for level, seed in enumerate(seeds, 1):
        for steps in (range(level, 100, level), [100]):
            seed.log(steps, lambda step, level=level: {RETURN: level})
        seed.end()
    expect(page.locator(f"{CURVE} .reading")).to_have_text("2 (-0.484 to 4.48) at step 100")
    expect(page.locator("#facts")).to_contain_text("3 of 3")
    page.select_option("[name=x]", "updates")
    page.check("[name=log]")
    page.check("[name=seeds]")
    page.fill("[name=smoothing]", "0.5")
    page.goto(page.url)
    assert page.url.endswith("?x=updates&log=1&seeds=1&smoothing=0.5")
    expect(page.locator(CURVE)).to_have_attribute("data-points", str(100 + 50 + 34))
    expect(page.locator(f"{CURVE} .reading")).to_contain_text("at update 25")

    words = set(ElementTree.parse(export(page, "SVG")).getroot().itertext())
    assert {"Updates", RETURN, "R&D <b>", "Mean of 3 seeds, with its 95% interval."} <= words
    assert "Smoothing 0.5: weights halve every 0.125 updates." in words
    assert struct.unpack(">I", export(page, "PNG").read_bytes()[16:20]) == (1920,)
    assert len(export(page, "every point").read_text().splitlines()) == 1 + 184


def test_the_browser_shows_a_notification_when_an_experiment_ends(page, pool):
    page.add_init_script("""window.notified = [];
        Notification = class extends Notification { constructor(...all) { notified.push(super(...all).body); } }""")
    ScriptedRun(pool, "before").end()
    page.goto("/devices/")
    page.click("#notify")
    expect(page.locator("#notify")).to_have_attribute("aria-pressed", "true")
    ScriptedRun(pool, "after").end()
    page.wait_for_function("() => notified.length")
    page.click("#notify")
    assert page.evaluate("notified") == ["after has ended: finished."]


def test_the_api_docs_send_a_request_and_load_nothing_from_another_site(page, pool):
    urls = []
    page.on("request", lambda request: urls.append(request.url))
    page.goto("/api/v1/docs")
    page.locator(".opblock-post", has_text="/api/v1/me/tokens").click()
    page.get_by_role("button", name="Try it out").click()
    page.get_by_role("button", name="Execute").click()
    expect(page.locator(".live-responses-table")).to_contain_text("triga_")
    assert [url for url in urls if not url.startswith((pool.url, "data:"))] == []


@pytest.mark.long
def test_no_page_has_a_serious_accessibility_fault_in_light_or_dark_or_overflows_a_phone(page, pool, signed_in_context):
    run = pool.wait_until_ended(pool.launch(seeds=[1, 2], steps=300, evaluation={"every": 0, "episodes": 1}))
    other = ScriptedRun(pool, "old", env="CartPole-v1")
    other.log(range(1, 9), lambda step: {RETURN: step, "eval/mean_reward": 1}).end()
    pool.api.patch(f"experiments/{run['experiment']}", json={"tags": ["paper"]})
    pool.api.put("projects/default/webhook", json={"url": f"{pool.url}/healthz"})
    link = pool.post("people", username="newcomer").json()["welcome_link"]
    pages = {
        f"/runs/{run['id']}/": "[data-points]",
        f"/experiments/{run['experiment']}/": "[data-points]",
        f"/compare/?experiment={run['experiment']}&experiment={other.experiment}": "#profiles canvas",
        "/launch/": "#plan .role",
        "/api/v1/docs": ".opblock",
        **dict.fromkeys(("/experiments/", "/compare/", "/import/", "/devices/", "/projects/", "/projects/1/"), "h1"),
        **dict.fromkeys(("/people/", "/account/", "/audit/", "/sign-in/", link, "/runs/999/"), "h1"),
    }
    failures = []
    for address, ready_selector in pages.items():
        page.goto(address)
        page.wait_for_selector(ready_selector)
        page.evaluate("document.querySelectorAll('details').forEach(details => details.open = true)")
        for scheme, width in (("light", 1280), ("dark", 390)):
            page.emulate_media(color_scheme=scheme)
            page.set_viewport_size({"width": width, "height": 2000})
            time.sleep(0.1)
            for violation in Axe().run(page).response["violations"]:
                if violation["impact"] in ("serious", "critical"):
                    failures += [
                        (address, scheme, violation["id"], node["html"][:100]) for node in violation["nodes"][:3]
                    ]
            if page.evaluate("document.documentElement.scrollWidth") > width:
                failures.append((address, width, "overflows"))
    pool.api.delete("projects/default/webhook")
    assert "404" in page.errors.pop()
    assert not failures, "\n".join(map(str, failures))
