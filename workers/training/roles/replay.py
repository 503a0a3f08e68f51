"""The replay role, which keeps one shard of the replay."""

from collections import deque
from typing import NoReturn

from triga.core.errors import BadInput
from triga.core.protocol import DeviceInfo
from triga.kernels.fpga.design import REPLAY_REQUIREMENT
from triga.kernels.replay.frames import frame_layout_of
from triga.kernels.replay.shard import ReplayShard
from triga.kernels.replay.storage import TransitionStorage, create_host_storage
from triga.kernels.replay.sum_tree import PriorityTree, TreeSummary
from triga.kernels.transitions import TransitionDtype, decode_dtype
from triga.workers.backends.fpga import boards
from triga.workers.backends.selection import BACKENDS
from triga.workers.training import messages
from triga.workers.training.roles.connection import CoordinatorConnection
from triga.workers.training.roles.sum_tree import RemoteSumTree, choose_tree_backend
from triga.workers.training.transport.packets import RoleMessage


def make_storage(device: DeviceInfo, capacity: int, dtype: TransitionDtype) -> TransitionStorage:
    if device.kind == "cpu":
        return create_host_storage(capacity, dtype)
    if frame_layout_of(dtype):
        raise BadInput.at("placement", f"A replay of images must be in a host's memory, and {device.key} is not a CPU.")
    if device.board:
        from triga.kernels.fpga.replay import FpgaTransitionStorage

        return FpgaTransitionStorage(boards.acquire(device.addresses["fpga"], REPLAY_REQUIREMENT), capacity, dtype)
    if "torch" not in device.addresses:
        raise BadInput.at("placement", f"A replay on {device.key} needs torch there.")
    from triga.kernels.pytorch.storage import TensorStorage

    return TensorStorage(capacity, dtype, device.addresses["torch"])


def run_replay_shard(connection: CoordinatorConnection) -> NoReturn:
    _ShardServer(connection).serve()


class _ShardServer:
    def __init__(self, connection: CoordinatorConnection) -> None:
        self._connection = connection
        self._setup = setup = connection.join(messages.ShardSetup, listens=True)
        self._backlog: deque[RoleMessage] = deque()
        # While a checkpoint reads the shard, new transitions wait, or they would overwrite the ones being read.
        self._is_saving = False
        self._postponed: list[messages.StepsCollected] = []
        self._tree: PriorityTree | None = None
        device = connection.job.device
        backend = {"cpu": "numpy", "gpu": "torch", "fpga": "fpga"}[device.kind]
        if setup.tree_endpoint:
            self._tree = RemoteSumTree(connection, setup.tree_endpoint, self._backlog)
        elif setup.tree:
            backend = tree_backend = choose_tree_backend(device, connection.assignment.backend)
            self._tree = BACKENDS[tree_backend].create_sum_tree(device.addresses[tree_backend], *setup.tree)
        storage = make_storage(device, setup.capacity, decode_dtype(setup.transition_dtype))
        self._shard = ReplayShard(setup.capacity, storage, self._tree)
        connection.send(messages.Ready(backend))

    def serve(self) -> NoReturn:
        while True:
            self._handle(self._backlog.popleft() if self._backlog else self._connection.receive())

    def _handle(self, request: RoleMessage) -> None:
        shard, reply = self._shard, self._connection.send
        match request:
            case messages.StepsCollected() if self._is_saving:
                self._postponed.append(request)
            case messages.StepsCollected(report, before, after, transitions):
                # The coordinator hears of these steps only now, so it never counts a step that cannot be sampled.
                shard.insert(transitions)
                reply(messages.StepsStored(report, before, after, len(transitions), self._summary()))
            case messages.SampleShard(counter, count, beta, highest_priority):
                if self._tree and highest_priority:
                    self._tree.raise_highest(highest_priority)
                self._connection.work += count
                sample = shard.sample(self._connection.job.seed, counter, count, beta)
                reply(messages.ShardSampled(sample.transitions, sample.weights, sample.numbers, self._summary()))
            case messages.UpdatePriorities(numbers, td_errors):
                shard.prioritize(numbers, td_errors)
            case messages.BeginSave(request_id):
                self._is_saving = True
                reply(messages.SaveBegun(request_id, shard.inserted, shard.filled, shard.priorities()))
            case messages.ReadBlock(request_id, first, count):
                reply(messages.BlockRead(request_id, shard.read(first, count)))
            case messages.EndSave():
                self._backlog.extendleft(reversed(self._postponed))
                self._is_saving, self._postponed = False, []
            case messages.LoadBlock(request_id, block):
                shard.load(block)
                reply(messages.BlockLoaded(request_id))
            case messages.EndLoad(request_id, priorities, highest_priority):
                if self._tree:
                    shard.load_priorities(priorities, highest_priority)
                reply(messages.LoadEnded(request_id, self._summary()))

    def _summary(self) -> TreeSummary | None:
        return self._shard.summary() if self._setup.has_siblings else None
