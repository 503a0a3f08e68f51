"""The kernel as one role of a split run: experience and weights pass in and out in bulk."""

from functools import cached_property

import numpy as np

from triga.kernels.interfaces import Floats, Minibatch
from triga.kernels.opencl.fused_agent import SAMPLE, SKIP_PHASE, FusedAgent
from triga.kernels.opencl.sum_tree import SumTree
from triga.kernels.replay.layout import ring_spans


class FusedRoleAgent(FusedAgent):
    def take_transitions(self) -> Floats:
        self.finish()
        rows = self._runtime.read(self._rows, (int(self._order["filled"]), self._config.transition_size))
        self._order["position"] = self._order["filled"] = 0
        return rows

    def store_transitions(self, rows: Floats) -> None:
        ring = self._ring()
        self._stored_rows.write(ring.position, {"rows": rows})
        if self._tree:
            for first, part in ring_spans(ring.position, self._config.capacity, rows):
                self._tree_kernel.insert(first, len(part))
        ring.advance(len(rows))
        self._take_counters(ring)
        self._order["taken"] = 0

    def learn_from(self, rows: Floats, progress: float) -> Floats:
        self.finish()
        self._runtime.write(self._rows, rows)
        self._order["taken"] = 0
        self.learn(len(rows) // self._config.batch_size, progress)
        self.finish()
        return self._runtime.read(self._rows, rows.shape)[:, -1]

    def td_errors(self, count: int) -> Floats:
        return self._memory["errors"][:count]

    def next_minibatch(self) -> Minibatch:
        self.finish()
        config, layout = self._config, self._layout
        start = int(self._order["taken"]) % -(-config.capacity // config.batch_size) * config.batch_size
        self._stages, self._updates = SAMPLE | SKIP_PHASE, 1
        self._launch()
        chunks = self._memory["batch"].reshape(layout.chunks, layout.chunk_rows, layout.chunk).transpose(0, 2, 1)
        samples = chunks.reshape(-1, layout.chunk_rows)[: min(config.batch_size, config.capacity - start)]
        return Minibatch(*np.hsplit(samples[:, :-4], [config.observation_size]), *samples[:, -4:].T)

    @cached_property
    def _tree_kernel(self) -> SumTree:
        """Only to admit slots, which needs no settings."""
        return SumTree(self._runtime, self._config.capacity, 1, 0, buffer=self._index)
