"""How fast large pages open in Chromium, what an open page holds over time, and how long a video takes."""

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

# The time from the start of navigation to the frame after the last chart in view was drawn, or a list was laid out.
_STOPWATCH = """
window.opened = new Promise((resolve) => {
  const isSeen = (chart) => chart.getBoundingClientRect().top < innerHeight;
  (function look() {
    const charts = [...document.querySelectorAll("[data-metric]")].filter(isSeen);
    const isDrawn = charts.length && charts.every((chart) => chart.dataset.points);
    const isListed = document.getElementById("runs") && document.readyState === "complete";
    requestAnimationFrame(isDrawn || isListed ? () => resolve(performance.now() / 1000) : look);
  })();
});
"""


@contextlib.contextmanager
def _pool_and_page(height: int = 900) -> Iterator[tuple[harness.Pool, Page]]:
    with tempfile.TemporaryDirectory() as name, harness.Pool(Path(name)) as pool, harness.chromium() as browser:
        pool.sign_in(page := browser.new_page(viewport={"width": 1360, "height": height}))
        yield pool, page


def opening() -> bool:
    print(f"\nOpening pages in Chromium, among 10,000 made-up runs; seconds, median (range) of {ROUNDS}")
    with _pool_and_page(height=1080) as (pool, page):
        made = common.last_line_of(
            [sys.executable, "-m", "benchmarks.synthetic_runs"], None, None, TRIGA_DATA_DIR=str(pool.data_dir)
        )
        million, ten_million = (f"/runs/{made[str(count)]['run']}/" for count in (10**6, 10**7))

        def comparison(seeds: int) -> str:
            return "/compare/?" + "&".join(f"experiment={number}" for number in made[f"seeds {seeds}"])

        addresses = {
            "A million points": million,
            "Ten million": ten_million,
            "Ten million, zoomed to 30,000 and smoothed": f"{ten_million}?start=5000000&end=5030000&smoothing=0.9",
            "The list": "/experiments/",
            "The list, searched and sorted by a setting": "/experiments/?q=gamma>0.9&sort=-learning_rate",
            "100 runs, as 10 experiments": comparison(10),
            "100 runs, as 100 experiments": comparison(1),
        }
        page.add_init_script(_STOPWATCH)
        seconds: dict[str, list[float]] = {title: [] for title in addresses}
        for title, address in list(addresses.items()) * ROUNDS:
            page.goto("about:blank")
            time.sleep(0.3)
            page.goto(pool.url + address, wait_until="commit")
            seconds[title].append(page.evaluate("opened"))
    for title, each in seconds.items():
        print(f"  {title}: {common.spread(each, '.2f')}")
    medians, stored = {title: statistics.median(each) for title, each in seconds.items()}, made[str(10**7)]["bytes"]
    ratio = medians["Ten million"] / medians["A million points"]
    verdicts = [
        common.verdict(max(medians.values()) < 1, "each opens in under 1 s"),
        common.verdict(ratio < 2, f"ten million take {ratio:.2f} times a million; the limit is 2"),
        common.verdict(stored < 20, f"the database grew by {stored:.1f} bytes a point; the limit is 20"),
    ]
    return all(verdicts)


def left_open() -> bool:
    print(f"\nA run's page, open for {MINUTES} minutes; each sample follows a garbage collection")
    with _pool_and_page(height=1600) as (pool, page):
        run = pool.launch(
            **common.workload("dqn-small")
            | {"steps": 10**9, "placement": "fused", "native_env": True, "evaluation": {"every": 10**6}}
        )
        page.goto(f"{pool.url}/runs/{run}/")
        tools, samples, players = page.context.new_cdp_session(page), [], []
        for _ in range(2 * MINUTES):
            page.wait_for_timeout(30_000)
            players.append(page.locator("video").count())
            tools.send("HeapProfiler.collectGarbage")
            renderers = [
                each
                for each in psutil.Process().children(recursive=True)
                if "--type=renderer" in " ".join(each.cmdline())
            ]
            resident = max(each.memory_info().rss for each in renderers) / 1e6
            samples.append(
                (
                    tools.send("Runtime.getHeapUsage")["usedSize"] / 1e6,
                    tools.send("Memory.getDOMCounters")["nodes"],
                    resident,
                )
            )
        points = sum(len(each["steps"]) for each in pool.get(f"runs/{run}/metrics").values())
        drawn = int(page.locator('[data-metric="rollout/ep_rew_mean"]').get_attribute("data-points") or 0)
        reached = pool.get(f"runs/{run}")
    print("  DOM nodes:", *(nodes for _, nodes, _ in samples))
    print("  Video players:", *players)
    print(f"  The run logged {points:,} points, and its return's chart stood for {drawn:,}")
    early, late = np.median(samples[2:7], 0), np.median(samples[-5:], 0)
    verdicts = [
        common.verdict(reached["status"] == "running" and drawn > 0.95 * reached["steps"] / 1000, "the page kept up")
    ]
    for title, before, after in zip(
        ("JavaScript heap, MB", "DOM nodes", "The renderer's memory, MB"), early, late, strict=True
    ):
        verdicts.append(
            common.verdict(
                after < 1.1 * before,
                f"{title}: {before:,.1f} in minutes 1 to 3, {after:,.1f} at the end; under 10% more",
            )
        )
    return all(verdicts)


def videos() -> bool:
    cores = len(common.cores())
    print(f"\nRecording videos while all {cores} cores train; median (range) of 5")
    with tempfile.TemporaryDirectory() as name, harness.Pool(Path(name)) as pool:
        short = {"algorithm": "ppo", "steps": 30_000, "evaluation": {"videos": 4}}
        runs = [pool.wait_until_ended(pool.launch(**short))["id"] for _ in range(5)]
        first = pool.launch(steps=10**9, seeds=list(range(cores)), placement="fused", resources={"cores": 1})
        pool.wait_until(first + cores - 1, lambda found: found["steps"] > 0)
        waits = []
        for run in runs:
            began = time.monotonic()
            count = len(pool.get(f"runs/{run}/videos", record=True))
            pool.wait_for_videos(run)
            waits.append((time.monotonic() - began) / count)
    print(f"  A video took {common.spread(waits, '.1f')} s")
    return common.verdict(statistics.median(waits) <= 30, "30 s")
