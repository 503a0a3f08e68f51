"""The coordinator's side of the evaluator role, which evaluates one policy at a time while training goes on."""

import time
from typing import NamedTuple

from triga.kernels.interfaces import StateDict
from triga.workers.policies.evaluation import EvaluationResult
from triga.workers.training import messages
from triga.workers.training.coordinator.remote_roles import RemoteRoles
from triga.workers.training.progress import Progress, StopRequest

_WAIT_AFTER_STOP_SECONDS = 10.0


class _PendingEvaluation(NamedTuple):
    weights: StateDict
    progress: Progress
    seed_step: int


class FinishedEvaluation(NamedTuple):
    result: EvaluationResult
    weights: StateDict
    progress: Progress  # The run's progress when it had those weights.


class RemoteEvaluator:
    """`poll` and the two waits each return the pending evaluation once it has finished, and otherwise None."""

    def __init__(self, roles: RemoteRoles, stop: StopRequest) -> None:
        (self._peer,) = roles.with_role("evaluator")
        self._roles = roles
        self._stop = stop
        self._pending: _PendingEvaluation | None = None
        self._sent_to_generation = 0

    @property
    def is_busy(self) -> bool:
        return self._pending is not None

    def submit(self, weights: StateDict, progress: Progress, seed_step: int) -> None:
        self._pending = _PendingEvaluation(weights, progress, seed_step)
        self._sent_to_generation = 0
        self._send_if_needed(self._pending)

    def poll(self) -> FinishedEvaluation | None:
        """Look only at messages that the coordinator has received already."""
        pending = self._pending
        if not pending:
            return None
        reply = self._peer.take_reply(messages.PolicyEvaluated)
        if not reply:
            self._send_if_needed(pending)
            return None
        self._pending = None
        return FinishedEvaluation(reply.result, pending.weights, pending.progress)

    def wait(self) -> FinishedEvaluation | None:
        """Wait until the evaluation finishes or a stop is requested."""
        finished = self.poll()
        while self.is_busy and not self._stop.requested:
            self._roles.wait_briefly(self._peer)
            finished = self.poll()
        return finished

    def wait_after_stop(self) -> FinishedEvaluation | None:
        """Give a connected evaluator a little more time, so that a stopped run keeps its last evaluation."""
        deadline = time.monotonic() + _WAIT_AFTER_STOP_SECONDS
        finished = self.poll()
        while self.is_busy and self._peer.link and time.monotonic() < deadline:
            self._roles.wait_briefly()
            finished = self.poll()
        return finished

    def _send_if_needed(self, pending: _PendingEvaluation) -> None:
        """An evaluator that replaces a lost one is sent the request again."""
        peer = self._peer
        if peer.ready and self._sent_to_generation != peer.generation:
            self._sent_to_generation = peer.generation
            request = messages.EvaluatePolicy(pending.weights, pending.seed_step, pending.progress.longest_episode)
            self._roles.send(peer, request)
