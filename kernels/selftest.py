"""Does a device compute right values? A broken driver can build and launch without a word."""

import numpy as np

from triga.kernels import networks
from triga.kernels.algorithms.common.configs import DqnConfig
from triga.kernels.config import LinearSchedule
from triga.kernels.interfaces import Batch, Learner, StateDict

# DQN's default shapes on CartPole, so the test also warms the compile cache for a first run.
CONFIG = DqnConfig(
    seed=0,
    features=4,
    choices=(2,),
    actor_layers=(64, 64),
    batch_size=32,
    capacity=1,
    tau=1,
    learning_rate=LinearSchedule(1e-4, 1e-4),
    max_grad_norm=10,
)
TOLERANCE = 1e-5


def gradient_error(learner: Learner) -> float:
    """How far a fresh learner for CONFIG is from float64 NumPy, in relative norm. NaN counts as infinite."""
    random = np.random.default_rng(0)
    size = CONFIG.batch_size
    batch = Batch(
        observations=random.standard_normal((size, 4), np.float32),
        actions=random.integers(2, size=(size, 1)).astype(np.float32),
        next_observations=np.zeros((size, 4), np.float32),
        rewards=random.standard_normal(size, np.float32),
        discounts=np.zeros(size, np.float32),
        weights=np.ones(size, np.float32),
    )
    expected = _expected_gradients(networks.under_prefix(f"{networks.ONLINE}.actor", CONFIG.initial_state()), batch)
    actual = networks.under_prefix("actor", dict(learner.gradients(0, batch, 0)))
    difference = np.concatenate([(np.array(actual[name].tolist()) - expected[name]).ravel() for name in expected])
    error = np.linalg.norm(difference) / np.linalg.norm(np.concatenate([g.ravel() for g in expected.values()]))
    return float(np.nan_to_num(error, nan=np.inf))


def _expected_gradients(weights: StateDict, batch: Batch) -> StateDict:
    layers = range(len(CONFIG.networks["actor"].layers))
    inputs = [batch.observations.astype(np.float64)]
    for layer in layers:
        output = inputs[layer] @ weights[f"{layer}.weight"].T + weights[f"{layer}.bias"]
        inputs.append(np.maximum(output, 0))
    taken = batch.actions == np.arange(output.shape[1])
    delta = taken * np.clip(output - batch.rewards[:, None], -1, 1) / len(output)
    gradients: StateDict = {}
    for layer in reversed(layers):
        gradients[f"{layer}.weight"] = delta.T @ inputs[layer]
        gradients[f"{layer}.bias"] = delta.sum(0)
        delta = delta @ weights[f"{layer}.weight"] * (inputs[layer] > 0)
    return gradients
