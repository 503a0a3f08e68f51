"""A real pool in use for an hour: whether anything that it holds keeps growing. It needs Linux.

Every round does the same chores, and the pool is sampled at rest after each, so two rounds compare like with like.
It runs on SQLite, or on the unused PostgreSQL database that DATABASE_URL names.
"""

import argparse
import contextlib
import itertools
import os
import re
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
CHORE_SECONDS, REST_SECONDS = 9.0, 2.0
LEAST_ROUNDS, WARM_UP = 3, 1 / 3
# The growth allowed after the warm-up. Pools of threads and connections come and go by a few.
BOUNDS = {"memory, MB": 15, "descriptors": 4, "threads": 4, "processes": 1, "keys": 5, "files": 0, "files, MB": 5}
OWN_BOUNDS = {("redis", "memory, MB"): 3, ("redis", "data, MB"): 1, ("largest runner", "memory, MB"): 40}

PAGES = ("/experiments/", "/devices/", "/studies/", "/launch/", "/audit/")
SMALL = {"env": "CartPole-v1", "algorithm": "dqn", "steps": 2000}
SWINGING = {"env": "Pendulum-v1", "steps": 400, "evaluation": {"episodes": 2}}
ENDLESS = {"steps": 10**9}
SPLIT = {"placement": {"actor": {"count": 1}, "evaluator": "cpu"}, "resources": {"cores": 1}}

Sample = dict[tuple[str, str], float]  # by what holds it, and what is held


class Growth(NamedTuple):
    holder: str
    held: str
    before: float
    after: float
    peak: float
    bound: float

    @property
    def is_leak(self) -> bool:
        return self.after - self.before > self.bound


