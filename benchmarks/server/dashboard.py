"""Measures the dashboard's delays and its cost to training, with Chromium watching on the same machine."""

import statistics
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from playwright.sync_api import Page

from benchmarks import common
from tests import harness
from triga.core.documents import write_yaml

ROUNDS = 9

# This script records when each point reaches the page, and when the first one is drawn.
_TIMING_SCRIPT = """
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


class WatchedRun(NamedTuple):
    run: dict[str, Any]
    seconds_to_first_point: float
    delays: list[float]  # These are each point's milliseconds from emission to the browser.


def run() -> bool:
    print(f"\nThe dashboard, on {len(common.cores())} cores shared with Chromium; median (range) of {ROUNDS}")
    with tempfile.TemporaryDirectory() as name, harness.chromium() as browser:
        folder = Path(name)
        starts = []
        for _ in range(1 + ROUNDS):
            with harness.Pool(folder) as pool:
                starts.append(pool.seconds_to_start)
        print(f"  A later start takes {common.spread(starts[1:], '.1f')} s")
        verdicts = [common.verdict(max(starts[1:]) < 5, "under 5 s")]
        with harness.Pool(folder) as pool:
            page = browser.new_page(viewport={"width": 1360, "height": 900})
            page.add_init_script(_TIMING_SCRIPT)
            pool.sign_in(page)
            verdicts += [_measure(pool, page, workload) for workload in ("dqn-small", "dqn-zoo")]
    return all(verdicts)


def _measure(pool: harness.Pool, page: Page, workload: str) -> bool:
    spec = common.workload(workload)
    _launch(pool, page, spec)  # This warms the pool.
    shares, waits, delays = [], [], []
    for _ in range(ROUNDS):
        local = common.train(spec)
        watched = _launch(pool, page, spec)
        assert (local["updates"], local["backend"]) == (watched.run["updates"], watched.run["backend"])
        shares.append(local["train_seconds"] / watched.run["train_seconds"])
        waits.append(watched.seconds_to_first_point)
        delays += watched.delays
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


def _launch(pool: harness.Pool, page: Page, spec: dict[str, Any]) -> WatchedRun:
    page.goto(f"{pool.url}/launch/")
    page.click("button[value=yaml]")
    page.fill("textarea", write_yaml(spec))
    time.sleep(1)  # A person would pause here too, which lets the browser settle.
    clicked = time.time()
    page.click("#spec .primary")
    page.wait_for_function(
        "() => document.getElementById('state')?.textContent === 'finished'", polling=500, timeout=120_000
    )
    run_id = int(page.url.split("/")[-2])
    emitted = {
        (name, step): 1000 * moment
        for name, series in pool.get(f"runs/{run_id}/metrics").items()
        for step, moment in zip(series["steps"], series["times"], strict=True)
    }
    arrived: dict[tuple[str, int], float] = {}
    for name, step, moment in page.evaluate(_ARRIVALS):
        arrived.setdefault((name, step), moment)
    # A page fetches the points from before its snapshot, so they count as arriving with the snapshot.
    snapshots = page.evaluate(_SNAPSHOTS)
    for name, step in emitted.keys() - arrived.keys():
        arrived[name, step] = next(moment for moment, last_steps in snapshots if last_steps.get(name, -1) >= step)
    delays = [arrived[point] - emitted[point] for point in emitted]
    return WatchedRun(pool.get(f"runs/{run_id}"), page.evaluate("firstDrawn") / 1000 - clicked, delays)
