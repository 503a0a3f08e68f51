"""Checks that a device computes correct values, since a broken driver can build and launch without an error."""

import numpy as np

from triga.kernels import networks
from triga.kernels.algorithms.dqn.settings import DqnConfig
from triga.kernels.interfaces import Batch, Learner, StateDict
from triga.kernels.schedules import Schedule

# These are DQN's default shapes on CartPole, so the test also warms the compile cache for a first run.
CONFIG = DqnConfig(
    seed=0,
    features=4,
    choices=(2,),
    actor_layers=(64, 64),
    batch_size=32,
    capacity=1,
    tau=1,
    learning_rate=Schedule.constant(1e-4),
    max_grad_norm=10,
)
TOLERANCE = 1e-5


def gradient_error(learner: Learner) -> float:
    """Compares the gradients of a fresh learner for CONFIG with those of NumPy in float64.

    Returns the relative norm of the difference. NaN counts as infinite.
    """
    rng = np.random.default_rng(0)
    size = CONFIG.batch_size
    batch = Batch(
        observations=rng.standard_normal((size, 4), np.float32),
        actions=rng.integers(2, size=(size, 1)).astype(np.float32),
        next_observations=np.zeros((size, 4), np.float32),
        rewards=rng.standard_normal(size, np.float32),
        discounts=np.zeros(size, np.float32),
        weights=np.ones(size, np.float32),
    )
    expected = _expected_gradients(networks.under_prefix(f"{networks.ONLINE}.actor", CONFIG.initial_state()), batch)
    actual = networks.under_prefix("actor", dict(learner.gradients(0, batch, 0)))
    # tolist reads an array, and also a tensor on any device.
    flat_actual = np.concatenate([np.ravel(actual[name].tolist()) for name in expected])
    flat_expected = np.concatenate([gradient.ravel() for gradient in expected.values()])
    error = np.linalg.norm(flat_actual - flat_expected) / np.linalg.norm(flat_expected)
    return float(np.nan_to_num(error, nan=np.inf))


def _expected_gradients(weights: StateDict, batch: Batch) -> StateDict:
    """Backpropagates the Huber loss by hand. Every discount is zero, so the TD target is the reward."""
    layers = range(len(CONFIG.networks["actor"].layers))
    inputs = [batch.observations.astype(np.float64)]
    for layer in layers:
        output = inputs[layer] @ weights[f"{layer}.weight"].T + weights[f"{layer}.bias"]
        inputs.append(np.maximum(output, 0))
    is_taken = batch.actions == np.arange(output.shape[1])
    delta = np.where(is_taken, np.clip(output - batch.rewards[:, None], -1, 1), 0) / len(output)
    gradients: StateDict = {}
    for layer in reversed(layers):
        gradients[f"{layer}.weight"] = delta.T @ inputs[layer]
        gradients[f"{layer}.bias"] = delta.sum(0)
        delta = np.where(inputs[layer] > 0, delta @ weights[f"{layer}.weight"], 0)
    return gradients
