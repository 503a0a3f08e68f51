"""Uses a real pool for an hour, and checks that none of its resources keeps growing. It needs Linux.

Every round does the same actions, and the idle pool is sampled after each, so that any two rounds are comparable.
It runs on SQLite, or on the unused PostgreSQL database that DATABASE_URL names.
"""

import argparse
import contextlib
import itertools
import os
import socket
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import httpx
import psutil
import redis
from websockets.sync.client import ClientConnection, connect

from benchmarks import common
from tests import harness

SERVICES = ("web", "controller", "worker", "redis")
ACTION_SECONDS, REST_SECONDS = 9.0, 2.0
MIN_ROUNDS, WARM_UP_SHARE = 3, 1 / 3
# This much growth is allowed after the warm-up. Pools of threads and connections come and go by a few.
BOUNDS = {"memory, MB": 15, "descriptors": 4, "threads": 4, "processes": 1, "keys": 5, "files": 0, "files, MB": 5}
HOLDER_BOUNDS = {("redis", "memory, MB"): 3, ("redis", "data, MB"): 1, ("largest runner", "memory, MB"): 40}

PAGES = ("/experiments/", "/devices/", "/studies/", "/launch/", "/audit/")
SMALL = {"env": "CartPole-v1", "algorithm": "dqn", "steps": 2000}
PENDULUM = {"env": "Pendulum-v1", "steps": 400, "evaluation": {"episodes": 2}}
ENDLESS = {"steps": 10**9}
SPLIT = {"placement": {"actor": {"count": 1}, "evaluator": "cpu"}, "resources": {"cores": 1}}

Sample = dict[tuple[str, str], float]  # A key is a holder, such as a service, and a resource.


class Growth(NamedTuple):
    holder: str
    resource: str
    before: float
    after: float
    peak: float
    bound: float

    @property
    def is_leak(self) -> bool:
        return self.after - self.before > self.bound


class SimulatedUser:
    """Each action leaves the pool idle, and raises if the pool does not do what was asked."""

    def __init__(self, pool: harness.Pool, browser: httpx.Client) -> None:
        self._pool, self._browser = pool, browser
        self._pages = itertools.cycle(PAGES)
        self.sockets = self.requests = 0
        pool.sign_in_over_http(browser)

    def actions(self) -> list[Callable[[], object]]:
        return [
            partial(self.train, seeds=[1, 2, 3]),
            partial(self.train, algorithm="ppo", steps=4096, native_env=False),
            partial(self.train, algorithm="sac", **PENDULUM),
            self.pause_and_stop,
            partial(self.train, algorithm="td3", **PENDULUM),
            partial(self.train, "failed", hyperparameters={"learning_rate": 1e30, "max_grad_norm": 1e30}),
            partial(self.train, **SPLIT),
            self.train_further_and_delete,
            partial(self.train, algorithm="ddpg", **PENDULUM),
            self.sweep,
        ]

    def train(self, final_state: str = "finished", **spec: Any) -> int:
        run = self._pool.launch(**SMALL | spec)
        experiment = self._pool.get(f"runs/{run}")["experiment"]
        for seed_run in self._pool.get(f"experiments/{experiment}")["runs"]:
            self._watch(seed_run["id"], final_state)
        self._fetch(f"/experiments/{experiment}/", f"/api/v1/runs/{run}/export?format=csv")
        return run

    def pause_and_stop(self) -> None:
        run = self._pool.launch(**SMALL | ENDLESS)
        changes = [("running", "pause", "paused"), ("paused", "resume", "running"), ("running", "stop", "stopped")]
        for before, command, after in changes:
            self._watch(run, before)
            self._pool.post(f"runs/{run}/{command}")
            self._watch(run, after)

    def train_further_and_delete(self) -> None:
        run = self.train(algorithm="a2c")
        self._pool.post(f"runs/{run}/resume", steps=2 * SMALL["steps"])
        self._watch(run, "finished")
        with self._socket(run):
            self._pool.api.delete(f"runs/{run}").raise_for_status()

    def sweep(self) -> None:
        search = {"learning_rate": {"low": 1e-4, "high": 1e-2, "log": True}}
        sweep_id = self._pool.post("sweeps", spec=SMALL, search=search, trials=4, halving=True, confirm=1).json()["id"]
        self._wait_for_state(f"sweeps/{sweep_id}", "finished")
        self._fetch(f"/sweeps/{sweep_id}/")

    def delete_everything(self) -> None:
        for route in ("sweeps", "runs"):
            while items := self._pool.get(route)["items"]:
                for item in items:
                    self._pool.api.delete(f"{route}/{item['id']}").raise_for_status()

    def _watch(self, run: int, state: str) -> None:
        """Waits for a state with two websockets open. One is then closed properly, and the other is dropped."""
        with self._socket(run), self._socket(run) as dropped:
            self._wait_for_state(f"runs/{run}", state)
            dropped.socket.shutdown(socket.SHUT_RDWR)
        self._fetch(f"/runs/{run}/", f"/api/v1/curves/contents?run={run}", next(self._pages))
        self._pool.api.get(f"{self._pool.url}/metrics").raise_for_status()

    def _wait_for_state(self, route: str, state: str) -> None:
        def has_state() -> bool:
            record = self._pool.get(route)
            if record["status"] == state:
                return True
            assert record["status"] not in harness.ENDED, record
            time.sleep(0.4)
            return False

        harness.wait_for(has_state, 300, lambda: f"{route} never became {state}: {self._pool.get(route)}")

    @contextlib.contextmanager
    def _socket(self, run: int) -> Iterator[ClientConnection]:
        cookie = harness.cookie_header(self._browser)
        url = f"ws://127.0.0.1:{self._pool.port}/ws/runs/{run}/"
        with connect(url, origin=self._pool.url, additional_headers=cookie, max_queue=None, open_timeout=60) as opened:
            opened.recv(60)
            self.sockets += 1
            yield opened

    def _fetch(self, *paths: str) -> None:
        for path in paths:
            response = self._browser.get(self._pool.url + path, follow_redirects=True).raise_for_status()
            assert "sign-in" not in response.url.path
            self.requests += 1


