"""Turns an actor's outputs into actions in NumPy, with the same random numbers as the OpenCL kernel."""

import math
from collections.abc import Iterator

import numpy as np

from triga.kernels import networks, random_numbers
from triga.kernels.activations import NUMPY_ACTIVATIONS
from triga.kernels.config import FEATURES, AgentConfig
from triga.kernels.interfaces import Floats, StateDict
from triga.kernels.numpy_encoder import NumpyEncoder
from triga.kernels.random_numbers import Stream

HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)
LOG_STD_RANGE = (-20, 2)  # the limits of a squashed Gaussian's log standard deviation


class NumpyActor:
    """The actor's forward pass in NumPy, so that playing a policy loads no back end."""

    def __init__(self, config: AgentConfig, state: StateDict) -> None:
        network = config.networks["actor"]
        weights = networks.under_prefix(f"{networks.ONLINE}.actor", state)
        cnn_weights = networks.under_prefix(f"{networks.ONLINE}.{FEATURES}", state)
        self._features = config.features
        self._columns = [slice(*span) for span in config.actor_columns]
        self._cnn = NumpyEncoder(config.cnn, cnn_weights) if config.cnn else None
        self._activation = NUMPY_ACTIVATIONS[network.activation]
        layers = range(len(network.layers))
        self._layers = [(weights[f"{layer}.weight"].T.copy(), weights[f"{layer}.bias"][None]) for layer in layers]
        self._norms = [networks.under_prefix(f"{layer}.norm", weights) for layer in layers]
        self._renorms = []
        if renorm := network.batch_renorm:
            self._renorms = [renorm.acting_terms(networks.under_prefix(f"{i}.renorm", weights)) for i in layers]

    def outputs(self, observations: Floats) -> Floats:
        return self.head(self.inputs(observations))

    def inputs(self, observations: Floats) -> Floats:
        """Returns what the dense layers take, or any recurrent layers in front of them."""
        if self._cnn:
            x = np.array([self._cnn.features(observation) for observation in observations])
        else:
            x = observations[:, : self._features]
        return np.concatenate([x[:, span] for span in self._columns], 1) if self._columns else x

    def head(self, x: Floats) -> Floats:
        """Runs the dense layers."""
        for number, (weight, bias) in enumerate(self._layers):
            if number:
                x = self._activation(x)
            if self._renorms:
                mean, gain, shift = self._renorms[number]
                x = (x - mean) * gain + shift
            x = x.dot(weight)
            x += bias
            if norm := self._norms[number]:
                x -= x.mean(1, keepdims=True)
                x /= np.sqrt(np.square(x).mean(1, keepdims=True) + networks.LAYER_NORM_EPSILON)
                x = x * norm["weight"] + norm["bias"]
        return x


def greedy(config: AgentConfig, outputs: Floats, observations: Floats) -> Floats:
    """Returns the deterministic actions: the best allowed option of each choice, and then the means of Box values."""
    # This is a fast path, since evaluation calls it at every step.
    if len(config.choices) == 1 and not (config.masked or config.dimensions):
        return np.asarray(outputs[:, : config.choices[0]].argmax(1, keepdims=True), np.float32)
    if config.choices:
        best = [scores.argmax(1) for scores in _scores_by_choice(config, outputs, observations)]
        options = np.array(best, np.float32).T
        return np.concatenate((options, outputs[:, sum(config.choices) :]), 1) if config.dimensions else options
    if limit := config.mean_limit:
        outputs = outputs.clip(-limit, limit)
    return np.tanh(outputs[:, : config.dimensions]) if config.squashed else outputs


def sample_choices(config: AgentConfig, logits: Floats, observations: Floats, step: int) -> Floats:
    uniforms = random_numbers.uniforms(config.seed, Stream.POLICY, step, len(logits), len(config.choices))
    actions = np.zeros_like(uniforms)
    for choice, scores in enumerate(_scores_by_choice(config, logits, observations)):
        weights = np.exp(scores - scores.max(1, keepdims=True))
        actions[:, choice] = _sample_categorical(weights, uniforms[:, choice])
    return actions


