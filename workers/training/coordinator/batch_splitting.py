"""Checks that several learners can share the batch of a plug-in's algorithm or feature extractor.

Each learner takes the gradient of its share, and the shares are averaged. That equals the whole batch's gradient only
if the loss is a mean over samples that do not depend on each other, which Triga knows only of its own algorithms.
"""

from typing import Any, NoReturn

import numpy as np

from triga.core.errors import BadInput
from triga.kernels.config import AgentConfig, OffPolicyConfig
from triga.kernels.interfaces import Batch, Minibatch, StateDict
from triga.kernels.torch_lock import TORCH_LOCK
from triga.workers.backends.pytorch import create_torch_agent
from triga.workers.envs import global_rngs
from triga.workers.training.roles.learner_replica import replica_config

_UPDATES = 6  # They are spread from the run's start to its end.
_TOLERANCE = 1e-3  # as a fraction of the gradient's norm


def require_splittable_batch(config: AgentConfig) -> None:
    """Compares the gradients of whole and split batches on torch. Raises BadInput if they differ."""
    rng = np.random.default_rng(0)
    with TORCH_LOCK, global_rngs.preserve_state():
        agent = create_torch_agent(replica_config(config), "cpu")
        for progress in np.linspace(0, 1, _UPDATES).tolist():
            batch = _random_batch(config, rng)
            for phase in range(len(agent.optimisers)):
                _compare_and_apply(agent, phase, batch, progress)


def _compare_and_apply(agent: Any, phase: int, batch: Any, progress: float) -> None:
    count, state = len(batch.observations), agent.state()
    errors_before = agent.errors
    whole = _to_arrays(agent.gradients(phase, batch, progress))
    if phase and agent.errors is not errors_before:
        _refuse("It sets self.errors after its first phase.")
    if not all(np.array_equal(array, state[name], equal_nan=True) for name, array in agent.state().items()):
        _refuse(
            "Its loss changes its networks' buffers, as batch normalisation does, so the learners would drift apart."
        )

    combined: StateDict = {}
    boundary = max(1, count // 3)
    for first, end in ((0, boundary), (boundary, count)):
        if first < end:
            share = type(batch)(*(column[first:end] for column in batch))
            for name, gradient in _to_arrays(agent.gradients(phase, share, progress, first)).items():
                combined[name] = combined.get(name, 0) + gradient * (end - first) / count
    if whole.keys() != combined.keys() or not _are_close(whole, combined):
        _refuse(
            "The gradients of a batch's shares do not average to the whole batch's. The loss must be a mean over "
            "samples, with no statistic of the batch and no random draw such as dropout."
        )
    if whole:
        agent.apply(phase, whole, progress)


def _are_close(expected: StateDict, actual: StateDict) -> bool:
    error = np.linalg.norm([np.linalg.norm(actual[name] - gradient) for name, gradient in expected.items()])
    return bool(error <= _TOLERANCE * np.linalg.norm([np.linalg.norm(gradient) for gradient in expected.values()]))


def _to_arrays(gradients: dict[str, Any]) -> StateDict:
    return {name: gradient.numpy() for name, gradient in gradients.items()}


def _random_batch(config: AgentConfig, rng: np.random.Generator) -> Batch | Minibatch:
    size = config.batch_size
    batch_type = Batch if isinstance(config, OffPolicyConfig) else Minibatch
    columns = {name: rng.standard_normal(size, np.float32) for name in batch_type._fields}
    for name in sorted(columns.keys() & {"discounts", "weights"}):
        columns[name] = rng.random(size, np.float32)
    for name in sorted(columns.keys() & {"observations", "next_observations"}):
        columns[name] = np.ones((size, config.observation_size), np.float32)  # A mask allows every action.
        columns[name][:, : config.features] = rng.random((size, config.features))
    options = [rng.integers(count, size=size) for count in config.choices]
    columns["actions"] = np.column_stack((*options, rng.uniform(-0.9, 0.9, (size, config.dimensions)))).astype(
        np.float32
    )
    return batch_type(**columns)


def _refuse(cause: str) -> NoReturn:
    raise BadInput.at("placement.learner", f"This plug-in's batch cannot be split among learners. {cause}")