class Sampler:
    def __init__(self, pool: harness.Pool, temporary: Path) -> None:
        self._services = {name: pool.service(name) for name in SERVICES}
        self._supervisor = psutil.Process(pool.process.pid)
        self._folders = {"worker's folder": pool.data_dir / "worker", "temporary folder": temporary}
        connections = self._services["redis"].net_connections()
        port = next(connection.laddr.port for connection in connections if connection.status == "LISTEN")
        password = (pool.data_dir / "secrets/redis-password").read_text().strip()
        self._redis = redis.Redis("127.0.0.1", port, password=password)

    def sample(self) -> Sample:
        sample: Sample = {}
        for name, service in self._services.items():
            assert harness.alive(service), f"The {name} process died."  # A restart would hide its leaks.
            children = service.children(recursive=True)
            if name == "worker":  # The number of its runners varies, so their sum says little.
                sample |= _resources_of(name, [service], sum) | _resources_of("largest runner", children, max)
            else:
                sample |= _resources_of(name, [service, *children], sum)
            sample[name, "processes"] = 1 + len(children)
        sample["redis", "data, MB"] = self._redis.info("memory")["used_memory"] / 1e6
        sample["redis", "keys"] = self._redis.dbsize()
        for name, folder in self._folders.items():
            sizes = _sizes_in(folder)
            sample[name, "files"], sample[name, "files, MB"] = len(sizes), sum(sizes) / 1e6
        return sample

    def core_seconds(self) -> float:
        total = 0.0
        for process in (self._supervisor, *self._supervisor.children(recursive=True)):
            with contextlib.suppress(psutil.NoSuchProcess):
                total += sum(process.cpu_times()[:4])  # These include the children that it has waited for.
        return total + time.process_time()


def measure_growth(rounds: Sequence[Sequence[Sample]]) -> list[Growth]:
    """Compares the median of the first round after the warm-up with that of the last round."""
    warm_rounds = rounds[max(1, int(WARM_UP_SHARE * len(rounds))) :]
    return [
        Growth(
            holder,
            resource,
            before=statistics.median(sample[holder, resource] for sample in warm_rounds[0]),
            after=statistics.median(sample[holder, resource] for sample in warm_rounds[-1]),
            peak=max(sample[holder, resource] for samples in warm_rounds for sample in samples),
            bound=HOLDER_BOUNDS[holder, resource] if (holder, resource) in HOLDER_BOUNDS else BOUNDS[resource],
        )
        for holder, resource in rounds[0][0]
    ]


