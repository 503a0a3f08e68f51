"""Evaluation as a role of its own, so that training goes on meanwhile."""

import time

from triga.core.spaces import Spaces
from triga.workers.policies.evaluation import evaluate
from triga.workers.training import env_setup
from triga.workers.training.roles.connection import CoordinatorConnection

_LISTEN_SECONDS = 0.1


class _Listener:
    """Asked at every step. It never says to stop, since polling raises when this role is to end."""

    def __init__(self, post: CoordinatorConnection) -> None:
        self._post = post
        self._listened = 0.0

    @property
    def requested(self) -> bool:
        if time.perf_counter() - self._listened > _LISTEN_SECONDS:
            self._listened = time.perf_counter()
            self._post.poll()
        return False


def run_evaluator(post: CoordinatorConnection) -> None:
    spec, spaces = post.job.spec, Spaces(**post.arrive().facts["spaces"])
    instances, config = env_setup.open_environment(spec, post.job.seed, post.cleanup, post.warn, continues=spaces)
    instances.close_until_evaluation()
    post.tell("ready", backend="torch" if config.plugin or config.extractor else "numpy")
    while True:
        _, facts, weights = post.next()[1]
        env, episodes = instances.open_for_evaluation(), spec.evaluation.episodes
        scores = evaluate(config, weights, env, episodes, facts["step"], facts["longest"], _Listener(post))
        assert scores
        post.work += episodes
        post.tell("scores", **scores._asdict())
