"""Traces a plug-in's actor into a graph that its policy's file can hold, and compares that graph with torch.

Of a recurrent actor, only the feature extractor is traced. The layers that follow it are built in.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import NDArray
from onnx.reference import ReferenceEvaluator
from torch.utils._python_dispatch import TorchDispatchMode

from triga.core.checkpoints import Checkpoint
from triga.core.error_text import describe_exception
from triga.core.errors import BadInput
from triga.core.spaces import Spaces
from triga.interop.onnx_export import Output, make_model
from triga.interop.policy_graph import from_trace, stored_actor
from triga.interop.policy_graph.nodes import Input, Node, node
from triga.kernels.compiler.errors import CompileError
from triga.kernels.compiler.graph import Graph, Place, Port
from triga.kernels.compiler.tracing import instances
from triga.kernels.compiler.tracing.methods import Method, MethodTracer, state_tensors
from triga.kernels.config import AgentConfig
from triga.kernels.interfaces import Floats
from triga.kernels.random_numbers import Stream
from triga.workers.envs import global_rngs
from triga.workers.envs.encoding import observations, space_json
from triga.workers.policies import recurrence

_COMPARED_OBSERVATIONS = 16
_EVALUATED_AT_ONCE = 2  # ONNX's evaluator keeps every node's result, and a convolution's windows are large.
_TOLERANCE = 1e-5  # relative to the largest of an observation's outputs, if that is above 1
_MAX_OPERATIONS_WHILE_SAVING = 1000
_WIDEST_BOUND = 1e5  # Real observations seldom come near a wider bound, so such a feature is sampled near 0.


class GraphDiffers(BadInput):
    """Unlike the other refusals, this one may depend on the weights."""


class _OperationCounter(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        self.count += 1
        return function(*arguments, **keywords or {})


def trace_and_compare(policy: Checkpoint, config: AgentConfig, is_saving: bool = False) -> Checkpoint:
    """Returns the policy with the graph. Raises BadInput. A run that `is_saving` does not wait for a long trace."""
    is_seen = _find_actor_columns(policy, config)
    source = Input("observation", "float32", [int(is_seen.sum())])
    # The graph takes only the actor's columns. Each of the others repeats a neighbour, which the actor ignores.
    widened = source if is_seen.all() else node("Gather", source, (is_seen.cumsum() - 1).clip(0), axis=1)
    try:
        with instances.using_torch(), global_rngs.preserve_state():
            agent = instances.create_reference(replace(config, capacity=config.envs, precision="float32"))
            agent.load_weights(policy.arrays)
            weights, samples = agent.state(), _sample_observations(policy, config)
            _require_few_operations(agent, samples, is_saving)
            expected, nudged = (_act_on_each(agent, batch) for batch in (samples, samples * np.float32(1 + 1e-6)))
            instances.hide_kernel_state(agent)
            outputs = from_trace.translate(_trace(agent, samples), widened, len(is_seen), weights)
        # Rounding may move an output by as much as a change in the last digits of the observation does.
        _compare(source, outputs, samples[:, is_seen], expected, allowance=np.nan_to_num(np.abs(nudged - expected)))
        extractor_width = expected.shape[1] if config.rnns else None
        return stored_actor.with_actor(policy, outputs, stored_actor.ActingSettings.of(config), extractor_width)
    except CompileError as error:
        raise stored_actor.refusal(error.reason.removeprefix("The agent cannot be compiled: ")) from error
    except BadInput:
        raise
    except Exception as error:  # The plug-in's own code ran.
        raise stored_actor.refusal(f"Trying its actor raised {describe_exception(error)}") from error


def _find_actor_columns(policy: Checkpoint, config: AgentConfig) -> NDArray[np.bool_]:
    is_seen = np.ones(config.observation_size, bool)
    for part in Spaces(**policy.metadata["spaces"]).dict_parts:
        if part.path in config.critic_only:
            is_seen[part.start : part.start + part.size] = False
    return is_seen


def _require_few_operations(agent: Any, samples: Floats, is_saving: bool) -> None:
    """Tracing an operation takes about a hundred times as long as counting it."""
    with _OperationCounter() as counter:
        _act_on_each(agent, samples[:1])
    cause = f"Its actor calls {counter.count:,} of torch's operations"
    if counter.count > stored_actor.MAX_NODES:
        raise stored_actor.refusal(f"{cause}, and an export has up to {stored_actor.MAX_NODES:,}.")
    if is_saving and counter.count > _MAX_OPERATIONS_WHILE_SAVING:
        cause += f", and a run traces up to {_MAX_OPERATIONS_WHILE_SAVING:,}."
        raise BadInput.at("", f"The policy has no graph for ONNX and C. {cause} {stored_actor.EXPORT_LOCALLY}")


def _sample_observations(policy: Checkpoint, config: AgentConfig) -> Floats:
    """Returns observations as the actor takes them: flat, normalised, and followed by any mask."""
    generator = np.random.default_rng(0)
    features = generator.standard_normal((_COMPARED_OBSERVATIONS, config.features))
    if not config.normalisation.observations:
        space = space_json.from_json(policy.metadata["observation_space"])
        features = np.array([_sample_features(space, generator) for _ in features])
    masks = generator.random((len(features), config.observation_size - config.features)) < 0.7
    if config.masked:
        masks[:, np.cumsum(config.choices) - 1] = True
    return np.hstack([features, masks]).astype(np.float32)


def _sample_features(space: spaces.Space[Any], generator: np.random.Generator) -> Any:
    if parts := observations.subspaces(space):
        return np.concatenate([_sample_features(part, generator) for _, part in parts])
    if isinstance(space, spaces.Box):
        is_wide = (space.low < -_WIDEST_BOUND) | (space.high > _WIDEST_BOUND)
        middle = np.clip(0, space.low, space.high)
        low, high = np.where(is_wide, middle - 3.0, space.low), np.where(is_wide, middle + 3.0, space.high)
        low, high = (np.array(np.clip(bound, space.low, space.high), space.dtype) for bound in (low, high))
        space = spaces.Box(low, high, dtype=space.dtype)
    space.seed(int(generator.integers(2**31)))
    return observations.make_encoder(space)(space.sample())


def _act_on_each(agent: Any, samples: Floats) -> Floats:
    compute = partial(recurrence.extract_features, agent) if agent.config.rnns else agent.outputs
    return np.array([compute(sample[None].copy()).ravel() for sample in samples])


def _trace(agent: Any, samples: Floats) -> Graph:
    # The tracer tells the batch's axis by its size, which must be a prime that divides no other size.
    sizes = [samples.shape[1], agent.config.features, *(size for _, x in state_tensors(agent) for size in x.shape)]
    primes = (number for number in range(61, 400) if all(number % divisor for divisor in range(2, 20)))
    batch_size = next(prime for prime in primes if all(size % prime for size in sizes if size))
    batch = torch.tensor(samples[np.arange(batch_size) % len(samples)])

    @torch.no_grad()
    def call() -> dict[Port, Any]:
        outputs = agent.head_inputs(batch).actor if agent.config.rnns else agent.actor_outputs(batch)
        return {Port(Place.RESULT): outputs.reshape(batch_size, -1).float()}

    method = Method(call, {Port(Place.FIELD): batch}, batch_size, Stream.TORCH_ACTING, lambda: torch.tensor(0))
    return MethodTracer(agent, {}, has_users_code=True).trace(method, "actor_outputs")


def _compare(source: Input, outputs: Node, samples: Floats, expected: Floats, allowance: Floats) -> None:
    model = make_model("actor", [source], [Output("outputs", node("Identity", outputs), "float32", expected.shape[1:])])
    evaluator: Any = ReferenceEvaluator(model)
    batches = np.split(samples, len(samples) // _EVALUATED_AT_ONCE)
    with np.errstate(all="ignore"):
        actual = np.concatenate([evaluator.run(None, {source.name: batch})[0] for batch in batches])
        scale = np.nan_to_num(np.abs(expected), posinf=0).max(1, initial=1, keepdims=True)
        errors = np.abs(actual - expected)
    is_same = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
    if (is_wrong := ~is_same & ~(errors <= _TOLERANCE * scale + allowance)).any():
        cause = f"Its graph's outputs differ from torch's by up to {errors[is_wrong].max():.2g}."
        raise GraphDiffers(*stored_actor.refusal(cause).problems)
