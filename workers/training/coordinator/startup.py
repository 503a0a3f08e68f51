"""The coordinator's first steps, which the distributed and A3C drivers share."""

import os

from triga.core.protocol import Listening
from triga.workers.training.coordinator.remote_roles import RemoteRoles
from triga.workers.training.drivers.base import DriverContext
from triga.workers.training.transport.multiplexer import Multiplexer


def listen_for_roles(context: DriverContext) -> RemoteRoles:
    """Open the endpoint that the remote roles connect to. They are dismissed when the run ends."""
    spec, topology, log = context.job.spec, context.job.topology, context.log
    assert topology
    multiplexer = context.cleanup.enter_context(Multiplexer(topology.link_settings))
    roles = RemoteRoles(multiplexer, topology.assignments[1:], log.emit, context.stop)
    context.cleanup.callback(roles.dismiss_all)
    # The actors step the environment, so the coordinator keeps an instance only if it evaluates during training.
    if roles.with_role("evaluator") or spec.evaluation_interval >= spec.steps:
        context.instances.close_until_evaluation()
    else:
        context.instances.open_for_training(context.config, in_kernel=True)
    log.info(f"learner is process {os.getpid()} on {topology.assignment.device}.")
    log.emit(Listening(endpoint=multiplexer.listen()))
    return roles
