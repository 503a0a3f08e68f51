"""Work that an accelerator repeats: its inputs go up in one transfer, and on CUDA it is replayed as one graph."""

from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Arrays = Mapping[str, NDArray[Any]]  # float32 or int32
GraphInputs = dict[str, Tensor]
_REHEARSALS = 3  # real calls before the capture, in which libraries and optimisers allocate


class TensorUploader:
    """On CUDA a transfer starts from pinned memory on a stream of its own, so it overlaps the work before it."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None

    def send(self, array: NDArray[Any]) -> Tensor:
        host = torch.from_numpy(np.ascontiguousarray(array))
        if self._stream is None:
            return host.to(self.device)
        working = torch.cuda.current_stream(self.device)
        with torch.cuda.stream(self._stream):
            sent = host.pin_memory().to(self.device, non_blocking=True)
        working.wait_stream(self._stream)
        sent.record_stream(working)
        return sent


class GraphRecorder(Protocol):
    def rehearse(self, work: Callable[[], Any]) -> Any: ...

    def capture(self, work: Callable[[], Any]) -> tuple[Callable[[], None], Any]:
        """What replays it, and the tensors that each replay fills. Its Python runs now, and its tensor work not."""


class CudaGraphRecorder:
    def __init__(self, device: torch.device) -> None:
        self._stream = torch.cuda.Stream(device)

    def rehearse(self, work: Callable[[], Any]) -> Any:
        self._stream.wait_stream(usual := torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            result = work()
        usual.wait_stream(self._stream)
        return result

    def capture(self, work: Callable[[], Any]) -> tuple[Callable[[], None], Any]:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"):
            result = work()
        return graph.replay, result


@dataclass
class _Routine:
    inputs: Tensor
    given: GraphInputs  # views of those
    rehearsals: int = 0
    replay: Callable[[], None] | None = None
    result: Any = None
    gains: list[Counter[Any]] = field(default_factory=list)


class GraphRunner:
    def __init__(self, uplink: TensorUploader, recorder: GraphRecorder | None, tallies: Sequence[Counter[Any]]) -> None:
        """`tallies` are all that the work may change on the host. A replay adds to them what the capture added."""
        self.uplink = uplink
        self.recorder = recorder
        self._tallies = tallies
        self._known: dict[Hashable, _Routine] = {}

    def run(self, key: Hashable, arrays: Arrays, work: Callable[[GraphInputs], Any]) -> Any:
        """Calls with one key must have the same shapes, and take the same branches. A result lasts until the next."""
        sent = self.uplink.send(np.concatenate([array.ravel().view(np.float32) for array in arrays.values()]))
        if not self.recorder:
            return work(_views(sent, arrays))
        if not (routine := self._known.get(key)):
            routine = self._known[key] = _Routine(inputs := torch.empty_like(sent), _views(inputs, arrays))
        routine.inputs.copy_(sent)
        if routine.rehearsals < _REHEARSALS:
            routine.rehearsals += 1
            return self.recorder.rehearse(lambda: work(routine.given))
        if routine.replay:
            for tally, gain in zip(self._tallies, routine.gains, strict=True):
                tally.update(gain)
        else:
            before = [tally.copy() for tally in self._tallies]
            routine.replay, routine.result = self.recorder.capture(lambda: work(routine.given))
            routine.gains = [tally - earlier for tally, earlier in zip(self._tallies, before, strict=True)]
        routine.replay()
        return routine.result

    def forget(self) -> None:
        """Once a tensor that a graph uses has been replaced."""
        self._known.clear()


def _views(flat: Tensor, arrays: Arrays) -> GraphInputs:
    pieces = flat.split([array.size for array in arrays.values()])
    return {
        name: (piece.view(torch.int32) if array.dtype == np.int32 else piece).view(array.shape)
        for (name, array), piece in zip(arrays.items(), pieces, strict=True)
    }
