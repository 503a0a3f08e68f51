"""Compares a new kernel with its torch agent, over several updates in a row, early and late in a run.

Each call starts both from one state, so rounding cannot build up. Rounding can still tip a unit over ReLU's kink, or
change an argmax. So a kernel may differ from torch by as much as torch differs from itself when its weights are nudged.
"""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray

from triga.core.error_text import describe_exception
from triga.kernels import networks, normaliser
from triga.kernels.compiler import settings
from triga.kernels.compiler.compiled import MAX_PHASES
from triga.kernels.compiler.errors import CompileError
from triga.kernels.compiler.operations.random_draws import CounterBasedDraws, update_call
from triga.kernels.compiler.tracing.instances import create_reference, using_torch
from triga.kernels.config import AgentConfig, OnPolicyConfig
from triga.kernels.interfaces import Batch, Floats, Minibatch, SequenceMinibatch, StateDict
from triga.kernels.random_numbers import Stream

Arrays: TypeAlias = dict[str, NDArray[Any]]  # by what a message calls each

_PERIODS = ((0, 0.0), (1_000_001, 0.9))  # the count of updates and the progress at which each sequence starts
_UPDATES = 4
_TOLERANCE = 1e-3  # of an array's norm
_NUDGE = 1e-5  # of each weight
_LARGEST_STEP = 0.1  # The weights are reset once a large learning rate has moved one by more than this.


def check_kernel(kernel: Any, config: AgentConfig) -> None:
    """Raises CompileError if they differ. `kernel` is a new agent with launches of its own, which this trains."""
    is_fused_loop = not (config.cnn or config.snapshots)
    with using_torch(), np.errstate(all="ignore"):
        # An agent's own code may take only the observations of its space, as a logarithm or an embedding does.
        for has_signed_observations in (True, False):
            try:
                return _Check(kernel, config.heads, is_fused_loop, has_signed_observations).run()
            except CompileError:
                raise
            except Exception as error:
                if not settings.has_users_code(config):
                    raise
                failure = describe_exception(error)
    raise CompileError(f"The generated kernel could not be checked, because torch fails on random data: {failure}")


