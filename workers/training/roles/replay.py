"""A replay's shard as a role, and its sum tree as another."""

from collections import deque
from typing import Any

import numpy as np
from numpy.typing import NDArray

from triga.core.errors import BadInput
from triga.core.protocol import BackendName, DeviceInfo, Endpoint
from triga.kernels.fpga.design import REPLAY_REQUIREMENT
from triga.kernels.interfaces import Floats, StateDict
from triga.kernels.replay import sum_tree
from triga.kernels.replay.frames import FrameLayout, FrameStore
from triga.kernels.replay.shard import ReplayShard
from triga.kernels.replay.storage import RowStorage
from triga.kernels.replay.sum_tree import PriorityTree, TreeSummary
from triga.workers.backends.fpga import boards
from triga.workers.backends.selection import BACKENDS
from triga.workers.training.roles.connection import CoordinatorConnection
from triga.workers.training.transport.packets import Packet


def tree_backend(device: DeviceInfo, wanted: str) -> BackendName:
    if device.board:
        return "fpga"
    if wanted != "torch" and "opencl" in device.addresses:
        return "opencl"
    if wanted == "opencl" or device.kind != "cpu":
        raise BadInput.at("placement", f"A sum tree on {device.key} needs OpenCL there.")
    return "torch"


def make_storage(device: DeviceInfo, capacity: int, row_size: int, framing: FrameLayout | None) -> RowStorage:
    if framing and device.kind != "cpu":
        raise BadInput.at("placement", f"A replay of pictures is kept in a host's memory, and {device.key} is no CPU.")
    if framing:
        return FrameStore(framing, capacity)
    if device.kind == "cpu":
        return np.zeros((capacity, row_size), np.float32)
    if device.board:
        from triga.kernels.fpga.replay import FpgaTransitionStorage

        return FpgaTransitionStorage(boards.acquire(device.addresses["fpga"], REPLAY_REQUIREMENT), capacity, row_size)
    if "torch" not in device.addresses:
        raise BadInput.at("placement", f"A replay's rows on {device.key} need torch there.")
    from triga.kernels.pytorch.storage import TensorStorage

    return TensorStorage(capacity, row_size, device.addresses["torch"])


def run_replay_shard(post: CoordinatorConnection) -> None:
    brief, device = post.arrive(listens=True).facts, post.job.device
    backlog: deque[Packet] = deque()
    tree: PriorityTree | None = None
    backend = {"cpu": "numpy", "gpu": "torch", "fpga": "fpga"}[device.kind]
    if brief["tree_at"]:
        tree = _RemoteTree(post, Endpoint(**brief["tree_at"]), backlog)
    elif brief["tree"]:
        backend = name = tree_backend(device, post.seat.backend)
        tree = BACKENDS[name].create_sum_tree(device.addresses[name], *brief["tree"])
    post.exchange.deduplicate_frames(framing := brief["framing"] and FrameLayout(*brief["framing"]))
    shard = ReplayShard(brief["capacity"], make_storage(device, brief["capacity"], brief["row_size"], framing), tree)
    post.tell("ready", backend=backend)

    def answer(kind: str, facts: Any, arrays: StateDict) -> None:
        summary = shard.summary() if brief["is_one_of_several"] else None
        post.exchange.send(post.lead, Packet(kind, {**facts, "summary": summary}, arrays))

    is_saving = False  # while the lead reads rows for a checkpoint, new ones wait, or they would overwrite those
    waiting: list[Packet] = []
    while True:
        kind, facts, arrays = parcel = backlog.popleft() if backlog else post.next()[1]
        if kind == "report" and is_saving:
            waiting.append(parcel)
        elif kind == "report":  # passed on only now, so the learner never counts a step that cannot be sampled
            shard.insert(rows := arrays.pop("rows"))
            answer(kind, {**facts, "stored": len(rows)}, arrays)
        elif kind == "sample":
            if tree and facts["highest"]:
                tree.raise_highest(facts["highest"])
            post.work += facts["count"]
            sample = shard.sample(post.job.seed, facts["counter"], facts["count"], facts["beta"])
            answer(kind, {}, sample._asdict())
        elif kind == "prioritize":
            shard.prioritize(**arrays)
        elif kind == "begin_saving":
            is_saving = True
            answer(kind, {**facts, "inserted": shard.inserted, "filled": shard.filled}, shard.priorities())
        elif kind == "read":
            answer(kind, facts, shard.read(facts["first"], facts["count"]))
        elif kind == "end_saving":
            backlog.extendleft(reversed(waiting))
            is_saving, waiting = False, []
        elif kind == "load":
            shard.load(arrays)
            answer(kind, facts, {})
        elif kind == "end_loading":
            if tree:
                shard.load_priorities(arrays["leaves"], facts["highest"])
            answer(kind, facts, {})


def run_sum_tree(post: CoordinatorConnection) -> None:
    brief, device = post.arrive(listens=True).facts, post.job.device
    backend = tree_backend(device, post.seat.backend)
    tree = BACKENDS[backend].create_sum_tree(device.addresses[backend], *brief["tree"])
    post.tell("ready", backend=backend)
    while True:
        link, (kind, facts, arrays) = post.next()
        if kind == "sample":
            post.work += facts["count"]
            slots, weights = tree.sample(**facts)
            post.exchange.send(link, Packet(kind, {}, {"slots": slots, "weights": weights}))
        elif kind == "summary":
            post.exchange.send(link, Packet(kind, tree.summary()._asdict()))
        elif kind == "state":
            post.exchange.send(link, Packet(kind, {}, tree.state(**facts)))
        elif kind == "insert":
            tree.insert(**facts)
        elif kind == "update":
            tree.update(**arrays)
        elif kind == "raise_highest":
            tree.raise_highest(**facts)
        elif kind == "load":
            tree.load(arrays["leaves"], **facts)


class _RemoteTree:
    """One link carries all of it in order, so the tree always agrees with the rows."""

    def __init__(self, post: CoordinatorConnection, endpoint: Endpoint, backlog: deque[Packet]) -> None:
        self._post = post
        self._link = post.dial(endpoint, "its sum tree")
        self._backlog = backlog

    def insert(self, first: int, count: int) -> None:
        self._send("insert", {"first": first, "count": count})

    def update(self, slots: NDArray[Any], errors: Floats) -> None:
        self._send("update", {}, slots=slots, errors=errors)

    def sample(self, seed: int, update: int, count: int, beta: float) -> tuple[NDArray[Any], Floats]:
        arrays = self._ask("sample", seed=seed, update=update, count=count, beta=beta).arrays
        return arrays["slots"], arrays["weights"]

    def summary(self) -> TreeSummary:
        return sum_tree.TreeSummary(**self._ask("summary").facts)

    def raise_highest(self, highest: float) -> None:
        self._send("raise_highest", {"highest": highest})

    def state(self, filled: int) -> StateDict:
        return self._ask("state", filled=filled).arrays

    def load(self, leaves: Floats, highest: float) -> None:
        self._send("load", {"highest": highest}, leaves=leaves)

    def _send(self, kind: str, facts: dict[str, Any], **arrays: Any) -> None:
        self._post.exchange.send(self._link, Packet(kind, facts, arrays))

    def _ask(self, kind: str, **facts: Any) -> Packet:
        self._send(kind, facts)
        while (arrival := self._post.next())[0] is not self._link:
            self._backlog.append(arrival[1])
        return arrival[1]
