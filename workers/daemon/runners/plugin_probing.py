"""Finds the size of a plug-in's algorithm or feature extractor, and whether it compiles, for the server."""

import contextlib
import threading
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from triga.core.errors import BadInput
from triga.core.spec import Spec
from triga.kernels.algorithms.shapes import AlgorithmShapes
from triga.kernels.compiler.cache import compile_agent
from triga.kernels.compiler.errors import CompileError
from triga.kernels.config import AgentConfig
from triga.workers.backends.pytorch import create_torch_agent
from triga.workers.training.coordinator.batch_splitting import require_splittable_batch

_MAX_WORKING_BYTES = 2 * 10**9  # A probe reserves no memory, so it builds no larger networks.
_FLOPS_PER_WEIGHT = 8  # for one sample: a target's forward pass, a forward pass, and a backward pass of twice that


class PluginFindings(NamedTuple):
    shapes: AlgorithmShapes
    working_bytes: int
    has_compiled: bool = False
    compile_problem: str = ""


def examine_plugin(spec: Spec, config: AgentConfig, seconds: float) -> PluginFindings:
    """Returns what could be found in that time. Raises BadInput if the spec's learners cannot share a batch.

    A slow or faulty plug-in is still admitted: its run has no time limit, and reports an error with the traceback.
    """
    findings = [PluginFindings(AlgorithmShapes.of(spec.settings, config), config.working_bytes)]
    refusals: list[BadInput] = []

    def examine() -> None:
        with contextlib.suppress(Exception):
            try:
                for better in _refine(spec, config, findings[0]):
                    findings.append(better)
            except BadInput as error:
                refusals.append(error)

    if spec.has_plugin_network and config.working_bytes <= _MAX_WORKING_BYTES:
        thread = threading.Thread(target=examine, daemon=True)  # The runner exits once it has answered.
        thread.start()
        thread.join(seconds)
    if refusals:
        raise refusals[0]
    return findings[-1]


def _refine(spec: Spec, config: AgentConfig, findings: PluginFindings) -> Iterator[PluginFindings]:
    """Yields better findings after each step, the slowest of which is last."""
    findings = _with_network_sizes(config, findings)
    yield findings
    if len(spec.constraint_for("learner").instance_pins) > 1:
        require_splittable_batch(config)
    if spec.needs_torch or {spec.constraint_for(role).backend for role in ("actor", "learner")} == {"torch"}:
        return
    try:
        update_flops = compile_agent(config).update_flops(config.batch_size)
    except CompileError as error:
        yield findings._replace(compile_problem=error.reason)
    else:
        shapes = findings.shapes.model_copy(update={"update_flops": update_flops})
        yield findings._replace(shapes=shapes, has_compiled=True)


def _with_network_sizes(config: AgentConfig, findings: PluginFindings) -> PluginFindings:
    agent = create_torch_agent(replace(config, capacity=config.envs), "cpu")
    parameters = list(agent.online.parameters())
    weights = sum(parameter.numel() for parameter in parameters)
    units = sum(len(parameter) for parameter in parameters if parameter.ndim > 1)
    sizes = {
        "policy_bytes": sum(array.nbytes for array in agent.policy().values()),
        "parameter_bytes": 4 * weights,
        "phases": len(agent.optimisers),
        "update_flops": max(config.update_flops, _FLOPS_PER_WEIGHT * weights * config.batch_size),
    }
    working_bytes = 4 * (5 * weights + 3 * config.batch_size * units)  # as AgentConfig.working_bytes counts them
    return PluginFindings(findings.shapes.model_copy(update=sizes), max(working_bytes, findings.working_bytes))
