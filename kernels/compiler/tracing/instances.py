"""Creates torch agents for the compiler, and reads from one what its kernel needs beside the code."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple, NoReturn

import torch

from triga.kernels.algorithms import registry
from triga.kernels.compiler.compiled import MAX_PHASES
from triga.kernels.compiler.errors import CompileError
from triga.kernels.compiler.tracing import origins, python_state
from triga.kernels.compiler.tracing.methods import state_tensors
from triga.kernels.config import AgentConfig
from triga.kernels.interfaces import StateDict
from triga.kernels.optimisers import OptimiserConfig
from triga.kernels.pytorch import optimisers
from triga.kernels.pytorch.agent import TorchAgent
from triga.kernels.torch_lock import TORCH_LOCK

# The kernel does the work of these itself, so it would miss a plug-in's version.
_UNTRACED_METHODS = (
    "act", "insert", "learn", "learn_from", "update", "apply", "td_errors", "record", "take_statistics", "state",
    "load_state", "load_weights", "policy", "load_policy", "finish", "next_minibatch", "_run_phases",
    "_sample_and_update", "_evaluate_rollout", "learn_from_uniform",
)  # fmt: skip


class Unavailable:
    """Takes the place of something that a kernel holds itself, so that tracing cannot freeze its value."""

    def __init__(self, name: str) -> None:
        self._name = name

    def refuse(self, *arguments: object) -> NoReturn:
        raise RuntimeError(f"{self._name} is not available inside a kernel")

    __getattr__ = __getitem__ = __iter__ = __bool__ = __eq__ = __index__ = refuse


class UsersAgent(NamedTuple):
    """An agent with a plug-in's code, for one seed."""

    initial_state: StateDict
    optimisers: list[OptimiserConfig]
    identity: Hashable  # Agents for which this is equal differ only in their weights, and have the same trace.


@contextmanager
def using_torch() -> Iterator[None]:
    """Leaves torch's generator as it was. It uses one thread, because the run's other cores may not be free yet."""
    with TORCH_LOCK, torch.random.fork_rng([]):
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            yield
        finally:
            torch.set_num_threads(threads)


def create_reference(config: AgentConfig) -> Any:
    return registry.load_implementation(config, "torch")(config, "cpu")


def hide_kernel_state(agent: Any) -> None:
    """Removes from the agent what its traced methods must not use. Its config keeps all but the seed."""
    for name in ("replay", "rollout", "normaliser", "optimisers", "_block_store", "_noise"):
        setattr(agent, name, Unavailable(f"self.{name}"))
    agent.config = replace(agent.config, seed=Unavailable("config.seed"))
    agent._seed_generator = lambda *arguments: None  # A kernel's random numbers need no generator.


@using_torch()
def inspect_users_agent(config: AgentConfig) -> UsersAgent:
    """Raises CompileError if the agent has a part that a kernel would miss."""
    agent = create_reference(config)
    _require_traceable(agent)
    try:
        described = [optimisers.describe(optimiser) for optimiser in agent.optimisers]
    except ValueError as error:
        raise CompileError(str(error)) from error
    for phase, (optimiser, parameters) in enumerate(zip(agent.optimisers, agent.parameters, strict=True)):
        if set(optimiser.param_groups[0]["params"]) != set(parameters.values()):
            raise CompileError.at_line(f"The optimiser of phase {phase} does not have just that phase's parameters")
    state = agent.state()
    hide_kernel_state(agent)
    weights = {id(tensor) for _, tensor in state_tensors(agent)}
    snapshot = python_state.take_snapshot(agent, lambda tensor: id(tensor) in weights)
    shapes = tuple((key, array.shape, array.dtype) for key, array in state.items())
    return UsersAgent(state, described, (shapes, tuple(snapshot.items())))


def _require_traceable(agent: Any) -> None:
    if not isinstance(agent, TorchAgent):
        raise CompileError.at_line(f"{type(agent).__name__} is not an OffPolicyAgent or an OnPolicyAgent")
    for name in _UNTRACED_METHODS:
        method = getattr(agent, name, None)
        if origins.is_users(getattr(method, "__module__", "triga")):
            raise CompileError.at_line(f"{type(agent).__name__} overrides {name}, which the kernel does itself")
    if not 1 <= len(agent.parameters) <= MAX_PHASES:
        raise CompileError.at_line(f"It has {len(agent.parameters)} phases, and a kernel has 1 to {MAX_PHASES}")
