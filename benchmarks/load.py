"""A real server under 100 simulated workers, 500 live runs, 20,000 points a second, and 50 websocket clients."""

import contextlib
import json
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np
import psutil
from websockets.sync.client import connect

from benchmarks import common
from benchmarks.simulated_worker import METRICS, SimulatedWorker, value_at
from tests import harness, servers

WORKERS, RUNS_EACH, CLIENTS = 100, 5, 50
EVENTS_PER_SECOND, SECONDS = 4, 300  # long enough for every run's points to be packed while it is live
PAGE_SECONDS = 0.5


def on_postgresql() -> bool:
    print("\nOn PostgreSQL, with two web processes and two controllers", end="")
    with servers.PostgreSQL(durable=True) as database:
        return run(spare_controllers=1, DATABASE_URL=database.new_database(), TRIGA_WEB_PROCESSES="2")


def run(spare_controllers: int = 0, **variables: str) -> bool:
    runs, events = WORKERS * RUNS_EACH, EVENTS_PER_SECOND * SECONDS
    print(
        f"\n{WORKERS} simulated workers, {runs} runs and {CLIENTS} websocket clients "
        f"for {SECONDS} s, all on {len(common.cores())} cores"
    )
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        pool = stack.enter_context(harness.Pool(folder, TRIGA_REDIS_PORT=str(harness.free_port()), **variables))
        own = {**pool.variables, "TRIGA_DATA_DIR": str(pool.data_dir)}
        spares = [
            stack.enter_context(harness.Background(folder / "spare.log", "serve", "controller", **own))
            for _ in range(spare_controllers)
        ]
        browser = stack.enter_context(httpx.Client(timeout=60))
        form = {"csrfmiddlewaretoken": browser.get(pool.link).cookies["triga_csrf"], "username": "admin"}
        browser.post(pool.link, data=form | dict.fromkeys(("password1", "password2"), harness.PASSWORD))
        workers = _fill(pool, events)
        numbers = [each["id"] for each in pool.get("runs", limit=runs)["items"]]
        cookie = "; ".join(f"{key}={value}" for key, value in browser.cookies.items())
        with ThreadPoolExecutor(CLIENTS) as threads:
            clients = [threads.submit(_follow, pool, cookie, number) for number in numbers[:: runs // CLIENTS]]
            time.sleep(2)
            processes = {
                "controller": [pool.service("controller"), *(psutil.Process(it.process.pid) for it in spares)],
                "web": [web := pool.service("web"), *web.children()],
                "the load": [psutil.Process()],
            }
            _use_of_a_core(processes)
            began = time.monotonic()
            for index, worker in enumerate(workers):
                worker.train_from(began + index / WORKERS / EVENTS_PER_SECOND)
            answers = []
            while any(worker.sent_events < RUNS_EACH * events for worker in workers):
                asked = time.perf_counter()
                browser.get(f"{pool.url}/devices/").raise_for_status()
                answers.append(time.perf_counter() - asked)
                time.sleep(1)
            rate = (
                sum(worker.sent_events for worker in workers)
                * len(METRICS)
                / (max(it.last_sent for it in workers) - began)
            )
            busy = _use_of_a_core(processes)
            for worker in workers:
                worker.finish()
            followed = [client.result() for client in clients]
        for number in numbers:
            assert pool.wait_until_ended(number)["status"] == "finished"
        whole = sum(_is_whole(pool.get(f"runs/{number}/metrics"), events) for number in numbers)
        for worker in workers:
            worker.close()

    delays = np.concatenate([each for _, each in followed])
    print(
        f"  Of one core: {busy}. "
        f"Emission to client: median {np.median(delays):.2f} s, p99 {np.percentile(delays, 99):.2f} s"
    )
    complete = sum(_is_whole(series, events) for series, _ in followed)
    slowest = f"the pool page took {common.spread([1000 * each for each in answers], '.0f')} ms, {len(answers)} times"
    return all(
        [
            common.verdict(
                rate >= 0.995 * runs * EVENTS_PER_SECOND * len(METRICS), f"{rate:,.0f} points a second were sent"
            ),
            common.verdict(
                whole == runs, f"{whole} of {runs} runs have each of their {events * len(METRICS):,} points"
            ),
            common.verdict(complete == CLIENTS, f"{complete} of {CLIENTS} clients got every point, once"),
            common.verdict(max(answers) < PAGE_SECONDS, f"{slowest}; the limit is {1000 * PAGE_SECONDS:.0f}"),
        ]
    )


def _use_of_a_core(processes: dict[str, list[psutil.Process]]) -> str:
    """Since the last call."""
    return ", ".join(
        f"{key} {' + '.join(f'{it.cpu_percent():.0f}%' for it in some)}" for key, some in processes.items()
    )


def _fill(pool: harness.Pool, events: int) -> list[SimulatedWorker]:
    """The server's own worker only answers the probe."""
    pool.api.patch("devices/1", json={"enabled": False}).raise_for_status()
    token = pool.api.post("invitations", params={"reusable": True}).json()["token"]
    spec = {"steps": events, "seeds": list(range(WORKERS))}
    for _ in range(RUNS_EACH):
        pool.launch(**spec)
    workers = [SimulatedWorker(pool.url, token, RUNS_EACH, events, EVENTS_PER_SECOND) for _ in range(WORKERS)]
    for worker in workers:
        threading.Thread(target=worker.serve, daemon=True).start()
    harness.wait_for(
        lambda: time.sleep(1) or pool.get("runs", status="running", limit=1)["count"] == WORKERS * RUNS_EACH, 300
    )
    return workers


def _follow(pool: harness.Pool, cookie: str, number: int) -> tuple[dict[str, dict[str, list[float]]], list[float]]:
    """It keeps what it is sent as the run page does."""
    series: dict[str, dict[str, list[float]]] = {}
    delays = []
    url = f"ws://127.0.0.1:{pool.port}/ws/runs/{number}/"
    with (
        connect(url, origin=pool.url, additional_headers={"Cookie": cookie}, max_size=None) as socket,
        contextlib.suppress(TimeoutError),
    ):
        while True:
            message = json.loads(socket.recv(60))
            if message["kind"] == "snapshot":  # a page asks for what came before it
                series = {
                    key: {column: values[: known["steps"].index(last) + 1] for column, values in known.items()}
                    for key, known in pool.get(f"runs/{number}/metrics").items()
                    if (last := message["last_steps"].get(key)) is not None
                }
            for key, points in message.get("series", {}).items():
                for column, values in points.items():
                    series.setdefault(key, {}).setdefault(column, []).extend(values)
            if message["kind"] == "news" and "clock" in message["series"]:
                delays += [time.time() - moment for moment in message["series"]["clock"]["values"]]
            if message["state"] == "finished" and message["kind"] != "tick":
                break
    return series, delays


def _is_whole(series: dict[str, dict[str, list[float]]], events: int) -> bool:
    steps = list(range(1, events + 1))
    if series.keys() != set(METRICS) or any(points["steps"] != steps for points in series.values()):
        return False
    return all(
        series[key]["values"] == [value_at(step, index) for step in steps] for index, key in enumerate(METRICS) if index
    )
