"""Loads a real server with 100 simulated workers, 500 live runs, 20,000 points a second, and 50 websocket clients."""

import contextlib
import json
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import httpx
import numpy as np
import psutil
from websockets.sync.client import connect

from benchmarks import common
from benchmarks.server.simulated_worker import METRICS, SimulatedWorker, value_at
from tests import harness, servers

WORKERS, RUNS_PER_WORKER, CLIENTS = 100, 5, 50
EVENTS_PER_SECOND, SECONDS = 4, 300  # That is long enough for every run's points to be packed while it is live.
PAGE_LIMIT_SECONDS = 0.5

SeriesByMetric = dict[str, dict[str, list[float]]]


class ReceivedPoints(NamedTuple):
    series: SeriesByMetric
    delays: list[float]  # These are the seconds from each event's emission to its arrival.


def run_on_postgresql() -> bool:
    print("\nOn PostgreSQL, with two web processes and two controllers", end="")
    with servers.PostgreSQL(durable=True) as database:
        return run(spare_controllers=1, DATABASE_URL=database.new_database(), TRIGA_WEB_PROCESSES="2")


def run(spare_controllers: int = 0, **variables: str) -> bool:
    runs, events = WORKERS * RUNS_PER_WORKER, EVENTS_PER_SECOND * SECONDS
    print(
        f"\n{WORKERS} simulated workers, {runs} runs and {CLIENTS} websocket clients "
        f"for {SECONDS} s, all on {len(common.cores())} cores"
    )
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        pool = stack.enter_context(harness.Pool(folder, TRIGA_REDIS_PORT=str(harness.free_port()), **variables))
        controller_variables = {**pool.variables, "TRIGA_DATA_DIR": str(pool.data_dir)}
        spares = [
            stack.enter_context(harness.Background(folder / "spare.log", "serve", "controller", **controller_variables))
            for _ in range(spare_controllers)
        ]
        browser = stack.enter_context(httpx.Client(timeout=60))
        pool.sign_in_over_http(browser)
        workers = _start_workers(pool, events)
        run_ids = [item["id"] for item in pool.get("runs", limit=runs)["items"]]
        headers = harness.cookie_header(browser)
        with ThreadPoolExecutor(CLIENTS) as threads:
            clients = [threads.submit(_follow, pool, headers, run_id) for run_id in run_ids[:: runs // CLIENTS]]
            time.sleep(2)
            web = pool.service("web")
            processes = {
                "controller": [pool.service("controller"), *(psutil.Process(spare.process.pid) for spare in spares)],
                "web": [web, *web.children()],
                "the load": [psutil.Process()],
            }
            _format_core_use(processes)  # This starts the measurement.
            began = time.monotonic()
            for index, worker in enumerate(workers):
                worker.start_training_at(began + index / WORKERS / EVENTS_PER_SECOND)
            page_seconds = []
            while any(worker.sent_events < RUNS_PER_WORKER * events for worker in workers):
                requested = time.perf_counter()
                browser.get(f"{pool.url}/devices/").raise_for_status()
                page_seconds.append(time.perf_counter() - requested)
                time.sleep(1)
            points_sent = len(METRICS) * sum(worker.sent_events for worker in workers)
            rate = points_sent / (max(worker.last_sent for worker in workers) - began)
            core_use = _format_core_use(processes)
            for worker in workers:
                worker.finish()
            received = [client.result() for client in clients]
        for run_id in run_ids:
            assert pool.wait_until_ended(run_id)["status"] == "finished"
        complete_runs = sum(_is_complete(pool.get(f"runs/{run_id}/metrics"), events) for run_id in run_ids)
        for worker in workers:
            worker.close()

    delays = np.concatenate([points.delays for points in received])
    print(
        f"  Of one core: {core_use}. "
        f"Emission to client: median {np.median(delays):.2f} s, p99 {np.percentile(delays, 99):.2f} s"
    )
    complete_clients = sum(_is_complete(points.series, events) for points in received)
    intended_rate = runs * EVENTS_PER_SECOND * len(METRICS)
    points_per_run = events * len(METRICS)
    page_claim = (
        f"the Devices page took {common.spread([1000 * seconds for seconds in page_seconds], '.0f')} ms, "
        f"{len(page_seconds)} times; the limit is {1000 * PAGE_LIMIT_SECONDS:.0f}"
    )
    verdicts = [
        common.verdict(rate >= 0.995 * intended_rate, f"{rate:,.0f} points a second were sent"),
        common.verdict(complete_runs == runs, f"{complete_runs} of {runs} runs have all {points_per_run:,} points"),
        common.verdict(complete_clients == CLIENTS, f"{complete_clients} of {CLIENTS} clients got every point, once"),
        common.verdict(max(page_seconds) < PAGE_LIMIT_SECONDS, page_claim),
    ]
    return all(verdicts)


def _format_core_use(processes: dict[str, list[psutil.Process]]) -> str:
    """Formats each process's use of a core since the last call."""
    parts = []
    for name, group in processes.items():
        shares = " + ".join(f"{process.cpu_percent():.0f}%" for process in group)
        parts.append(f"{name} {shares}")
    return ", ".join(parts)


def _start_workers(pool: harness.Pool, events: int) -> list[SimulatedWorker]:
    """Starts the simulated workers, and fills them with runs. The server's own worker only answers the probe."""
    pool.api.patch("devices/1", json={"enabled": False}).raise_for_status()
    token = pool.api.post("invitations", params={"reusable": True}).json()["token"]
    for _ in range(RUNS_PER_WORKER):
        pool.launch(steps=events, seeds=list(range(WORKERS)))
    workers = [SimulatedWorker(pool.url, token, RUNS_PER_WORKER, events, EVENTS_PER_SECOND) for _ in range(WORKERS)]
    for worker in workers:
        threading.Thread(target=worker.serve, daemon=True).start()

    def are_all_running() -> bool:
        time.sleep(1)
        return pool.get("runs", status="running", limit=1)["count"] == WORKERS * RUNS_PER_WORKER

    harness.wait_for(are_all_running, 300)
    return workers


def _follow(pool: harness.Pool, headers: dict[str, str], run_id: int) -> ReceivedPoints:
    """Collects a run's points from its websocket, as the run's page does."""
    series: SeriesByMetric = {}
    delays = []
    url = f"ws://127.0.0.1:{pool.port}/ws/runs/{run_id}/"
    with (
        connect(url, origin=pool.url, additional_headers=headers, max_size=None) as socket,
        contextlib.suppress(TimeoutError),
    ):
        while True:
            message = json.loads(socket.recv(60))
            if message["kind"] == "snapshot":
                series = _fetch_until(pool, run_id, message["last_steps"])
            for key, points in message.get("series", {}).items():
                for column, values in points.items():
                    series.setdefault(key, {}).setdefault(column, []).extend(values)
            if message["kind"] == "update" and "clock" in message["series"]:
                delays += [time.time() - moment for moment in message["series"]["clock"]["values"]]
            if message["state"] == "finished" and message["kind"] != "tick":
                break
    return ReceivedPoints(series, delays)


def _fetch_until(pool: harness.Pool, run_id: int, last_steps: dict[str, int]) -> SeriesByMetric:
    """Fetches the points that came before a snapshot."""
    series = {}
    for name, columns in pool.get(f"runs/{run_id}/metrics").items():
        if last_steps.get(name) is not None:
            count = columns["steps"].index(last_steps[name]) + 1
            series[name] = {column: values[:count] for column, values in columns.items()}
    return series


def _is_complete(series: SeriesByMetric, events: int) -> bool:
    steps = list(range(1, events + 1))
    if series.keys() != set(METRICS) or any(points["steps"] != steps for points in series.values()):
        return False
    return all(
        series[name]["values"] == [value_at(step, index) for step in steps]
        for index, name in enumerate(METRICS)
        if name != "clock"
    )
