"""The dashboard's delays and its cost to training, with Chromium watching on the same machine."""

import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from playwright.sync_api import Page

from benchmarks import common
from tests import harness
from triga.core.documents import write_yaml

ROUNDS = 9

# Notes when each point reaches the page, and when the first one is on a chart.
_STOPWATCH = """
window.arrivals = [];
window.WebSocket = class extends WebSocket {
  constructor(url) {
    super(url);
    this.addEventListener("message", ({ data }) => arrivals.push([Date.now(), data]));
  }
};
new MutationObserver(() => (window.firstDrawn ??= Date.now()))
  .observe(document, { subtree: true, attributeFilter: ["data-points"] });
"""
_ARRIVALS = """() => arrivals.flatMap(([time, data]) =>
  Object.entries(JSON.parse(data).series ?? {})
    .flatMap(([name, { steps }]) => steps.map((step) => [name, step, time])))"""

_SNAPSHOTS = "arrivals.map(([time, data]) => [time, JSON.parse(data).last_steps]).filter(([, last]) => last)"


def run() -> bool:
    print(f"\nThe dashboard, on {len(common.cores())} cores shared with Chromium; median (range) of {ROUNDS}")
    with tempfile.TemporaryDirectory() as name, harness.chromium() as browser:
        folder = Path(name)
        starts = []
        for _ in range(1 + ROUNDS):
            with harness.Pool(folder) as pool:
                starts.append(pool.seconds_to_start)
        print(f"  A later start takes {common.spread(starts[1:], '.1f')} s")
        results = [common.verdict(max(starts[1:]) < 5, "under 5 s")]
        with harness.Pool(folder) as pool:
            page = browser.new_page(viewport={"width": 1360, "height": 900})
            page.add_init_script(_STOPWATCH)
            pool.sign_in(page)
            results += [_measure(pool, page, workload) for workload in ("dqn-small", "dqn-zoo")]
    return all(results)


def _measure(pool: harness.Pool, page: Page, workload: str) -> bool:
    spec = common.workload(workload)
    _launch(pool, page, spec)  # warms the pool
    shares, waits, delays = [], [], []
    for _ in range(ROUNDS):
        alone = common.train(spec)
        served, wait, run_delays = _launch(pool, page, spec)
        assert (alone["updates"], alone["backend"]) == (served["updates"], served["backend"])
        shares.append(alone["train_seconds"] / served["train_seconds"])
        waits.append(wait)
        delays += run_delays
    median, p99 = np.percentile(delays, [50, 99])
    print(f"  {workload}: Launch to the first point drawn {common.spread(waits, '.2f')} s")
    print(f"  {workload}: emission to browser, over {len(delays):,} points: median {median:.0f} ms, p99 {p99:.0f} ms")
    print(f"  {workload}: {common.spread(shares, '.0%')} of the speed of triga train")
    verdicts = [
        common.verdict(max(waits) < 2, "the first point in under 2 s"),
        common.verdict(p99 < 500, "under 500 ms at p99"),
        common.verdict(statistics.median(shares) >= 0.9, "90% of the speed"),
    ]
    return all(verdicts)


def _launch(pool: harness.Pool, page: Page, spec: dict[str, Any]) -> tuple[dict[str, Any], float, list[float]]:
    """The finished run, the seconds to its first point, and each point's delay in milliseconds."""
    page.goto(f"{pool.url}/launch/")
    page.click("button[value=yaml]")
    page.fill("textarea", write_yaml(spec))
    time.sleep(1)  # as a person would; the browser has then settled
    clicked = time.time()
    page.click("#spec .primary")
    page.wait_for_function(
        "() => document.getElementById('state')?.textContent === 'finished'", polling=500, timeout=120_000
    )
    number = int(page.url.split("/")[-2])
    emitted = {
        (name, step): 1000 * moment
        for name, series in pool.get(f"runs/{number}/metrics").items()
        for step, moment in zip(series["steps"], series["times"], strict=True)
    }
    arrived: dict[tuple[str, int], float] = {}
    for name, step, moment in page.evaluate(_ARRIVALS):
        arrived.setdefault((name, step), moment)
    for name, step in emitted:  # a page asks for those from before its snapshot, which it is told of then
        if (name, step) not in arrived:
            arrived[name, step] = next(
                moment for moment, last in page.evaluate(_SNAPSHOTS) if last.get(name, -1) >= step
            )
    delays = [arrived[point] - emitted[point] for point in emitted]
    return pool.get(f"runs/{number}"), page.evaluate("firstDrawn") / 1000 - clicked, delays
