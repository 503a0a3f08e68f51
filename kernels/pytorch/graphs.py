"""Runs repeated work on an accelerator. Its inputs go up in one transfer, and on CUDA it is replayed as one graph."""

from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Arrays = Mapping[str, NDArray[Any]]  # each is float32 or int32
GraphInputs = dict[str, Tensor]
_WARMUP_CALLS = 3  # Libraries and optimisers allocate in their first calls, which must come before the capture.


class TensorUploader:
    """Copies arrays to a device. On CUDA it uses pinned memory and its own stream, so a copy overlaps earlier work."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None

    def send(self, array: NDArray[Any]) -> Tensor:
        host = torch.from_numpy(np.ascontiguousarray(array))
        if self._stream is None:
            return host.to(self.device)
        compute_stream = torch.cuda.current_stream(self.device)
        with torch.cuda.stream(self._stream):
            uploaded = host.pin_memory().to(self.device, non_blocking=True)
        compute_stream.wait_stream(self._stream)
        uploaded.record_stream(compute_stream)
        return uploaded


class CapturedGraph(NamedTuple):
    replay: Callable[[], None]
    result: Any  # the tensors that each replay fills


class GraphRecorder(Protocol):
    def warm_up(self, work: Callable[[], Any]) -> Any:
        """Runs the work without capturing it."""

    def capture(self, work: Callable[[], Any]) -> CapturedGraph:
        """Runs the work's Python code, and records its tensor operations without running them."""


class CudaGraphRecorder:
    def __init__(self, device: torch.device) -> None:
        self._stream = torch.cuda.Stream(device)

    def warm_up(self, work: Callable[[], Any]) -> Any:
        compute_stream = torch.cuda.current_stream()
        self._stream.wait_stream(compute_stream)
        with torch.cuda.stream(self._stream):
            result = work()
        compute_stream.wait_stream(self._stream)
        return result

    def capture(self, work: Callable[[], Any]) -> CapturedGraph:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"):
            result = work()
        return CapturedGraph(graph.replay, result)


@dataclass
class _GraphEntry:
    buffer: Tensor  # the fixed memory that the graph reads its inputs from
    inputs: GraphInputs  # views of the buffer
    warmup_calls: int = 0
    graph: CapturedGraph | None = None
    increments: list[Counter[Any]] = field(default_factory=list)  # what the capture added to each counter


class GraphRunner:
    def __init__(self, uploader: TensorUploader, recorder: GraphRecorder | None, counters: list[Counter[Any]]) -> None:
        """`counters` are all that the work may change on the host. A replay adds to them what the capture added."""
        self.uploader = uploader
        self.recorder = recorder
        self._counters = counters
        self._entries: dict[Hashable, _GraphEntry] = {}

    def run(self, key: Hashable, arrays: Arrays, work: Callable[[GraphInputs], Any]) -> Any:
        """Calls `work` with the arrays as tensors, or replays its graph. The result is valid until the next call.

        Calls with the same key must have the same shapes and take the same branches.
        """
        uploaded = self.uploader.send(np.concatenate([array.ravel().view(np.float32) for array in arrays.values()]))
        if not self.recorder:
            return work(_split_into_views(uploaded, arrays))
        if key not in self._entries:
            buffer = torch.empty_like(uploaded)
            self._entries[key] = _GraphEntry(buffer, _split_into_views(buffer, arrays))
        entry = self._entries[key]
        entry.buffer.copy_(uploaded)
        if entry.warmup_calls < _WARMUP_CALLS:
            entry.warmup_calls += 1
            return self.recorder.warm_up(lambda: work(entry.inputs))
        if entry.graph:
            for counter, increment in zip(self._counters, entry.increments, strict=True):
                counter.update(increment)
        else:
            before = [counter.copy() for counter in self._counters]
            entry.graph = self.recorder.capture(lambda: work(entry.inputs))
            entry.increments = [counter - earlier for counter, earlier in zip(self._counters, before, strict=True)]
        entry.graph.replay()
        return entry.graph.result

    def discard_graphs(self) -> None:
        """This must be called when a tensor that a graph uses is replaced."""
        self._entries.clear()


def _split_into_views(flat: Tensor, arrays: Arrays) -> GraphInputs:
    pieces = flat.split([array.size for array in arrays.values()])
    return {
        name: (piece.view(torch.int32) if array.dtype == np.int32 else piece).view(array.shape)
        for (name, array), piece in zip(arrays.items(), pieces, strict=True)
    }
