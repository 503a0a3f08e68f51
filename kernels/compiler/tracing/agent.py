"""Traces each method of an agent that its kernel needs."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields, replace
from types import MethodType
from typing import Any
from unittest import mock

import torch
from pydantic import BaseModel
from torch import Tensor

from triga.kernels import networks
from triga.kernels.compiler import settings
from triga.kernels.compiler.compiled import MAX_PHASES, StoredTensor, matrix_shape
from triga.kernels.compiler.errors import CompileError
from triga.kernels.compiler.graph import Graph, Place, Port
from triga.kernels.compiler.operations import random_draws
from triga.kernels.compiler.tracing import comparison, python_state
from triga.kernels.compiler.tracing.instances import Unavailable, create_reference, hide_kernel_state, using_torch
from triga.kernels.compiler.tracing.methods import Method, MethodTracer, name_tensors
from triga.kernels.compiler.tracing.python_boundary import TracedArray
from triga.kernels.config import AgentConfig, OnPolicyConfig
from triga.kernels.interfaces import Batch
from triga.kernels.random_numbers import Stream

_PRIMES = [number for number in range(61, 400) if all(number % divisor for divisor in range(2, 20))]


@dataclass
class TracedAgent:
    graphs: dict[str, Graph]  # by the name of the kernel's function
    tensors: list[StoredTensor]
    norm_names: list[str]  # of each phase's gradient norm
    is_on_policy: bool


@using_torch()
def trace_agent(config: AgentConfig) -> TracedAgent:
    has_cnn, config = bool(config.cnn), config.heads
    agent = create_reference(config)
    tensors = _list_tensors(agent)
    sizes = [
        config.observation_size,
        config.features,
        config.state_size,
        *(size for tensor in tensors for size in tensor.shape),
    ]
    primes = [prime for prime in _PRIMES if all(size % prime for size in sizes if size)]
    first = _Trace(config, has_cnn, primes[0], primes[2], variation=0)
    second = _Trace(config, has_cnn, primes[1], primes[3], variation=1)
    for name, graph in first.graphs.items():
        comparison.reconcile(graph, first.sizes[name], second.graphs[name], second.sizes[name])
    outputs = [node.attribute.place for graph in first.graphs.values() for node in graph.outputs]
    if config.snapshots and Place.ONLINE in outputs:
        raise CompileError.at_line(
            "It writes to a buffer, as batch normalisation does, and A3C's agents would not share it"
        )
    norm_names = [agent.norm_name(phase) for phase in range(len(agent.parameters))]
    return TracedAgent(first.graphs, tensors, norm_names, isinstance(config, OnPolicyConfig))


def _list_tensors(agent: Any) -> list[StoredTensor]:
    phases: dict[str, int] = {}
    for phase, parameters in enumerate(agent.parameters):
        for name in parameters:
            if phases.setdefault(name, phase) != phase:
                raise CompileError.at_line(f"Two optimisers train {name}, and the kernel has one for each parameter")
    tensors: dict[str, StoredTensor] = {}
    for key, name, tensor in name_tensors(agent):
        if tensor.is_complex() or (tensor.is_floating_point() and tensor.dtype != torch.float32):
            raise CompileError.at_line(f"{key} is {tensor.dtype}, and the kernel has only float32")
        moments = [f"{copy}.{name}" for copy in (networks.FIRST_MOMENT, networks.SECOND_MOMENT) if name in phases]
        dtype = str(tensor.dtype).removeprefix("torch.")
        stored = tensors.get(name) or StoredTensor(name, tuple(tensor.shape), dtype, phases.get(name), tuple(moments))
        tensors[name] = stored._replace(keys=(*stored.keys, key))
    return sorted(tensors.values(), key=lambda tensor: MAX_PHASES if tensor.phase is None else tensor.phase)


class _StepCounts(Counter[int]):
    """Each read gives a copy, because `+=` changes a tensor in place, where it would only rebind an int."""

    def __getitem__(self, phase: int) -> Any:
        return torch.as_tensor(super().__getitem__(phase)).clone()


class _Trace:
    """The graphs of an agent that is built for batches of one size.

    Each `variation` has other data and settings, so that comparing two traces shows a value that was frozen.
    """

    def __init__(self, config: AgentConfig, has_cnn: bool, batch_size: int, envs: int, variation: int) -> None:
        self._config, self._has_cnn, self._batch_size, self._envs = config, has_cnn, batch_size, envs
        self._symbols: dict[Port, Tensor] = {}
        self._agent = self._create_agent(variation)
        torch.default_generator.manual_seed(variation)
        self._progress = self._symbol(Port(Place.PROGRESS), 0.3 + 0.4 * variation)
        self._step = self._symbol(Port(Place.COUNTER, "step"), 1000 + 77 * variation)
        phases = range(len(self._agent.parameters))
        steps = {phase: self._symbol(Port(Place.COUNTER, str(phase)), 5 + variation) for phase in phases}
        self._agent._steps = _StepCounts(steps)
        self.graphs: dict[str, Graph] = {}
        self.sizes: dict[str, int] = {}
        self._trace_methods()

    def _create_agent(self, variation: int) -> Any:
        config = replace(self._config, batch_size=self._batch_size)
        if isinstance(config.plugin, MethodType) and isinstance(config.plugin.__self__, BaseModel):
            own = config.plugin.__self__
            resized = own.model_copy(update={"batch_size": self._batch_size} if hasattr(own, "batch_size") else {})
            config = replace(config, plugin=MethodType(config.plugin.__func__, resized))
        if settings.has_users_code(config) and not config.external_loop:
            agent = create_reference(config)
            settings.read_schedules_at_run_time(
                agent, lambda name, value: self._symbol(Port(Place.SETTING, name), value + variation)
            )
        else:
            agent = create_reference(settings.map_settings(config, lambda _, value: value + variation))
            symbolic = settings.map_settings(config, lambda name, value: self._symbol(Port(Place.SETTING, name), value))
            untraced: dict[str, Any] = {
                field.name: Unavailable(field.name)
                for field in fields(config)
                if field.name in settings.UNTRACED_FIELDS
            }
            agent.config = replace(symbolic, **untraced)
        hide_kernel_state(agent)
        return agent

    def _symbol(self, port: Port, value: float) -> Tensor:
        self._symbols[port] = torch.tensor(value)
        return self._symbols[port]

    def _trace_methods(self) -> None:
        """The first calls may fill the agent's caches. The next ones must then leave its Python state as it is."""
        tracer = MethodTracer(self._agent, self._symbols, settings.has_users_code(self._config))
        state = tracer.begin_update(self._batch_size)
        for _ in range(2):
            for name, method in self._methods():
                self.graphs[name], self.sizes[name] = tracer.trace(method, name), method.batch_size
            before, state = state, tracer.begin_update(self._batch_size)
            if state == before:
                return
        if path := python_state.find_change(before, state, allows_first_values=False):
            raise CompileError.at_line(f"{path} changes outside torch, and a kernel would freeze it")

    def _methods(self) -> Iterator[tuple[str, Method]]:
        agent, config = self._agent, self._config
        is_on_policy = isinstance(config, OnPolicyConfig)
        if self._has_cnn or config.snapshots:
            forward = "forward_with_states" if config.state_size else "forward_pass" if is_on_policy else "outputs"
            yield "forward_pass", self._on_observations(getattr(agent, forward))
        else:
            name = "sample_with_states" if config.state_size else "_sample_actions" if is_on_policy else "choose"
            yield "select_action", self._on_observations(lambda *x: getattr(agent, name)(*x, self._step.clone()))
            if is_on_policy:
                yield "predict_value", self._on_observations(lambda *x: agent.predict_values(*(a.tensor for a in x)))
            if is_on_policy and not config.external_loop:
                yield "predict_values", self._on_rollout(evaluates_actions=False)
                yield "evaluate_actions", self._on_rollout(evaluates_actions=True)
        for phase in range(len(agent.parameters)):
            yield f"loss_{phase}", self._loss(phase)
            yield f"stepped_{phase}", self._hook(lambda phase=phase: agent.stepped(phase), 2 * phase + 1)  # type: ignore[misc]
        yield "update_target", self._hook(agent.update_target, 2 * MAX_PHASES)

    def _on_observations(self, function: Callable[..., Any]) -> Method:
        """A recurrent agent's function also takes the states, and may return the next ones after its result."""
        batch = self._random_fields(self._envs)

        def call() -> dict[Port, Any]:
            with mock.patch.object(self._agent, "config", replace(self._agent.config, envs=self._envs)):
                result = function(*map(TracedArray, (_flat_observations(batch), *self._states(batch))))
            outputs = {}
            if self._config.state_size and isinstance(result, tuple):
                result, outputs[Port(Place.RESULT, "next_states")] = result
            return {Port(Place.RESULT): torch.as_tensor(result).reshape(self._envs, -1).float(), **outputs}

        return Method(call, _ports(batch), self._envs, Stream.TORCH_ACTING, lambda: self._step, uses_numpy=True)

    def _on_rollout(self, evaluates_actions: bool) -> Method:
        batch = self._random_fields(self._batch_size)

        @torch.no_grad()
        def call() -> dict[Port, Any]:
            observations, states = _flat_observations(batch), self._states(batch)
            if not evaluates_actions:
                return {Port(Place.RESULT, "values"): self._agent.predict_values(observations, *states)}
            evaluation = self._agent.judge(observations, batch["actions"], *states)
            return {Port(Place.RESULT, name): getattr(evaluation, name) for name in ("values", "log_probabilities")}

        return Method(
            call, _ports(batch), self._batch_size, Stream.TORCH_ACTING, Unavailable("torch's generator").refuse
        )

    def _loss(self, phase: int) -> Method:
        agent, batch = self._agent, self._random_fields(self._batch_size)
        if self._has_cnn:
            agent.parameters[phase][""] = batch["observations"].requires_grad_()

        def call() -> dict[Port, Any]:
            flat = batch | {
                name: _flat_observations(batch, name.removesuffix("observations")) for name in _OBSERVATIONS
            }
            kind = self._config.batch_type
            earlier_errors = agent.errors
            gradients = dict(agent.gradients(phase, kind(*map(flat.get, kind._fields)), self._progress.clone()))
            outputs = {Port(Place.APPLIES): torch.tensor(True)} if gradients else {}
            if "" in gradients:
                outputs[Port(Place.INPUT_GRADIENT)] = gradients.pop("")
            for name, gradient in gradients.items():
                outputs[Port(Place.GRADIENT, name)] = gradient.reshape(matrix_shape(gradient.shape))
            if kind is Batch and agent.errors is not earlier_errors and agent.errors.numel() == self._batch_size:
                outputs[Port(Place.TD_ERRORS)] = agent.errors.detach().reshape(self._batch_size)
            elif kind is Batch and phase == 0:
                if agent.errors is not earlier_errors and self._config.priorities:  # type: ignore[attr-defined]
                    raise ValueError("self.errors must have one number for each sample")
                outputs[Port(Place.TD_ERRORS)] = torch.zeros(self._batch_size)
            return outputs

        return self._in_update(call, 2 * phase)._replace(inputs=_ports(batch), leaves_attributes=True)

    def _hook(self, hook: Callable[[], None], number: int) -> Method:
        def call() -> dict[Port, Any]:
            hook()
            return {}

        return self._in_update(call, number)

    def _in_update(self, call: Callable[[], dict[Port, Any]], number: int) -> Method:
        def call_number() -> Any:
            return random_draws.update_call(self._agent.updates, number)

        return Method(call, {}, self._batch_size, Stream.TORCH_UPDATE, call_number)

    def _random_fields(self, count: int) -> dict[str, Tensor]:
        """Returns every field that a batch may have. All options are allowed, and a discrete action is the first."""
        config, batch = self._config, {}
        for name in _OBSERVATIONS:
            batch[name] = torch.rand(count, config.features)
            if config.masked:
                batch[name.replace("observations", "masks")] = torch.ones(count, sum(config.choices))
        batch["actions"] = 0.9 * torch.rand(count, config.action_size)
        batch["actions"][:, : len(config.choices)] = 0
        if config.state_size:
            batch["states"] = torch.rand(count, config.state_size)
        per_sample = set(config.batch_type._fields) - batch.keys()
        return batch | {name: torch.rand(count) for name in sorted(per_sample)}

    def _states(self, batch: dict[str, Tensor]) -> list[Tensor]:
        """Returns the further argument that a recurrent agent's methods take."""
        return [batch["states"]] if self._config.state_size else []


_OBSERVATIONS = ("observations", "next_observations")


def _flat_observations(batch: dict[str, Tensor], prefix: str = "") -> Tensor:
    """Returns the view that an agent gets: the features, and then any action mask."""
    observations, masks = batch[f"{prefix}observations"], batch.get(f"{prefix}masks")
    return observations if masks is None else torch.cat((observations, masks), 1)


def _ports(batch: dict[str, Tensor]) -> dict[Port, Tensor]:
    return {Port(Place.FIELD, name): tensor for name, tensor in batch.items()}