class User:
    """Each chore leaves the pool at rest, and raises if the pool does not do what was asked."""

    def __init__(self, pool: harness.Pool, browser: httpx.Client) -> None:
        self._pool, self._browser = pool, browser
        self._pages = itertools.cycle(PAGES)
        self.sockets = self.requests = 0
        token = re.search(r'name="csrfmiddlewaretoken" value="(\w+)"', browser.get(pool.link).text)[1]
        form = {"csrfmiddlewaretoken": token, "username": "admin"}
        browser.post(pool.link, data=form | dict.fromkeys(("password1", "password2"), harness.PASSWORD))

    def chores(self) -> list[Callable[[], object]]:
        return [
            partial(self.train, seeds=[1, 2, 3]),
            partial(self.train, algorithm="ppo", steps=4096, native_env=False),
            partial(self.train, algorithm="sac", **SWINGING),
            self.pause_and_stop,
            partial(self.train, algorithm="td3", **SWINGING),
            partial(self.train, "failed", hyperparameters={"learning_rate": 1e30, "max_grad_norm": 1e30}),
            partial(self.train, **SPLIT),
            self.train_further_and_delete,
            partial(self.train, algorithm="ddpg", **SWINGING),
            self.sweep,
        ]

    def train(self, ending: str = "finished", **spec: Any) -> int:
        run = self._pool.launch(**SMALL | spec)
        experiment = self._pool.get(f"runs/{run}")["experiment"]
        for each in self._pool.get(f"experiments/{experiment}")["runs"]:
            self._watch(each["id"], ending)
        self._fetch(f"/experiments/{experiment}/", f"/api/v1/runs/{run}/export?format=csv")
        return run

    def pause_and_stop(self) -> None:
        run = self._pool.launch(**SMALL | ENDLESS)
        for action, state in (("pause", "paused"), ("resume", "running"), ("stop", "stopped")):
            self._watch(run, "paused" if action == "resume" else "running")
            self._pool.post(f"runs/{run}/{action}")
            self._watch(run, state)

    def train_further_and_delete(self) -> None:
        run = self.train(algorithm="a2c")
        self._pool.post(f"runs/{run}/resume", steps=2 * SMALL["steps"])
        self._watch(run, "finished")
        with self._socket(run):
            self._pool.api.delete(f"runs/{run}").raise_for_status()

    def sweep(self) -> None:
        search = {"learning_rate": {"low": 1e-4, "high": 1e-2, "log": True}}
        number = self._pool.post("sweeps", spec=SMALL, search=search, trials=4, halving=True, confirm=1).json()["id"]
        self._await(f"sweeps/{number}", "finished")
        self._fetch(f"/sweeps/{number}/")

    def delete_everything(self) -> None:
        for route in ("sweeps", "runs"):
            while items := self._pool.get(route)["items"]:
                for each in items:
                    self._pool.api.delete(f"{route}/{each['id']}").raise_for_status()

    def _watch(self, run: int, state: str) -> None:
        """With two pages open: one closes its socket properly, and the other just goes."""
        with self._socket(run), self._socket(run) as dropped:
            self._await(f"runs/{run}", state)
            dropped.socket.shutdown(socket.SHUT_RDWR)
        self._fetch(f"/runs/{run}/", f"/api/v1/curves/contents?run={run}", next(self._pages))
        self._pool.api.get(f"{self._pool.url}/metrics").raise_for_status()

    def _await(self, route: str, state: str) -> None:
        def is_there() -> bool:
            found = self._pool.get(route)
            assert found["status"] == state or found["status"] not in harness.ENDED, found
            return found["status"] == state or bool(time.sleep(0.4))

        harness.wait_for(is_there, 300, lambda: f"{route} never became {state}: {self._pool.get(route)}")

    @contextlib.contextmanager
    def _socket(self, run: int) -> Iterator[ClientConnection]:
        cookie = {"Cookie": "; ".join(f"{name}={value}" for name, value in self._browser.cookies.items())}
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
        port = next(it.laddr.port for it in self._services["redis"].net_connections() if it.status == "LISTEN")
        password = (pool.data_dir / "secrets/redis-password").read_text().strip()
        self._redis = redis.Redis("127.0.0.1", port, password=password)

    def sample(self) -> Sample:
        found: Sample = {}
        for name, service in self._services.items():
            assert harness.alive(service), f"The {name} process died."  # which would hide its leaks
            children = service.children(recursive=True)
            if name == "worker":  # it keeps a varying number of runners, so their sum says little
                found |= _held_by(name, [service], sum) | _held_by("largest runner", children, max)
            else:
                found |= _held_by(name, [service, *children], sum)
            found[name, "processes"] = 1 + len(children)
        found["redis", "data, MB"] = self._redis.info("memory")["used_memory"] / 1e6
        found["redis", "keys"] = self._redis.dbsize()
        for name, folder in self._folders.items():
            sizes = _sizes_in(folder)
            found[name, "files"], found[name, "files, MB"] = len(sizes), sum(sizes) / 1e6
        return found

    def core_seconds(self) -> float:
        total = 0.0
        for process in (self._supervisor, *self._supervisor.children(recursive=True)):
            with contextlib.suppress(psutil.NoSuchProcess):
                total += sum(process.cpu_times()[:4])  # with the children that it has waited for
        return total + time.process_time()


def growths(rounds: Sequence[Sequence[Sample]]) -> list[Growth]:
    """From the first round after the warm-up to the last, by their medians."""
    first = max(1, int(WARM_UP * len(rounds)))
    return [
        Growth(
            *key,
            *(statistics.median(sample[key] for sample in rounds[at]) for at in (first, -1)),
            peak=max(sample[key] for samples in rounds[first:] for sample in samples),
            bound=OWN_BOUNDS[key] if key in OWN_BOUNDS else BOUNDS[key[1]],
        )
        for key in rounds[0][0]
    ]


