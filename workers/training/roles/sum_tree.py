"""The sum tree role, which keeps one shard's priorities on another device, and the shard's proxy for it."""

from collections import deque
from typing import Any, NoReturn

from numpy.typing import NDArray

from triga.core.errors import BadInput
from triga.core.protocol import BackendName, DeviceInfo, Endpoint
from triga.kernels.interfaces import Floats, StateDict
from triga.kernels.replay.sum_tree import TreeSummary
from triga.workers.backends.selection import BACKENDS
from triga.workers.training import messages
from triga.workers.training.roles.connection import CoordinatorConnection
from triga.workers.training.transport.packets import M, RoleMessage, expect


def choose_tree_backend(device: DeviceInfo, wanted: str) -> BackendName:
    if device.board:
        return "fpga"
    if wanted != "torch" and "opencl" in device.addresses:
        return "opencl"
    if wanted == "opencl" or device.kind != "cpu":
        raise BadInput.at("placement", f"A sum tree on {device.key} needs OpenCL there.")
    return "torch"


def run_sum_tree(connection: CoordinatorConnection) -> NoReturn:
    setup = connection.join(messages.SumTreeSetup, listens=True)
    device, send = connection.job.device, connection.multiplexer.send
    backend = choose_tree_backend(device, connection.assignment.backend)
    tree = BACKENDS[backend].create_sum_tree(device.addresses[backend], *setup.tree)
    connection.send(messages.Ready(backend))
    while True:
        link, request = connection.receive_with_link()
        match request:
            case messages.SampleLeaves(seed, counter, count, beta):
                connection.work += count
                send(link, messages.LeavesSampled(*tree.sample(seed, counter, count, beta)))
            case messages.InsertLeaves(first, count):
                tree.insert(first, count)
            case messages.UpdateLeaves(slots, td_errors):
                tree.update(slots, td_errors)
            case messages.SummariseTree():
                send(link, messages.TreeSummarised(tree.summary()))
            case messages.RaiseHighestPriority(highest):
                tree.raise_highest(highest)
            case messages.ReadTree(filled):
                send(link, messages.TreeRead(tree.state(filled)))
            case messages.LoadTree(leaves, highest):
                tree.load(leaves, highest)


class RemoteSumTree:
    """A PriorityTree in another role. One link carries every call in order, so the tree agrees with the shard.

    Other messages that arrive while it waits for a reply go to `backlog`.
    """

    def __init__(self, connection: CoordinatorConnection, endpoint: Endpoint, backlog: deque[RoleMessage]) -> None:
        self._connection = connection
        self._link = connection.connect(endpoint, "its sum tree")
        self._backlog = backlog

    def insert(self, first: int, count: int) -> None:
        self._send(messages.InsertLeaves(first, count))

    def update(self, slots: NDArray[Any], errors: Floats) -> None:
        self._send(messages.UpdateLeaves(slots, errors))

    def sample(self, seed: int, update: int, count: int, beta: float) -> tuple[NDArray[Any], Floats]:
        reply = self._call(messages.SampleLeaves(seed, update, count, beta), messages.LeavesSampled)
        return reply.slots, reply.weights

    def summary(self) -> TreeSummary:
        return self._call(messages.SummariseTree(), messages.TreeSummarised).summary

    def raise_highest(self, highest: float) -> None:
        self._send(messages.RaiseHighestPriority(highest))

    def state(self, filled: int) -> StateDict:
        return self._call(messages.ReadTree(filled), messages.TreeRead).state

    def load(self, leaves: Floats, highest: float) -> None:
        self._send(messages.LoadTree(leaves, highest))

    def _send(self, request: RoleMessage) -> None:
        self._connection.multiplexer.send(self._link, request)

    def _call(self, request: RoleMessage, reply_type: type[M]) -> M:
        self._send(request)
        while True:
            link, message = self._connection.receive_with_link()
            if link is self._link:
                return expect(reply_type, message)
            self._backlog.append(message)
