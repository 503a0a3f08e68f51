"""The coordinator's side of the evaluator role, which evaluates one policy at a time while training goes on."""

import time
from collections.abc import Callable

from triga.kernels.interfaces import StateDict
from triga.workers.policies.evaluation import EvaluationResult
from triga.workers.training import messages
from triga.workers.training.coordinator.remote_roles import RemoteRoles
from triga.workers.training.progress import StopRequest

_WAIT_AFTER_STOP_SECONDS = 10.0


class RemoteEvaluator:
    def __init__(self, roles: RemoteRoles, stop: StopRequest) -> None:
        (self._peer,) = roles.with_role("evaluator")
        self._roles = roles
        self._stop = stop
        self._request: messages.EvaluatePolicy | None = None

    @property
    def is_busy(self) -> bool:
        return self._request is not None

    def submit(
        self, weights: StateDict, seed_step: int, longest_episode: int, on_result: Callable[[EvaluationResult], None]
    ) -> None:
        """Start an evaluation. `on_result` is called from the `poll` or wait that finds it finished."""
        self._request = messages.EvaluatePolicy(weights, seed_step, longest_episode)
        self._on_result = on_result
        self._sent_to_generation = 0
        self.poll()

    def poll(self) -> None:
        """Take the result if it has arrived. Otherwise send the request to any new process that fills the role."""
        if not self._request:
            return
        peer = self._peer
        if reply := peer.take_reply(messages.PolicyEvaluated):
            self._request = None
            self._on_result(reply.result)
        elif peer.ready and self._sent_to_generation != peer.generation:
            self._sent_to_generation = peer.generation
            self._roles.send(peer, self._request)

    def wait(self) -> None:
        """Wait until any evaluation in progress finishes, or a stop is requested."""
        while self.is_busy and not self._stop.requested:
            self._roles.wait_briefly(self._peer)
            self.poll()

    def wait_after_stop(self) -> None:
        """Give a connected evaluator a little more time, so that a stopped run keeps its last evaluation."""
        deadline = time.monotonic() + _WAIT_AFTER_STOP_SECONDS
        while self.is_busy and self._peer.link and time.monotonic() < deadline:
            self._roles.wait_briefly()
            self.poll()
