"""What splitting a run gives: two cores, the network link, and many actors."""

import contextlib
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import common
from tests import harness
from tests.drills.drill_pool import DrillPool
from triga.core.protocol import Endpoint, LinkSettings, new_secret
from triga.kernels.interfaces import Floats
from triga.workers.training.transport.multiplexer import Multiplexer
from triga.workers.training.transport.packets import RoleMessage

ROUNDS = 3
MODULE = str(Path(__file__).with_name("environments.py"))
DELAY = 0.001  # that the proxy adds, each way
_BLOCK, _ROW, _BLOCKS = 256, 12, 20_000  # CartPole's rows


class TransitionBlock(RoleMessage):
    number: int
    transitions: Floats


class Done(RoleMessage):
    pass


@contextlib.contextmanager
def two_workers() -> Iterator[DrillPool]:
    """The first has every core, and fills them from the first. The second has the last, and is behind a delay."""
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        lab = DrillPool(Path(folder), stack, ("--env-module", MODULE, "--cores", 1), ("--cores", len(common.cores())))
        lab.proxy.delay = DELAY
        yield lab


def in_pool(lab: DrillPool, spec: dict[str, Any]) -> dict[str, Any]:
    return finished(lab, lab.pool.launch(**spec))


def finished(lab: DrillPool, number: int) -> dict[str, Any]:
    while (run := lab.pool.get(f"runs/{number}"))["status"] not in harness.ENDED:
        time.sleep(1)  # the server answers on the cores that are being measured
    assert run["status"] == "finished", run
    return run


def rate(run: dict[str, Any]) -> float:
    return run["steps"] / run["train_seconds"]


def two_cores() -> bool:
    print(f"\nDQN on Gymnasium's CartPole: one core fused, and two split, in turn; median (range) of {ROUNDS}")
    if len(common.cores()) < 2:
        return common.verdict(False, "not measured: it needs two cores")
    spec = {**common.workload("dqn-small"), "steps": 300_000, "native_env": False, "evaluation": {"every": 0}}
    split = {**spec, "placement": {"actor": {"count": 1}}}
    pairs = [(common.train(spec, common.cores()[0]), common.train(split)) for _ in range(ROUNDS)]
    assert all(one["updates"] == two["updates"] for one, two in pairs)
    ratios = [rate(two) / rate(one) for one, two in pairs]
    waits = ", ".join(f"the {role['name']} waits {role['waiting']:.0%}" for role in pairs[-1][1]["roles"])
    rates = " and ".join(common.spread([rate(run) for run in side], ",.0f") for side in zip(*pairs, strict=True))
    claim = f"{rates} steps/s, {common.spread(ratios, '.2f')} times ({waits}); the target is 1.6"
    return common.verdict(statistics.median(ratios) >= 1.6, claim)


def link() -> bool:
    print(
        f"\n{4 * _ROW}-byte transitions in blocks of {_BLOCK}, from one process to another; median (range) of {ROUNDS}"
    )
    rates: dict[str, list[float]] = {"network": [], "shared memory": []}
    for kind in list(rates) * ROUNDS:
        wiring = LinkSettings(secret=new_secret(), host="near", spans_hosts=True)
        with Multiplexer(wiring) as exchange:
            theirs = wiring.model_copy(update={"host": "far" if kind == "network" else "near"})
            with subprocess.Popen([sys.executable, "-m", __name__], stdin=subprocess.PIPE, text=True) as sender:
                print(
                    theirs.model_dump_json(),
                    exchange.listen().model_dump_json(),
                    sep="\n",
                    file=sender.stdin,
                    flush=True,
                )
                way, _ = exchange.receive(60)
                began = time.perf_counter()
                arrived = sum(len(exchange.receive(60)[1].transitions) for _ in range(_BLOCKS))
                rates[way.kind].append(arrived / (time.perf_counter() - began))
                exchange.send(way, Done())
    print(f"  shared memory: {common.spread(rates['shared memory'], ',.0f')} a second")
    claim = f"encrypted, over loopback: {common.spread(rates['network'], ',.0f')} a second; the target is 500,000"
    return common.verdict(statistics.median(rates["network"]) >= 500_000, claim)


def actors() -> bool:
    print(f"\nDQN on an environment that waits 5 ms, with its actors on another worker, {1000 * DELAY:g} ms away")
    spec = {"env": "SlowCartPole-v1", "env_kwargs": {"waits": 0.005}, "evaluation": {"every": 0, "episodes": 1}}
    with two_workers() as lab:

        def rate_of(count: int) -> float:
            placement = {"learner": f"{lab.near_host}/cpu", "actor": {"device": f"{lab.far.host}/cpu", "count": count}}
            return rate(in_pool(lab, {**spec, "steps": 2000 * count, "placement": placement}))

        pairs = [(rate_of(1), rate_of(16)) for _ in range(ROUNDS)]
    one, many = (common.spread(side, ",.0f") for side in zip(*pairs, strict=True))
    ratios = [fast / slow for slow, fast in pairs]
    claim = f"one gives {one} steps/s and 16 give {many}, {common.spread(ratios, '.1f')} times; the target is 13"
    return common.verdict(statistics.median(ratios) >= 13, claim)


if __name__ == "__main__":
    with Multiplexer(LinkSettings.model_validate_json(input())) as own:
        out, rows = own.connect(Endpoint.model_validate_json(input())), np.ones((_BLOCK, _ROW), np.float32)
        for number in range(1 + _BLOCKS):
            own.send(out, TransitionBlock(number, rows))
        own.receive(60)