def report(growths: Sequence[Growth]) -> bool:
    print("\n| Of | What | After the warm-up | At the end | Peak | Growth | Bound |\n|---|---|--:|--:|--:|--:|--:|")
    leaks = []
    for growth in growths:
        figures = " | ".join(f"{round(figure, 1):g}" for figure in (growth.before, growth.after, growth.peak))
        change = f"{round(growth.after - growth.before, 1):+zg}"
        if growth.is_leak:
            change += " **LEAK**"
            leaks.append(f"{growth.holder} ({growth.resource})")
        print(f"| {growth.holder} | {growth.resource} | {figures} | {change} | {growth.bound:g} |")
    print()
    claim = "nothing grew past its bound after the warm-up"
    if leaks:
        claim += f", but: {'; '.join(leaks)}"
    return common.verdict(not leaks, claim)


def run(minutes: float) -> bool:
    with tempfile.TemporaryDirectory() as name, httpx.Client(timeout=60) as browser:
        temporary = Path(name, "temporary")
        temporary.mkdir()
        variables = {"TMPDIR": str(temporary), "DATABASE_URL": os.environ.get("DATABASE_URL", "")}
        with harness.Pool(Path(name), "--cores", "1", **variables) as pool:
            if "/welcome/" not in pool.link or pool.get("runs", limit=1)["count"]:
                raise SystemExit("DATABASE_URL: Must name an unused database, since a soak deletes every run.")
            user = SimulatedUser(pool, browser)
            sampler = Sampler(pool, temporary)
            rounds = []
            began, core_seconds_before = time.monotonic(), sampler.core_seconds()
            try:
                while len(rounds) < MIN_ROUNDS or time.monotonic() - began < 60 * minutes:
                    rounds.append([_act_and_sample(action, sampler) for action in user.actions()])
                    print(f"  Round {len(rounds)}, MB: {_format_memory(rounds[-1][-1])}", file=sys.stderr)
            except Exception:
                print(pool.output(), file=sys.stderr)
                raise
            seconds = time.monotonic() - began
            core_seconds = sampler.core_seconds() - core_seconds_before
            kept_runs = pool.get("runs", limit=1)["count"]
            user.delete_everything()
            orphans = len(_sizes_in(pool.data_dir / "artifacts"))
        errors = pool.output().count("Traceback")
        if errors:
            print(pool.output(), end="", file=sys.stderr)

    print(
        f"\n{len(rounds)} rounds in {seconds / 60:.0f} min, at {core_seconds / seconds:.2f} of a core: "
        f"{kept_runs + len(rounds):,} runs, {user.sockets:,} websockets and {user.requests:,} pages and downloads"
    )
    return all(
        [
            report(measure_growth(rounds)),
            common.verdict(not orphans, f"deleting every run left {orphans} files"),
            common.verdict(not errors, f"the pool logged {errors} tracebacks"),
        ]
    )


def _format_memory(sample: Sample) -> str:
    return ", ".join(f"{holder} {size:.0f}" for (holder, resource), size in sample.items() if resource == "memory, MB")


def _act_and_sample(action: Callable[[], object], sampler: Sampler) -> Sample:
    due = time.monotonic() + ACTION_SECONDS
    action()
    time.sleep(max(REST_SECONDS, due - time.monotonic()))
    return sampler.sample()


def _resources_of(
    name: str, processes: Sequence[psutil.Process], combine: Callable[[Sequence[float]], float]
) -> Sample:
    """Memory leaves out mapped files, which the system pages in and out as it likes."""
    megabytes, descriptors, threads = [0.0], [0], [0]
    for process in processes:
        with contextlib.suppress(psutil.Error):
            memory, descriptor_count, thread_count = process.memory_info(), process.num_fds(), process.num_threads()
            megabytes.append((memory.rss - memory.shared) / 1e6)
            descriptors.append(descriptor_count)
            threads.append(thread_count)
    return {
        (name, "memory, MB"): combine(megabytes),
        (name, "descriptors"): combine(descriptors),
        (name, "threads"): combine(threads),
    }


def _sizes_in(folder: Path) -> list[int]:
    """Lists folders as well as files, since an empty folder is a leak too."""
    sizes = []
    for path in folder.rglob("*"):
        with contextlib.suppress(FileNotFoundError):
            sizes.append(path.lstat().st_size)
    return sizes


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=60, help=f"it does at least {MIN_ROUNDS} rounds")
    sys.stdout.reconfigure(line_buffering=True)
    sys.exit(0 if run(parser.parse_args().minutes) else 1)