def sample(config: AgentConfig, forward_outputs: Floats, observations: Floats, step: int) -> Floats:
    """Samples an on-policy agent's actions. The last column of `forward_outputs` is the value, which is ignored."""
    outputs, log_std = _split_forward_outputs(config, forward_outputs)
    noise = gaussian_noise(config, np.exp(log_std), len(outputs), step) if config.dimensions else None
    return sample_from(config, outputs, noise, observations, step)


def sample_from(config: AgentConfig, outputs: Floats, noise: Floats | None, observations: Floats, step: int) -> Floats:
    """Samples each choice from the actor's logits, and adds the noise to the means of any Box values."""
    if noise is None:
        return sample_choices(config, outputs, observations, step)
    if not config.choices:
        return np.asarray(outputs + noise)
    options = sample_choices(config, outputs, observations, step)
    return np.concatenate((options, outputs[:, sum(config.choices) :] + noise), 1)


def gaussian_noise(config: AgentConfig, std: Floats, count: int, step: int) -> Floats:
    return np.asarray(std * random_numbers.normals(config.seed, noise_stream(config), step, count, config.dimensions))


def noise_stream(config: AgentConfig) -> Stream:
    """In a mixed action the choices take the policy's stream, and the Box values must be independent of them."""
    return Stream.ACTION_NOISE if config.choices else Stream.POLICY


def sample_squashed(config: AgentConfig, outputs: Floats, step: int) -> Floats:
    """Samples from a squashed Gaussian, as SAC does. `outputs` has the means and then the log standard deviations."""
    mean, log_std = np.split(outputs, 2, axis=1)
    noise = random_numbers.normals(config.seed, Stream.POLICY, step, *mean.shape)
    return np.asarray(np.tanh(mean + np.exp(log_std.clip(*LOG_STD_RANGE)) * noise))


def log_probabilities(config: AgentConfig, forward_outputs: Floats, observations: Floats, actions: Floats) -> Floats:
    """Returns each action's log probability under the distribution that `sample` draws from."""
    outputs, log_std = _split_forward_outputs(config, forward_outputs)
    options, values = np.hsplit(actions, [len(config.choices)])
    standardised = (values - outputs[:, sum(config.choices) :]) / np.exp(log_std)
    total: Floats = (-0.5 * standardised**2 - log_std - HALF_LOG_TWO_PI).sum(1)
    for scores, taken in zip(_scores_by_choice(config, outputs, observations), options.T, strict=True):
        shifted = scores - scores.max(1, keepdims=True)
        total += shifted[np.arange(len(taken)), taken.astype(np.intp)] - np.log(np.exp(shifted).sum(1))
    return total


def explore(config: AgentConfig, actions: Floats, observations: Floats, step: int, epsilon: float) -> Floats:
    """Replaces each environment's action, with probability `epsilon`, by a uniform one among those allowed."""
    uniforms = random_numbers.uniforms(config.seed, Stream.EXPLORATION, step, len(actions), 1 + config.action_size)
    random_actions = 2 * uniforms[:, 1:] - 1
    equal_scores = np.zeros((len(actions), sum(config.choices)), np.float32)
    for choice, scores in enumerate(_scores_by_choice(config, equal_scores, observations)):
        random_actions[:, choice] = _sample_categorical(np.exp(scores), uniforms[:, 1 + choice])
    return np.where(uniforms[:, :1] < np.float32(epsilon), random_actions, actions)


def _split_forward_outputs(config: AgentConfig, forward_outputs: Floats) -> tuple[Floats, Floats]:
    """Returns the actor's outputs, and the log standard deviations of any Box values."""
    size = sum(config.choices) + config.dimensions
    return forward_outputs[:, :size], forward_outputs[:, size:-1]


def _scores_by_choice(config: AgentConfig, scores: Floats, observations: Floats) -> Iterator[Floats]:
    """Yields the scores of each discrete choice's options. An option that the mask forbids gets minus infinity."""
    if config.masked:
        scores = np.where(observations[:, config.features :] > 0, scores[:, : sum(config.choices)], -np.inf)
    first = 0
    for options in config.choices:
        yield scores[:, first : first + options]
        first += options


def _sample_categorical(weights: Floats, uniforms: Floats) -> Floats:
    cumulative = weights.cumsum(1)
    return np.asarray((cumulative > uniforms[:, None] * cumulative[:, -1:]).argmax(1), np.float32)
