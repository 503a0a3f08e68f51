"""Runs a copy of a policy on torch, to find what a model's user would miss although the kernel computes the same."""

from typing import Any

import torch

from triga.kernels.compiler.errors import CompileError
from triga.kernels.compiler.tracing import python_state
from triga.kernels.compiler.tracing.instances import create_reference
from triga.kernels.config import AgentConfig, OnPolicyConfig
from triga.kernels.interfaces import Batch, Minibatch, SequenceMinibatch
from triga.sb3.changes import snapshot_users_code
from triga.sb3.networks import Networks

_BATCH_SIZE = 4


def probe(config: AgentConfig, networks: Networks) -> list[list[str]]:
    """Returns the names of the parameters that each phase's loss gives no gradient. Raises CompileError."""
    with torch.random.fork_rng(devices=[]):
        agent = create_reference(config)
        originals = {id(tensor) for tensor in networks.policy.state_dict(keep_vars=True).values()}
        for path, value in python_state.take_snapshot(agent, lambda tensor: id(tensor) in originals).items():
            if value == python_state.TRACED:
                cause = "Its code reaches its own weights through a closure or a global, and not only through `self`"
                raise CompileError(f"{cause}: {path}.")
        _run_losses(agent)  # This fills any caches.
        before = snapshot_users_code(agent.sb3_policy)
        unreached = _run_losses(agent)
        if changed := python_state.find_change(before, snapshot_users_code(agent.sb3_policy)):
            raise CompileError(f"Its code keeps a result in {changed}, which the kernel would not write.")
    return unreached


def _run_losses(agent: Any) -> list[list[str]]:
    config, unreached = agent.config, []
    observations, next_observations = torch.rand(2, _BATCH_SIZE, config.observation_size)
    actions, numbers = torch.zeros(_BATCH_SIZE, config.action_size), torch.rand(4, _BATCH_SIZE)
    batch: Any = Batch(observations, actions, next_observations, *numbers[:3])
    if isinstance(config, OnPolicyConfig):
        batch = Minibatch(observations, actions, *numbers)
    if config.state_size:
        batch = SequenceMinibatch._make((*batch, torch.rand(_BATCH_SIZE, config.state_size), torch.ones(_BATCH_SIZE)))
    agent.sb3_policy.set_training_mode(True)
    for phase, parameters in enumerate(agent.parameters):
        with agent.current_numbers(0.0):
            loss = agent.loss(phase, batch, 0.0)
        gradients = torch.autograd.grad(loss, list(parameters.values()), allow_unused=True)
        unreached.append([name for name, gradient in zip(parameters, gradients, strict=True) if gradient is None])
    return unreached
