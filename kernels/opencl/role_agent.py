"""The fused agent as one role of a split run, whose transitions and weights come and go in bulk."""

from functools import cached_property
from typing import Any

import numpy as np

from triga.kernels.config import OnPolicyConfig
from triga.kernels.interfaces import Floats, Minibatch, SequenceMinibatch
from triga.kernels.opencl.fused_agent import SAMPLE, SKIP_PHASE, FusedAgent
from triga.kernels.opencl.sum_tree import SumTree
from triga.kernels.replay.layout import ring_spans
from triga.kernels.transitions import Transitions, copy


class FusedRoleAgent(FusedAgent):
    """Adds the methods of DistributedAgent."""

    def take_transitions(self) -> Transitions:
        self.finish()
        transitions = self._stored_transitions.read(0, int(self._mailbox["filled"]))["transitions"]
        self._mailbox["position"] = self._mailbox["filled"] = 0
        return transitions

    def store_transitions(self, transitions: Transitions) -> None:
        ring = self._read_ring()
        self._stored_transitions.write(ring.position, {"transitions": transitions})
        if self._tree:
            for first, span in ring_spans(ring.position, self._config.capacity, transitions):
                self._tree_kernel.insert(first, len(span))
        ring.advance(len(transitions))
        self._write_ring(ring)
        self._mailbox["minibatches_taken"] = 0

    def learn_from(self, transitions: Transitions, weights: Floats, progress: float) -> Floats:
        """The kernel reads each weight from `continues`, which a batch does not need, and leaves a TD error there."""
        self._defer_updates(copy(transitions), weights, progress)
        self.finish()
        return self._stored_transitions.read(0, len(transitions))["transitions"]["continues"]

    def learn_from_uniform(self, transitions: Transitions, progress: float) -> None:
        self._defer_updates(transitions, 1.0, progress)

    def next_minibatch(self) -> Any:
        self.finish()
        config, layout = self._config, self._layout
        assert isinstance(config, OnPolicyConfig)
        start = int(self._mailbox["minibatches_taken"]) % config.minibatches * config.batch_size
        self._stages, self._updates = SAMPLE | sum(SKIP_PHASE << phase for phase in range(self.phase_count)), 1
        self._launch()
        chunks = self._memory["batch"].reshape(layout.chunks, layout.sample_size, layout.chunk).transpose(0, 2, 1)
        samples = chunks.reshape(-1, layout.sample_size)[: min(config.batch_size, config.capacity - start)]
        ends = np.cumsum([config.observation_size, config.action_size, 4, config.state_size])
        observations, actions, estimates, states, starts = np.hsplit(samples, ends)
        batch = Minibatch(observations, actions, *estimates.T)
        return SequenceMinibatch(*batch, states, starts[:, 0]) if config.state_size else batch

    def _defer_updates(self, batches: Transitions, weights: Floats | float, progress: float) -> None:
        if self._stages >= SAMPLE:
            self._launch()
        batches["continues"] = weights
        self._runtime.write(self._transition_buffer, batches)
        self._mailbox["minibatches_taken"] = 0
        self.learn(len(batches) // self._config.batch_size, progress)

    @cached_property
    def _tree_kernel(self) -> SumTree:
        """A kernel on the agent's own sum tree. It only inserts, so its alpha and epsilon do not matter."""
        return SumTree(self._runtime, self._config.capacity, 1, 0, buffer=self._index)
