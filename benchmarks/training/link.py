"""Measures how many transitions a second a link carries between two processes. Run as a script, it is the sender."""

import statistics
import subprocess
import sys
import time

import numpy as np

from benchmarks import common
from triga.core.protocol import Endpoint, LinkSettings, new_secret
from triga.kernels.transitions import Transitions, transition_dtype
from triga.workers.training.transport.multiplexer import Multiplexer
from triga.workers.training.transport.packets import RoleMessage

ROUNDS = 3
BLOCKS = 20_000
BLOCK_SIZE = 256
TRANSITION_DTYPE = transition_dtype(features=4, action_size=1)  # These are CartPole's sizes.
TARGET = 500_000


class TransitionBlock(RoleMessage):
    number: int
    transitions: Transitions


class AllReceived(RoleMessage):
    pass


def run() -> bool:
    print(
        f"\n{TRANSITION_DTYPE.itemsize}-byte transitions in blocks of {BLOCK_SIZE}, from one process to another; "
        f"median (range) of {ROUNDS}"
    )
    network, shared_memory = [], []
    for _ in range(ROUNDS):
        network.append(_measure_rate("far", "network"))
        shared_memory.append(_measure_rate("near", "shared memory"))
    print(f"  shared memory: {common.spread(shared_memory, ',.0f')} a second")
    claim = f"encrypted, over loopback: {common.spread(network, ',.0f')} a second; the target is {TARGET:,}"
    return common.verdict(statistics.median(network) >= TARGET, claim)


def _measure_rate(sender_host: str, expected_kind: str) -> float:
    settings = LinkSettings(secret=new_secret(), host="near", spans_hosts=True)
    sender_settings = settings.model_copy(update={"host": sender_host})
    with (
        Multiplexer(settings) as multiplexer,
        subprocess.Popen([sys.executable, "-m", __name__], stdin=subprocess.PIPE, text=True) as sender,
    ):
        print(sender_settings.model_dump_json(), file=sender.stdin)
        print(multiplexer.listen().model_dump_json(), file=sender.stdin, flush=True)
        link, _ = multiplexer.receive(60)
        began = time.perf_counter()
        received = sum(len(multiplexer.receive(60)[1].transitions) for _ in range(BLOCKS))
        seconds = time.perf_counter() - began
        multiplexer.send(link, AllReceived())
    assert link.kind == expected_kind
    return received / seconds


def _send_blocks() -> None:
    """Sends one block more than is counted, since the first starts the receiver's clock."""
    transitions = np.ones(BLOCK_SIZE, TRANSITION_DTYPE)
    with Multiplexer(LinkSettings.model_validate_json(input())) as multiplexer:
        link = multiplexer.connect(Endpoint.model_validate_json(input()))
        for number in range(1 + BLOCKS):
            multiplexer.send(link, TransitionBlock(number, transitions))
        multiplexer.receive(60)


if __name__ == "__main__":
    _send_blocks()
