"""Calls an environment's compute_reward and compute_terminated for a batch of goals, and checks what they return."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from triga.core.error_text import describe_exception
from triga.core.errors import shorten
from triga.kernels.interfaces import Floats
from triga.kernels.replay.hindsight import GoalOutcomes
from triga.workers.envs.adapter import EnvAdapter
from triga.workers.envs.current_call import tracked
from triga.workers.envs.errors import EnvError, InvalidEnvValue
from triga.workers.envs.goals.infos import read_infos
from triga.workers.envs.goals.layout import GoalLayout


class GoalBatch(NamedTuple):
    """The arguments of a goal function, in the environment's own values."""

    achieved: NDArray[Any]
    desired: NDArray[Any]
    infos: Sequence[Any]

    def copy(self) -> "GoalBatch":
        """A goal function may write into its arguments."""
        return GoalBatch(self.achieved.copy(), self.desired.copy(), self.infos)


class GoalFunction:
    """A method such as `compute_reward(achieved_goal, desired_goal, info)`, which may or may not be vectorised."""

    def __init__(self, env: EnvAdapter, name: str, trial: GoalBatch) -> None:
        """Tries the method on `trial` in both ways. Raises EnvError if neither works."""
        self._env_id = env.id
        self._name = name
        self._method: Callable[[Any, Any, Any], Any] = env.gym_env.get_wrapper_attr(name)
        self.is_vectorised = False
        in_one_call = None
        with contextlib.suppress(Exception):
            in_one_call = self._call_once(trial.copy())
        try:
            self.trial_results = self(trial.copy())
        except EnvError:
            if in_one_call is None:
                raise
            self.is_vectorised, self.trial_results = True, in_one_call
        else:  # A method for single goals may accept a batch too, and give wrong results for it.
            self.is_vectorised = in_one_call is not None and are_close(in_one_call, self.trial_results)

    def __call__(self, batch: GoalBatch) -> NDArray[Any]:
        try:
            if self.is_vectorised:
                return self._call_once(batch)
            results = list(map(self._method, *batch))
            return _as_numbers(results, len(results))
        except InvalidEnvValue as error:
            raise EnvError(f"{self._name} of the environment {self._env_id} {error}", at_startup=False) from None
        except MemoryError:
            raise
        except (Exception, SystemExit) as error:
            message = f"{self._name} of the environment {self._env_id} raised {describe_exception(error)}"
            raise EnvError(message, at_startup=False) from error

    def _call_once(self, batch: GoalBatch) -> NDArray[Any]:
        achieved, desired, infos = batch
        if achieved.ndim == 1:  # Stable-Baselines3 passes Discrete goals as a column.
            achieved, desired = achieved[:, None], desired[:, None]
        return _as_numbers(self._method(achieved, desired, infos), len(infos))


class EnvGoals:
    """The Goals of a HindsightReplay."""

    def __init__(self, layout: GoalLayout, reward: GoalFunction, terminated: GoalFunction | None) -> None:
        self.achieved_columns, self.desired_columns = layout.achieved_columns, layout.desired_columns
        self.reward_function, self.terminated_function = reward, terminated
        self._layout = layout

    def as_desired(self, achieved: Floats) -> Floats:
        return self._layout.as_desired(achieved)

    def outcomes(self, achieved: Floats, desired: Floats, infos: Floats | None) -> GoalOutcomes:
        batch = decode_batch(self._layout, achieved, desired, infos)
        terminated = self.compute_terminated(batch.copy()) if self.terminated_function else None
        return GoalOutcomes(self.compute_reward(batch), terminated)

    def terminations(self, achieved: Floats, desired: Floats, infos: Floats | None) -> NDArray[np.bool_]:
        return self.compute_terminated(decode_batch(self._layout, achieved, desired, infos))

    @tracked
    def compute_reward(self, batch: GoalBatch) -> Floats:
        return self.reward_function(batch).astype(np.float32, copy=False)

    @tracked
    def compute_terminated(self, batch: GoalBatch) -> NDArray[np.bool_]:
        assert self.terminated_function
        return self.terminated_function(batch).astype(bool, copy=False)


def decode_batch(layout: GoalLayout, achieved: Floats, desired: Floats, infos: Floats | None) -> GoalBatch:
    """As in Stable-Baselines3, stored infos are an array of dicts, and otherwise they are a list of empty dicts."""
    dicts: Any = [{} for _ in range(len(achieved))] if infos is None else np.array(read_infos(infos), object)
    return GoalBatch(layout.decode_achieved(achieved), layout.decode_desired(desired), dicts)


def are_close(first: Any, second: Any) -> bool:
    """Whether two arrays of one size agree about as closely as float32 allows."""
    first, second = np.ravel(first).astype(float), np.ravel(second).astype(float)
    return bool(first.shape == second.shape and np.allclose(first, second, rtol=1e-4, atol=1e-6))


def _as_numbers(result: Any, count: int) -> NDArray[Any]:
    try:
        numbers = np.asarray(result)
    except ValueError:
        numbers = np.array(None)
    kind = numbers.dtype.kind
    if numbers.size != count or kind not in "biuf":
        raise InvalidEnvValue(f"must return one number for each goal. For {count:,} it returned {shorten(result)}.")
    if kind == "f" and not np.isfinite(numbers).all():
        raise InvalidEnvValue(f"returned a value that is not finite: {numbers[~np.isfinite(numbers)][0]}.")
    return numbers.ravel()
