"""A server with its own worker, a second worker behind a proxy, and the runs that keep them busy."""

import contextlib
import itertools
import re
import signal
import time
from functools import partial

import psutil

from tests import harness
from tests.drills.proxy import Proxy
from triga.webapp.common.installation import Installation

SERVER, PROXY = "127.0.0.2", "127.0.0.3"  # both are this machine's loopback
FLAGS = ("--env-module", harness.ROOT / "tests/environments.py", "--cores", 1)
LOG_EVERY, EVALUATE_EVERY = 20, 1000
RUNS = 4  # Each host gets half of them, and has capacity for all.


class DrillPool:
    def __init__(self, folder, stack, flags=FLAGS, near_flags=(), **variables):
        self.folder, self.flags, self.runs = folder, flags, []
        self.redis_port = redis_port = harness.free_port()
        link_ports = harness.free_ports(4)
        own = ("--redis-port", redis_port, "--link-ports", f"{link_ports[0]}-{link_ports[-1]}")
        self._start = partial(harness.Pool, folder, *own, *flags, *near_flags, address=SERVER, port=harness.free_port())
        self.pool = self._start(**variables)
        stack.callback(lambda: self.pool.stop())
        self.redis_url = Installation(self.pool.data_dir, SERVER, self.pool.port, redis_port).redis_url
        self.proxy = Proxy(PROXY, SERVER, [self.pool.port, redis_port, *link_ports])
        stack.callback(self.proxy.close)
        (self.near_host,) = self.pool.hosts()
        self.join()
        stack.callback(lambda: self.far.stop())

    def join(self, **variables):
        self.far = self.pool.join(self.folder / "far", *self.flags, url=f"http://{PROXY}:{self.pool.port}", **variables)

    @contextlib.contextmanager
    def stopped(self):
        """Stops the server, as for an upgrade. Its own worker's runs save a checkpoint, and the other's go on."""
        assert self.pool.stop() == 0
        yield
        self.pool = self._start(**self.pool.variables)

    def load(self, steps, per_host=RUNS // 2):
        """Starts runs on both hosts, and waits until each has two checkpoints on the server. Any can move."""
        spec = {
            "env": "Witness-v0",
            "steps": steps,
            "log_every": LOG_EVERY,
            "checkpoint_seconds": 1,
            "placement": "fused",
        }
        spec |= {
            "evaluation": {"every": EVALUATE_EVERY, "episodes": 1},
            "resources": {"cores": 0.5 / per_host, "memory": "1GB"},
        }
        self.steps, self.runs = steps, []
        for device in self.pool.get("devices")["items"]:
            self.pool.api.patch(f"devices/{device['id']}", json={"enabled": False})
        for device in self.pool.get("devices")["items"]:
            self.pool.api.patch(f"devices/{device['id']}", json={"enabled": True})
            started = [self.pool.launch(**spec, seeds=[len(self.runs) + seed]) for seed in range(per_host)]
            harness.wait_for(lambda runs=started: all(self.pool.get(f"runs/{run}")["device"] for run in runs))
            self.pool.api.patch(f"devices/{device['id']}", json={"enabled": False})
            self.runs += started
        for device in self.pool.get("devices")["items"]:
            self.pool.api.patch(f"devices/{device['id']}", json={"enabled": True})
        self.far_runs = [run for run in self.runs if self.pool.get(f"runs/{run}")["device"] == f"{self.far.host}/cpu"]
        assert len(self.far_runs) == per_host
        harness.wait_for(lambda: all(len(self.checkpoints(run)) == 2 for run in self.runs), 120, self.pool.output)

    def checkpoints(self, run):
        return [
            file["step"] for file in self.pool.get(f"runs/{run}/artifacts") if file["name"].startswith("checkpoint")
        ]

    def runner_of(self, run):
        return psutil.Process(round(self.pool.get(f"runs/{run}/metrics")["info/process"]["values"][-1]))

    def log_of(self, run):
        return "\n".join(line["text"] for line in self.pool.get(f"runs/{run}/log", limit=1000)["items"])

    def kill(self, service, seconds=0):
        """Kills a service, and keeps it down for `seconds` by suspending its supervisor."""
        victim = self.pool.service(service)
        with contextlib.ExitStack() as stack:
            stack.callback(self.pool.process.send_signal, signal.SIGCONT)
            self.pool.process.send_signal(signal.SIGSTOP)
            victim.kill()
            time.sleep(seconds)

    def check(self, restarted=(), saved=()):
        """Asserts what must hold after every drill. Only the runs in `restarted` may have had a second attempt.

        Those in `saved` were asked to stop, and so have a point at that step too.
        """
        for run in self.runs:
            ended = self.pool.wait_until_ended(run, 240)
            assert (ended["status"], ended["steps"]) == ("finished", self.steps), ended
            attempts, metrics = self.pool.get(f"runs/{run}/attempts"), self.pool.get(f"runs/{run}/metrics")
            assert (len(attempts) > 1) == (run in restarted), self.pool.get(f"runs/{run}/transitions")
            assert all(earlier["ended"] <= later["created"] for earlier, later in itertools.pairwise(attempts))

            resumed = re.findall(r"Resuming from step ([\d,]+)", self.log_of(run)) if run in saved else []
            expected = sorted(
                {*range(LOG_EVERY, self.steps + 1, LOG_EVERY), *(int(step.replace(",", "")) for step in resumed)}
            )
            assert metrics["time/fps"]["steps"] == metrics["info/process"]["steps"] == expected
            assert metrics["eval/mean_reward"]["steps"] == list(range(EVALUATE_EVERY, self.steps + 1, EVALUATE_EVERY))
            assert all(series["steps"] == sorted(set(series["steps"])) for series in metrics.values())
            writers = [process for process, _ in itertools.groupby(metrics["info/process"]["values"])]
            assert len(writers) == len(set(writers)) <= len(attempts)
            assert (len(writers) > 1) == (run in restarted)  # so it went on from a checkpoint, and not from the start
            assert "policy.safetensors" in {file["name"] for file in self.pool.get(f"runs/{run}/artifacts")}
            harness.wait_for(lambda pids=writers: not any(is_alive(round(pid)) for pid in pids))
        assert [device["reservations"] for device in self.pool.get("devices")["items"]] == [0, 0]


def is_alive(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        return harness.alive(psutil.Process(pid))
    return False
