"""Finds the goals among an observation's features, and turns those features back into the environment's values."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from triga.core.errors import BadInput
from triga.kernels.interfaces import Floats
from triga.workers.envs.adapter import EnvAdapter
from triga.workers.envs.encoding import observations

FIELD = "hyperparameters.replay_buffer_class"  # A refusal names this setting, unless another is the cause.
GOAL_KEYS = ("achieved_goal", "desired_goal")
_GOAL_SPACES = (spaces.Box, spaces.MultiBinary, spaces.Discrete, spaces.MultiDiscrete)

GoalDecoder = Callable[[Floats], NDArray[Any]]  # It takes a goal's features in each row, and returns a new array.


class GoalLayout:
    def __init__(self, env: EnvAdapter) -> None:
        """Raises BadInput unless the observations have an achieved and a desired goal of one form."""
        space = _require_goal_spaces(env)
        sizes = (spaces.flatdim(part) for _, part in observations.subspaces(env.vector_space))
        bounds = itertools.pairwise(itertools.accumulate(sizes, initial=0))
        columns = {key: range(*span) for key, span in zip(space.keys(), bounds, strict=True)}
        if not all(columns[key] for key in GOAL_KEYS):
            message = "HER cannot replace a goal that is an image with a convolutional network. Give cnn: none."
            raise BadInput.at("hyperparameters.cnn", message)
        offsets = [np.array([env.spaces.offsets.get(column, 0.0) for column in columns[key]]) for key in GOAL_KEYS]
        self.achieved_columns, self.desired_columns = (
            slice(columns[key].start, columns[key].stop) for key in GOAL_KEYS
        )
        self.decode_achieved, self.decode_desired = map(_make_decoder, (space[key] for key in GOAL_KEYS), offsets)
        self.shape = space[GOAL_KEYS[0]].shape or ()  # of one goal
        self._shift = offsets[0] - offsets[1] if (offsets[0] != offsets[1]).any() else None

    def as_desired(self, achieved: Floats) -> Floats:
        """Large features are stored less an offset, and the two goals have their own offsets."""
        return achieved if self._shift is None else (achieved + self._shift).astype(np.float32)


def _require_goal_spaces(env: EnvAdapter) -> spaces.Dict:
    space = env.gym_env.observation_space
    if not (isinstance(space, spaces.Dict) and set(GOAL_KEYS) <= set(space.keys())):
        beneath = env.gym_env.unwrapped.observation_space
        is_hidden = isinstance(beneath, spaces.Dict) and set(GOAL_KEYS) <= set(beneath.keys())
        advice = "A wrapper hides them: leave that out." if is_hidden else "Without goals, leave this out."
        raise BadInput.at(
            FIELD,
            f"HER needs observations that are a Dict with achieved_goal and desired_goal, and those of {env.id} are "
            f"{env.spaces.observations}. {advice}",
        )
    achieved, desired = (space[key] for key in GOAL_KEYS)
    if not (isinstance(achieved, _GOAL_SPACES) and isinstance(desired, _GOAL_SPACES)):
        message = "HER needs each goal to be one Box, MultiBinary, Discrete or MultiDiscrete"
        raise BadInput.at(FIELD, f"{message}, and the observations are {env.spaces.observations}.")
    is_one_hot = any(isinstance(goal, spaces.Discrete | spaces.MultiDiscrete) for goal in (achieved, desired))
    forms = {(goal.shape, observations.is_image(goal)) for goal in (achieved, desired)}
    if len(forms) > 1 or (is_one_hot and achieved != desired):
        message = "HER puts an achieved_goal in the place of a desired_goal, so their spaces must have one form"
        raise BadInput.at(FIELD, f"{message}. The observations are {env.spaces.observations}.")
    return space


def _make_decoder(space: Any, offsets: NDArray[np.float64]) -> GoalDecoder:
    """The decoder undoes `precision.make_encoder`."""
    shape, dtype = (-1, *space.shape), space.dtype
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        counts = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).astype(np.int64)
        values = np.concatenate(
            [start + np.arange(count) for start, count in zip(np.ravel(space.start), counts, strict=True)]
        )
        return lambda features: values[features.nonzero()[1]].astype(dtype).reshape(shape)
    if observations.is_image(space):
        return lambda features: np.rint(features * 255).astype(dtype).reshape(shape)
    if offsets.any():  # Only a value that is wider than float32 has one, whatever its space declares.
        wide_dtype = np.float64 if dtype.kind == "f" else dtype
        return lambda features: (features + offsets).astype(wide_dtype).reshape(shape)
    return lambda features: features.astype(dtype).reshape(shape)
