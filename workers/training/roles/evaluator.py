"""The evaluator role, which lets training continue during an evaluation."""

import time
from typing import NoReturn

from triga.workers.policies.evaluation import evaluate
from triga.workers.training import messages
from triga.workers.training.roles.connection import CoordinatorConnection
from triga.workers.training.transport.packets import expect

_POLL_SECONDS = 0.1


class _PollingStopRequest:
    """An evaluation reads `requested` at every step. It is always False, since polling raises if the role must end."""

    def __init__(self, connection: CoordinatorConnection) -> None:
        self._connection = connection
        self._polled_at = 0.0

    @property
    def requested(self) -> bool:
        if time.perf_counter() - self._polled_at > _POLL_SECONDS:
            self._polled_at = time.perf_counter()
            self._connection.poll()
        return False


def run_evaluator(connection: CoordinatorConnection) -> NoReturn:
    spec, episodes = connection.job.spec, connection.job.spec.evaluation.episodes
    spaces = connection.join(messages.SpacesSetup).spaces
    instances, config = connection.open_environment(spec, spaces)
    instances.close_until_evaluation()
    connection.send(messages.Ready("torch" if config.plugin or config.extractor else "numpy"))
    while True:
        request = expect(messages.EvaluatePolicy, connection.receive())
        env, stop = instances.open_for_evaluation(), _PollingStopRequest(connection)
        result = evaluate(config, request.weights, env, episodes, request.seed_step, request.longest_episode, stop)
        assert result
        connection.work += episodes
        connection.send(messages.PolicyEvaluated(result))
