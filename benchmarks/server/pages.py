"""Measures how fast large pages open in Chromium, whether an open page's memory grows, and how long a video takes."""

import contextlib
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import psutil
from playwright.sync_api import Page

from benchmarks import common
from tests import harness

ROUNDS = 9
MINUTES = 10

# This script times from the start of navigation to the frame after the charts in view are drawn, or a list is laid out.
_TIMING_SCRIPT = """
window.opened = new Promise((resolve) => {
  const isInView = (chart) => chart.getBoundingClientRect().top < innerHeight;
  (function poll() {
    const charts = [...document.querySelectorAll("[data-metric]")].filter(isInView);
    const isDrawn = charts.length && charts.every((chart) => chart.dataset.points);
    const isListed = document.getElementById("runs") && document.readyState === "complete";
    requestAnimationFrame(isDrawn || isListed ? () => resolve(performance.now() / 1000) : poll);
  })();
});
"""


@contextlib.contextmanager
def _pool_and_page(height: int = 900) -> Iterator[tuple[harness.Pool, Page]]:
    with tempfile.TemporaryDirectory() as name, harness.Pool(Path(name)) as pool, harness.chromium() as browser:
        page = browser.new_page(viewport={"width": 1360, "height": height})
        pool.sign_in(page)
        yield pool, page


def run_opening() -> bool:
    print(f"\nOpening pages in Chromium, among 10,000 synthetic runs; seconds, median (range) of {ROUNDS}")
    with _pool_and_page(height=1080) as (pool, page):
        command = [sys.executable, "-m", "benchmarks.server.synthetic_runs"]
        created = common.run_for_json(command, None, None, TRIGA_DATA_DIR=str(pool.data_dir))
        million, ten_million = (f"/runs/{curve['run']}/" for curve in created["long_curves"])

        def comparison(seeds: int) -> str:
            experiment_ids = created["experiments_by_seeds"][str(seeds)]
            return "/compare/?" + "&".join(f"experiment={experiment_id}" for experiment_id in experiment_ids)

        addresses = {
            "A million points": million,
            "Ten million": ten_million,
            "Ten million, zoomed to 30,000 and smoothed": f"{ten_million}?start=5000000&end=5030000&smoothing=0.9",
            "The list": "/experiments/",
            "The list, searched and sorted by a setting": "/experiments/?q=gamma>0.9&sort=-learning_rate",
            "100 runs, as 10 experiments": comparison(10),
            "100 runs, as 100 experiments": comparison(1),
        }
        page.add_init_script(_TIMING_SCRIPT)
        seconds: dict[str, list[float]] = {title: [] for title in addresses}
        for _ in range(ROUNDS):
            for title, address in addresses.items():
                page.goto("about:blank")
                time.sleep(0.3)
                page.goto(pool.url + address, wait_until="commit")
                seconds[title].append(page.evaluate("opened"))
    for title in addresses:
        print(f"  {title}: {common.spread(seconds[title], '.2f')}")
    medians = {title: statistics.median(seconds[title]) for title in addresses}
    point_bytes = created["long_curves"][-1]["bytes_per_point"]
    ratio = medians["Ten million"] / medians["A million points"]
    verdicts = [
        common.verdict(max(medians.values()) < 1, "each opens in under 1 s"),
        common.verdict(ratio < 2, f"ten million take {ratio:.2f} times a million; the limit is 2"),
        common.verdict(point_bytes < 20, f"the database grew by {point_bytes:.1f} bytes a point; the limit is 20"),
    ]
    return all(verdicts)


def run_left_open() -> bool:
    print(f"\nA run's page, open for {MINUTES} minutes; each sample follows a garbage collection")
    with _pool_and_page(height=1600) as (pool, page):
        endless = {"steps": 10**9, "placement": "fused", "native_env": True, "evaluation": {"every": 10**6}}
        run = pool.launch(**common.workload("dqn-small") | endless)
        page.goto(f"{pool.url}/runs/{run}/")
        devtools = page.context.new_cdp_session(page)
        samples, players = [], []
        for _ in range(2 * MINUTES):
            page.wait_for_timeout(30_000)
            players.append(page.locator("video").count())
            devtools.send("HeapProfiler.collectGarbage")
            resident = _largest_renderer_megabytes()
            heap = devtools.send("Runtime.getHeapUsage")["usedSize"] / 1e6
            samples.append((heap, devtools.send("Memory.getDOMCounters")["nodes"], resident))
        points = sum(len(series["steps"]) for series in pool.get(f"runs/{run}/metrics").values())
        drawn = int(page.locator('[data-metric="rollout/ep_rew_mean"]').get_attribute("data-points") or 0)
        final_state = pool.get(f"runs/{run}")
    print("  DOM nodes:", *(nodes for _, nodes, _ in samples))
    print("  Video players:", *players)
    print(f"  The run logged {points:,} points, and the chart of its return covers {drawn:,}")
    early, late = np.median(samples[2:7], 0), np.median(samples[-5:], 0)
    has_kept_up = final_state["status"] == "running" and drawn > 0.95 * final_state["steps"] / 1000
    verdicts = [common.verdict(has_kept_up, "the page kept up")]
    titles = ("JavaScript heap, MB", "DOM nodes", "The renderer's memory, MB")
    for title, before, after in zip(titles, early, late, strict=True):
        claim = f"{title}: {before:,.1f} in minutes 1 to 3, {after:,.1f} at the end; under 10% more"
        verdicts.append(common.verdict(after < 1.1 * before, claim))
    return all(verdicts)


def _largest_renderer_megabytes() -> float:
    processes = psutil.Process().children(recursive=True)
    renderers = [process for process in processes if "--type=renderer" in " ".join(process.cmdline())]
    return max(renderer.memory_info().rss for renderer in renderers) / 1e6


def run_videos() -> bool:
    cores = len(common.cores())
    print(f"\nRecording videos while all {cores} cores train; median (range) of 5")
    with tempfile.TemporaryDirectory() as name, harness.Pool(Path(name)) as pool:
        short = {"algorithm": "ppo", "steps": 30_000, "evaluation": {"videos": 4}}
        runs = [pool.wait_until_ended(pool.launch(**short))["id"] for _ in range(5)]
        first = pool.launch(steps=10**9, seeds=list(range(cores)), placement="fused", resources={"cores": 1})
        pool.wait_until(first + cores - 1, lambda run: run["steps"] > 0)
        waits = []
        for run in runs:
            began = time.monotonic()
            count = len(pool.get(f"runs/{run}/videos", record=True))
            pool.wait_for_videos(run)
            waits.append((time.monotonic() - began) / count)
    print(f"  A video took {common.spread(waits, '.1f')} s")
    return common.verdict(statistics.median(waits) <= 30, "30 s")
