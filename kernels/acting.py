"""From an actor's outputs to actions, with the draws that opencl/acting.cl makes."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from triga.kernels import networks, random_numbers
from triga.kernels.config import FEATURES, AgentConfig
from triga.kernels.interfaces import Floats, StateDict
from triga.kernels.random_numbers import Stream

HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)
_ZERO = np.zeros((), np.float32)  # quicker than a number, which is converted at each use
LOG_STD_RANGE = (-20, 2)  # SAC's


class _NumpyCnn:
    def __init__(self, cnn: networks.CnnShape, weights: StateDict) -> None:
        self._shape = cnn.image[:3]
        self._layers = [
            (layer, weights[f"{i}.weight"].reshape(layer.filters, -1), weights[f"{i}.bias"][:, None])
            for i, layer in enumerate(cnn.layers)
        ]

    def features(self, observation: Floats) -> Floats:
        x: Any = observation.view(np.uint8)[: math.prod(self._shape)].reshape(self._shape) / np.float32(255)
        for layer, weight, bias in self._layers:
            windows = sliding_window_view(x, layer.window, (1, 2))[:, :: layer.stride, :: layer.stride]
            x = weight @ windows.transpose(0, 3, 4, 1, 2).reshape(layer.depth, -1) + bias
            x = np.maximum(x, 0).reshape(-1, *layer.grid)
        return np.ravel(x)


class NumpyActor:
    """The forward pass in NumPy, so that playing a policy loads no back end."""

    def __init__(self, config: AgentConfig, state: StateDict) -> None:
        network, weights = config.networks["actor"], networks.under_prefix(f"{networks.ONLINE}.actor", state)
        self._features = config.features
        front = networks.under_prefix(f"{networks.ONLINE}.{FEATURES}", state)
        self._cnn = config.cnn and _NumpyCnn(config.cnn, front)
        self._is_relu = network.activation == "relu"
        self._layers = [
            (weights[f"{i}.weight"].T.copy(), weights[f"{i}.bias"][None]) for i in range(len(network.layers))
        ]

    def outputs(self, observations: Floats) -> Floats:
        x = np.array([*map(self._cnn.features, observations)]) if self._cnn else observations[:, : self._features]
        for number, (weight, bias) in enumerate(self._layers):
            if number:
                x = np.maximum(x, _ZERO, out=x) if self._is_relu else np.tanh(x, out=x)
            x = x.dot(weight)
            x += bias
        return x


def greedy(config: AgentConfig, outputs: Floats, observations: Floats) -> Floats:
    if len(config.choices) == 1 and not config.masked:  # an evaluation asks at every step
        return np.asarray(outputs[:, : config.choices[0]].argmax(1, keepdims=True), np.float32)
    if config.choices:
        return np.array([scores.argmax(1) for scores in _scores_by_choice(config, outputs, observations)], np.float32).T
    if limit := config.mean_limit:
        outputs = outputs.clip(-limit, limit)
    return np.tanh(outputs[:, : config.dimensions]) if config.squashed else outputs


def sample_choices(config: AgentConfig, logits: Floats, observations: Floats, step: int) -> Floats:
    uniforms = random_numbers.uniforms(config.seed, Stream.POLICY, step, len(logits), len(config.choices))
    actions = np.zeros_like(uniforms)
    for choice, scores in enumerate(_scores_by_choice(config, logits, observations)):
        actions[:, choice] = _pick(np.exp(scores - scores.max(1, keepdims=True)), uniforms[:, choice])
    return actions


def sample(config: AgentConfig, appraisals: Floats, observations: Floats, step: int) -> Floats:
    """From the distribution of an on-policy actor."""
    if config.choices:
        return sample_choices(config, appraisals[:, :-1], observations, step)
    means, log_std = np.hsplit(appraisals[:, :-1], 2)
    return np.asarray(means + np.exp(log_std) * random_numbers.normals(config.seed, Stream.POLICY, step, *means.shape))


def sample_squashed(config: AgentConfig, outputs: Floats, step: int) -> Floats:
    """From the distribution of SAC's actor."""
    mean, log_std = np.split(outputs, 2, axis=1)
    noise = random_numbers.normals(config.seed, Stream.POLICY, step, *mean.shape)
    return np.asarray(np.tanh(mean + np.exp(log_std.clip(*LOG_STD_RANGE)) * noise))


def log_probabilities(config: AgentConfig, appraisals: Floats, observations: Floats, actions: Floats) -> Floats:
    if config.dimensions:
        means, log_std = np.hsplit(appraisals[:, :-1], 2)
        return np.asarray((-0.5 * ((actions - means) / np.exp(log_std)) ** 2 - log_std - HALF_LOG_TWO_PI).sum(1))
    total = np.zeros(len(actions), np.float32)
    for scores, taken in zip(_scores_by_choice(config, appraisals[:, :-1], observations), actions.T, strict=True):
        lowered = scores - scores.max(1, keepdims=True)
        total += lowered[np.arange(len(taken)), taken.astype(np.intp)] - np.log(np.exp(lowered).sum(1))
    return total


def explore(config: AgentConfig, actions: Floats, observations: Floats, step: int, chance: float) -> Floats:
    """With that chance, an environment's action gives way to a uniform one among those allowed."""
    uniforms = random_numbers.uniforms(config.seed, Stream.EXPLORATION, step, len(actions), 1 + config.action_size)
    random = 2 * uniforms[:, 1:] - 1
    flat = np.zeros((len(actions), sum(config.choices)), np.float32)
    for choice, scores in enumerate(_scores_by_choice(config, flat, observations)):
        random[:, choice] = _pick(np.exp(scores), uniforms[:, 1 + choice])
    return np.where(uniforms[:, :1] < np.float32(chance), random, actions)


def _scores_by_choice(config: AgentConfig, scores: Floats, observations: Floats) -> Iterator[Floats]:
    if config.masked:
        scores = np.where(observations[:, config.features :] > 0, scores, -np.inf)
    first = 0
    for options in config.choices:
        yield scores[:, first : first + options]
        first += options


def _pick(weights: Floats, uniforms: Floats) -> Floats:
    running = weights.cumsum(1)
    return np.asarray((running > uniforms[:, None] * running[:, -1:]).argmax(1), np.float32)
