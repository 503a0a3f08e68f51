"""The coordinator's first steps, which the distributed and A3C drivers share."""

import os
from functools import partial

from triga.core.protocol import Listening
from triga.workers.training.coordinator.remote_roles import RemoteRoles
from triga.workers.training.coordinator.role_setup import build_setup
from triga.workers.training.drivers.base import DriverContext
from triga.workers.training.transport.multiplexer import Multiplexer


def connect_roles(context: DriverContext) -> RemoteRoles:
    """Wait until every remote role has joined and been sent its setup. They are dismissed when the run ends.

    The roles then build their agents while the coordinator builds its own.
    """
    spec, topology, log = context.job.spec, context.job.topology, context.log
    assert topology
    multiplexer = context.cleanup.enter_context(Multiplexer(topology.link_settings))
    roles = RemoteRoles(multiplexer, topology.assignments[1:], log.emit, context.stop)
    roles.setup_for = partial(build_setup, roles, context.config, context.instances.first.spaces)
    context.cleanup.callback(roles.dismiss_all)
    # The actors step the environment, so the coordinator keeps an instance only if it evaluates during training.
    if roles.with_role("evaluator") or spec.evaluation_interval >= spec.steps:
        context.instances.close_until_evaluation()
    else:
        context.instances.open_for_training(context.config, is_compiled=True)
    log.info(f"learner is process {os.getpid()} on {topology.assignment.device}.")
    log.emit(Listening(endpoint=multiplexer.listen()))
    roles.wait_for_all(lambda peer: peer.has_setup)
    return roles