def report(found: Sequence[Growth]) -> bool:
    print("\n| Of | What | After the warm-up | At the end | Peak | Growth | Bound |\n|---|---|--:|--:|--:|--:|--:|")
    for it in found:
        figures = [f"{round(each, 1):g}" for each in (it.before, it.after, it.peak)]
        growth = f"{round(it.after - it.before, 1) + 0.0:+g}{' **LEAK**' * it.is_leak}"
        print(f"| {' | '.join([it.holder, it.held, *figures, growth, f'{it.bound:g}'])} |")
    print()
    leaks = "; ".join(f"{it.holder} ({it.held})" for it in found if it.is_leak)
    return common.verdict(not leaks, f"nothing grew past its bound after the warm-up{leaks and f', but: {leaks}'}")


def run(minutes: float) -> bool:
    with tempfile.TemporaryDirectory() as name, httpx.Client(timeout=60) as browser:
        (temporary := Path(name, "temporary")).mkdir()
        variables = {"TMPDIR": str(temporary), "DATABASE_URL": os.environ.get("DATABASE_URL", "")}
        with harness.Pool(Path(name), "--cores", "1", **variables) as pool:
            if "/welcome/" not in pool.link or pool.get("runs", limit=1)["count"]:
                raise SystemExit("DATABASE_URL: Must name an unused database, since a soak deletes every run.")
            user, sampler, rounds = User(pool, browser), Sampler(pool, temporary), []
            began, spent = time.monotonic(), sampler.core_seconds()
            try:
                while len(rounds) < LEAST_ROUNDS or time.monotonic() - began < 60 * minutes:
                    rounds.append([_do(chore, sampler) for chore in user.chores()])
                    memory = [f"{of} {size:.0f}" for (of, what), size in rounds[-1][-1].items() if what == "memory, MB"]
                    print(f"  Round {len(rounds)}, MB: {', '.join(memory)}", file=sys.stderr)
            except Exception:
                print(pool.output(), file=sys.stderr)
                raise
            seconds, spent = time.monotonic() - began, sampler.core_seconds() - spent
            kept = pool.get("runs", limit=1)["count"]
            user.delete_everything()
            orphans = len(_sizes_in(pool.data_dir / "artifacts"))
        errors = pool.output().count("Traceback")
        print(pool.output() * bool(errors), end="", file=sys.stderr)

    print(
        f"\n{len(rounds)} rounds in {seconds / 60:.0f} min, at {spent / seconds:.2f} of a core: "
        f"{kept + len(rounds):,} runs, {user.sockets:,} websockets and {user.requests:,} pages and downloads"
    )
    return all(
        [
            report(growths(rounds)),
            common.verdict(not orphans, f"deleting every run left {orphans} files"),
            common.verdict(not errors, f"the pool logged {errors} tracebacks"),
        ]
    )


def _do(chore: Callable[[], object], sampler: Sampler) -> Sample:
    due = time.monotonic() + CHORE_SECONDS
    chore()
    time.sleep(max(REST_SECONDS, due - time.monotonic()))
    return sampler.sample()


def _held_by(name: str, processes: Sequence[psutil.Process], combine: Callable[[Sequence[float]], float]) -> Sample:
    """Memory is without mapped files, which the system takes and gives as it likes."""
    rows = [(0.0, 0, 0)]
    for process in processes:
        with contextlib.suppress(psutil.Error):
            memory = process.memory_info()
            rows.append(((memory.rss - memory.shared) / 1e6, process.num_fds(), process.num_threads()))
    columns = zip(("memory, MB", "descriptors", "threads"), zip(*rows, strict=True), strict=True)
    return {(name, what): combine(values) for what, values in columns}


def _sizes_in(folder: Path) -> list[int]:
    """An empty folder is a leftover too."""
    sizes = []
    for path in folder.rglob("*"):
        with contextlib.suppress(FileNotFoundError):
            sizes.append(path.lstat().st_size)
    return sizes


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=60, help=f"it does at least {LEAST_ROUNDS} rounds")
    sys.stdout.reconfigure(line_buffering=True)
    sys.exit(0 if run(parser.parse_args().minutes) else 1)
