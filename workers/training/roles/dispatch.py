"""Runs the remote role that a job names."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import NoReturn

from triga.core.errors import PeerLost
from triga.core.protocol import Ended, Event, Job
from triga.workers.training.error_classification import classify_error
from triga.workers.training.progress import StopRequest
from triga.workers.training.roles import a3c_actor, actor, evaluator, learner_replica, replay, sum_tree
from triga.workers.training.roles.connection import CoordinatorConnection, RoleReleased


def run_remote_role(job: Job, emit: Callable[[Event], None], stop: StopRequest) -> Ended:
    """Never raises: any error is in the result."""
    roles: dict[str, Callable[[CoordinatorConnection], NoReturn]] = {
        "actor": a3c_actor.run_a3c_actor if job.spec.is_asynchronous else actor.run_actor,
        "replay": replay.run_replay_shard,
        "sum_tree": sum_tree.run_sum_tree,
        "learner": learner_replica.run_learner_replica,
        "evaluator": evaluator.run_evaluator,
    }
    try:
        with ExitStack() as cleanup:
            connection = CoordinatorConnection(job, emit, stop, cleanup)
            try:
                roles[connection.assignment.role](connection)
            except (RoleReleased, PeerLost):
                raise
            except Exception as error:
                with suppress(PeerLost):
                    connection.report_failure(error)
                raise
    except RoleReleased as released:
        return released.ended
    except Exception as error:
        return Ended(**classify_error(error, job.device))
    raise AssertionError("A role ends only by raising.")