class _Check:
    def __init__(self, kernel: Any, config: AgentConfig, is_fused_loop: bool, has_signed_observations: bool) -> None:
        self._kernel, self._config, self._is_fused_loop = kernel, config, is_fused_loop
        self._has_signed_observations = has_signed_observations
        kernel.take_statistics()
        self._reference = create_reference(config)
        self._rng = np.random.default_rng(0)
        self._is_on_policy = isinstance(config, OnPolicyConfig)
        # Initial weights hide faults: biases are zero, and the target networks equal the online ones.
        state = self._reference.state()
        trained = [name for parameters in self._reference.parameters for name in parameters]
        keys = [f"{copy}.{name}" for copy in (networks.ONLINE, networks.TARGET) for name in trained]
        self._weights = {key: state[key] + 0.02 * self._normals(*state[key].shape) for key in keys if key in state}
        self._when = ""

    def run(self) -> None:
        phases = len(self._reference.parameters)
        for updates, first_progress in _PERIODS:
            self._load(self._reference.state() | self._weights | {networks.STEPS: np.full(phases, updates)})
            for number in range(_UPDATES):
                progress = first_progress + 0.02 * number
                self._when = f"after {updates + number:,} updates, at progress {progress:g}"
                self._check_acting((updates + number) * self._config.envs)
                batch = self._random_batch(log_ratio_scale=0.3 if number % 2 else 0.01)
                if number == _UPDATES - 1 and self._config.partial_batches:
                    batch = type(batch)(*(column[: max(2, len(column) * 2 // 3)] for column in batch))
                torch_batch = type(batch)(*(column.copy() for column in batch))  # A loss may write to it.
                for phase in range(phases):
                    self._check_phase(phase, batch, torch_batch, progress)
                self._check_change(lambda agent: agent.update_target(), self._reference.updates, 2 * MAX_PHASES)
        if self._is_on_policy and self._config.external_loop:
            self._check_values()
        elif self._is_on_policy and self._is_fused_loop:
            self._check_rollout()

    def _check_phase(self, phase: int, batch: Any, torch_batch: Any, progress: float) -> None:
        reference, gradients = self._reference, {}

        def loss_results(agent: Any) -> Arrays:
            nonlocal gradients
            with self._draws(reference.updates, 2 * phase):
                gradients = _to_arrays(agent.gradients(phase, torch_batch if agent is reference else batch, progress))
            results = {f"the gradient of {name}": gradient for name, gradient in gradients.items()}
            results |= {f"the statistic {name}": np.array(value) for name, value in agent.take_statistics().items()}
            if gradients and not self._is_on_policy and phase == 0 and getattr(self._config, "priorities", None):
                results["self.errors"] = agent.td_errors(len(batch.observations)).ravel()
            # The normaliser is no part of a loss, and a NetworkService has none.
            state = {key: array for key, array in agent.state().items() if not key.startswith(f"{normaliser.PREFIX}.")}
            return results | {key: array for key, array in state.items() if key not in self._weights}

        self._compare(loss_results)
        if settings.has_users_code(self._config) and not all(np.isfinite(array).all() for array in gradients.values()):
            raise FloatingPointError("The gradient is not finite.")
        if gradients:
            updates = reference.updates + (phase == 0)
            self._check_change(lambda agent: agent.apply(phase, gradients, progress), updates, 2 * phase + 1)

    def _check_change(self, change: Callable[[Any], None], updates: int, method: int) -> None:
        before = self._reference.state()
        self._kernel.load_state(before)
        with self._draws(updates, method):
            change(self._reference)
        change(self._kernel)
        after, actual = self._reference.state(), self._kernel.state()
        for key in after.keys() & before.keys() & actual.keys():
            allowed = _TOLERANCE * _norm(after[key] - 1.0 * before[key]) + 1e-6 * _norm(after[key]) + 1e-20
            if _norm(actual[key] - 1.0 * after[key]) > allowed or _has_new_nan(actual[key], after[key]):
                raise self._difference(key)
        for agent in (self._kernel, self._reference):
            agent.take_statistics()
        if not all(np.abs(after[key] - weights).max() < _LARGEST_STEP for key, weights in self._weights.items()):
            after = {key: array if np.isfinite(array).all() else before[key] for key, array in after.items()}
            self._load(after | self._weights)

    def _check_acting(self, step: int) -> None:
        config, reference = self._config, self._reference
        observations = self._observations(config.envs)
        self._kernel.load_state(reference.state())
        if config.state_size:
            actual, expected = self._act_with_states(observations, step)
        elif not self._is_fused_loop:
            if config.snapshots:
                self._kernel.save_snapshot(0)
            actual = self._kernel.forward_with_snapshots(0, observations)
            expected = (reference.forward_pass if self._is_on_policy else reference.outputs)(observations)
        else:
            actual = self._kernel.act(observations, step, 0)
            with CounterBasedDraws(config.seed, Stream.TORCH_ACTING, step):
                expected = np.reshape(reference.act(observations.copy(), step, 0), actual.shape)
        # Among thousands of environments, rounding may change the choice of one.
        scale = 1 + np.abs(expected).max()
        if (~np.isclose(actual, expected, _TOLERANCE, _TOLERANCE * scale, equal_nan=True)).any(1).mean() > 0.01:
            raise self._difference("the action")

    def _act_with_states(self, observations: Floats, step: int) -> list[Floats]:
        """Returns the kernel's actions and next states side by side, and then torch's."""
        agents, states = (self._kernel, self._reference), self._states(len(observations))
        if not self._is_fused_loop:
            return [np.hstack(agent.forward_with_states(observations, states)) for agent in agents]
        results = []
        for agent in agents:
            agent.states = states
            with CounterBasedDraws(self._config.seed, Stream.TORCH_ACTING, step):
                results.append(np.hstack((agent.act(observations.copy(), step, 0), agent.next_states)))
        return results

    def _states(self, count: int) -> Floats:
        return np.tanh(self._normals(count, self._config.state_size))

    def _check_values(self) -> None:
        observations = self._kernel.observations
        observations[...] = self._observations(len(observations))
        self._kernel.states = self._states(len(observations))
        inputs = (observations, self._kernel.states) if self._config.state_size else (observations,)

        @torch.no_grad()
        def values(agent: Any) -> Arrays:
            arguments = map(torch.tensor, inputs) if agent is self._reference else [len(observations)]
            return _to_arrays({"the value": agent.predict_values(*arguments)})

        self._compare(values)

    def _check_rollout(self) -> None:
        """Every episode is truncated at once with no reward, so a return is the value of the next observation."""
        config, batch = self._config, self._random_batch(log_ratio_scale=0)
        samples = np.arange(config.capacity) % config.batch_size
        transitions = np.zeros(config.capacity, config.transition_dtype)
        features, masks = np.hsplit(batch.observations[samples], [config.features])
        transitions["observations"], transitions["next_observations"] = features, features[:, ::-1] / 2
        if config.masked:
            transitions["masks"] = transitions["next_masks"] = masks
        transitions["actions"], transitions["discounts"] = batch.actions[samples], 1
        if config.state_size:
            transitions["states"], transitions["next_states"] = batch.states[samples], batch.states[samples, ::-1] / 2
        self._kernel.load_state(self._reference.state())
        self._kernel.store_transitions(transitions)
        minibatch = self._kernel.next_minibatch()
        observations = torch.tensor(minibatch.observations)
        next_observations = torch.cat(
            (observations[:, : config.features].flip(1) / 2, observations[:, config.features :]), 1
        )
        states = [torch.tensor(minibatch.states)] if config.state_size else []

        @torch.no_grad()
        def estimates(agent: Any) -> Arrays:
            results = minibatch._asdict()
            if agent is self._reference:
                results = agent.judge(observations, torch.tensor(minibatch.actions), *states)._asdict()
                results["returns"] = agent.predict_values(next_observations, *(x.flip(1) / 2 for x in states))
            names = ["values", "returns", *(["log_probabilities"] if minibatch.log_probabilities.any() else [])]
            return _to_arrays({f"the rollout's {name}": results[name] for name in names})

        self._compare(estimates)

    def _compare(self, results_of: Callable[[Any], Arrays]) -> None:
        """Calls the function with each agent. The last call is with torch, from the state that it has now."""
        state = self._reference.state()
        self._kernel.load_state(state)
        actual, expected = results_of(self._kernel), results_of(self._reference)
        gradient_norm = math.hypot(*(_norm(array) for name, array in expected.items() if "gradient" in name))
        slack = {name: _TOLERANCE * _norm(array) + 1e-5 * gradient_norm + 1e-5 for name, array in expected.items()}
        find_difference = partial(_find_difference, actual, expected, slack)
        if not find_difference():
            return
        for _ in range(2):
            nudges = {key: _NUDGE * state[key] * self._normals(*state[key].shape) for key in self._weights}
            for sign in (1, -1):
                self._reference.load_state(state | {key: state[key] + sign * nudge for key, nudge in nudges.items()})
                nudged = results_of(self._reference)
                for name in expected.keys() & nudged.keys():
                    slack[name] += _norm(nudged[name] - 1.0 * expected[name])
        if subject := find_difference():
            raise self._difference(subject)
        self._reference.load_state(state)
        results_of(self._reference)

    def _difference(self, subject: str) -> CompileError:
        return CompileError(
            f"The generated kernel was refused, because it differs from torch in {subject}, {self._when}."
        )

    def _load(self, state: StateDict) -> None:
        self._reference.load_state(state)
        self._kernel.load_state(state)

    def _draws(self, updates: int, method: int) -> CounterBasedDraws:
        return CounterBasedDraws(self._config.seed, Stream.TORCH_UPDATE, update_call(updates, method))

    def _normals(self, *shape: int) -> Floats:
        return np.asarray(self._rng.standard_normal(shape, np.float32))

    def _observations(self, count: int, actions: Floats | None = None) -> Floats:
        """Each mask allows a random half of the options, and the action."""
        config = self._config
        features = self._normals(count, config.features)
        parts = [features if self._has_signed_observations else np.abs(np.tanh(features))]
        for choice, options in enumerate(config.choices if config.masked else ()):
            allowed = self._rng.integers(options, size=count) if actions is None else actions[:, choice]
            parts.append(
                ((self._normals(count, options) > 0) | (np.arange(options) == allowed[:, None])).astype(np.float32)
            )
        return np.hstack(parts)

    def _random_batch(self, log_ratio_scale: float) -> Any:
        config, size = self._config, self._config.batch_size
        uniforms = self._rng.random((size, config.action_size), np.float32)
        for_choices, for_box = np.hsplit(uniforms, [len(config.choices)])
        actions = np.hstack((np.floor(for_choices * np.array(config.choices, np.float32)), 1.9 * for_box - 0.95))
        observations = self._observations(size, actions)
        if not self._is_on_policy:
            discounts = np.float32(config.gamma) * (self._normals(size) > -1)
            weights = 1 - self._rng.random(size, np.float32)
            return Batch(observations, actions, self._observations(size), self._normals(size), discounts, weights)
        batch: Any = Minibatch(observations, actions, *self._normals(4, size))
        if config.state_size:
            starts = (self._rng.random(size) < 0.15) | (np.arange(size) == 0)
            batch = SequenceMinibatch._make([*batch, self._states(size), starts.astype(np.float32)])
        with torch.no_grad():
            current = self._reference.judge_batch(type(batch)(*map(torch.tensor, batch))).log_probabilities.numpy()
        return batch._replace(log_probabilities=current + log_ratio_scale * batch.log_probabilities)


def _find_difference(actual: Arrays, expected: Arrays, slack: Mapping[str, float]) -> str | None:
    """An array that is not finite in torch has no error to measure, so it passes."""
    for name in expected:
        if name not in actual or _norm(actual[name] - 1.0 * expected[name]) > slack[name]:
            return name
        if _has_new_nan(actual[name], expected[name]):
            return name
    return next((name for name in actual if name not in expected), None)


def _has_new_nan(actual: NDArray[Any], expected: NDArray[Any]) -> bool:
    return bool(np.isnan(actual).any() and np.isfinite(expected).all())


def _norm(array: NDArray[Any]) -> float:
    return math.sqrt(np.square(array, dtype=np.float64).sum())


def _to_arrays(values: Mapping[str, Any]) -> Arrays:
    return {name: np.asarray(value) for name, value in values.items()}
