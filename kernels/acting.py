"""From an actor's outputs to actions, with the draws that opencl/acting.cl makes."""

from collections.abc import Iterator

import numpy as np

from triga.kernels import draws, networks
from triga.kernels.config import Config
from triga.kernels.draws import Stream
from triga.kernels.interfaces import Floats, State


class NumpyActor:
    """The forward pass in NumPy, so that playing a policy loads no back end."""

    def __init__(self, config: Config, state: State) -> None:
        network, weights = config.networks["actor"], networks.under_prefix(f"{networks.ONLINE}.actor", state)
        self._features = config.features
        self._is_relu = network.activation == "relu"
        self._layers = [(weights[f"{i}.weight"].T.copy(), weights[f"{i}.bias"]) for i in range(len(network.layers))]

    def outputs(self, observations: Floats) -> Floats:
        x = observations[:, : self._features]
        for number, (weight, bias) in enumerate(self._layers):
            if number:
                x = np.maximum(x, 0) if self._is_relu else np.tanh(x)
            x = x.dot(weight) + bias
        return x


def greedy(config: Config, outputs: Floats, observations: Floats) -> Floats:
    if config.choices:
        return np.array([scores.argmax(1) for scores in _each_choice(config, outputs, observations)], np.float32).T
    if limit := config.mean_limit:
        outputs = outputs.clip(-limit, limit)
    return np.tanh(outputs[:, : config.dimensions]) if config.squashed else outputs


def sample_choices(config: Config, logits: Floats, observations: Floats, step: int) -> Floats:
    uniforms = draws.uniforms(config.seed, Stream.POLICY, step, len(logits), len(config.choices))
    actions = np.zeros_like(uniforms)
    for choice, scores in enumerate(_each_choice(config, logits, observations)):
        actions[:, choice] = _pick(np.exp(scores - scores.max(1, keepdims=True)), uniforms[:, choice])
    return actions


def explore(config: Config, actions: Floats, observations: Floats, step: int, chance: float) -> Floats:
    """With that chance, an environment's action gives way to a uniform one among those allowed."""
    uniforms = draws.uniforms(config.seed, Stream.EXPLORATION, step, len(actions), 1 + config.action_size)
    random = 2 * uniforms[:, 1:] - 1
    flat = np.zeros((len(actions), sum(config.choices)), np.float32)
    for choice, scores in enumerate(_each_choice(config, flat, observations)):
        random[:, choice] = _pick(np.exp(scores), uniforms[:, 1 + choice])
    return np.where(uniforms[:, :1] < np.float32(chance), random, actions)


def _each_choice(config: Config, scores: Floats, observations: Floats) -> Iterator[Floats]:
    if config.masked:
        scores = np.where(observations[:, config.features :] > 0, scores, -np.inf)
    first = 0
    for options in config.choices:
        yield scores[:, first : first + options]
        first += options


def _pick(weights: Floats, uniforms: Floats) -> Floats:
    running = weights.cumsum(1)
    return np.asarray((running > uniforms[:, None] * running[:, -1:]).argmax(1), np.float32)
