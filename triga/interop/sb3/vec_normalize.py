"""Converts between the file of Stable-Baselines3's VecNormalize and Triga's normaliser."""

from typing import Any, NamedTuple

import numpy as np

from triga.core.errors import BadInput, shorten
from triga.interop.sb3 import batch_renorm, inputs, spaces
from triga.interop.sb3.inputs import EPSILON, OBSERVATION_MOMENTS, RETURN_MOMENTS
from triga.interop.sb3.pickle_writer import write_pickle
from triga.interop.sb3.pickles import read_pickle
from triga.interop.sb3.records import Name, Record
from triga.interop.sb3.spaces import Leaf, SpaceDocument
from triga.kernels.config import AgentConfig
from triga.kernels.interfaces import StateDict

FIELD = "vec_normalize"
_CLASS = Name("stable_baselines3.common.vec_env.vec_normalize", "VecNormalize")
_STATISTICS = Name("stable_baselines3.common.running_mean_std", "RunningMeanStd")
_NO_CLIP = 1e30
_FROZEN_COUNT = 1e18  # Training cannot move the statistics of so many samples.
_LARGEST_UNSCALED = 2.0**20  # A feature that is neither normalised nor bounded is clipped only beyond this.
_MAX_MEAN_IN_DEVIATIONS = 50  # Beyond this, rounding the mean to float32 would show in the actions.


class Statistics(NamedTuple):
    """The contents of a VecNormalize file. Moments are rows of count, mean and variance, for Triga's epsilon."""

    settings: dict[str, Any]  # the hyperparameter `normalize`
    observations: dict[str | None, Any]  # the moments of each part that is normalised
    returns: Any  # None unless rewards are normalised


def read(content: bytes, space: SpaceDocument) -> Statistics:
    """Raises BadInput unless the file is a VecNormalize of the model's observation space."""
    try:
        record = read_pickle(content)
    except BadInput as error:
        raise BadInput.at(FIELD, str(error)) from None
    if not (isinstance(record, Record) and record.type == _CLASS):
        found = str(record.type) if isinstance(record, Record) else type(record).__name__
        raise BadInput.at(FIELD, f"The file must be one that VecNormalize.save wrote. It holds a {found[:200]}.")
    try:
        return _read_state(record.state, space)
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError):
        raise BadInput.at(FIELD, "The file is not as VecNormalize.save writes one.") from None


def _read_state(state: dict[str, Any], space: SpaceDocument) -> Statistics:
    settings: dict[str, Any] = {}
    for switch, limit in (("norm_obs", "clip_obs"), ("norm_reward", "clip_reward")):
        settings[switch] = bool(state[switch])
        if state[switch]:
            settings[limit] = min(float(state[limit]), _NO_CLIP)
            if not settings[limit] > 0:
                raise BadInput.at(FIELD, f"{limit} must be above 0. It is {settings[limit]}.")
    epsilon, observations = float(state["epsilon"]), {}
    if state["norm_obs"]:
        parts, by_key = {leaf.key: leaf.space for leaf in spaces.leaves(space)}, state["obs_rms"]
        if not isinstance(by_key, dict):
            by_key = {None: by_key}
        for key, statistics in by_key.items():
            if key is None or key in (state.get("norm_obs_keys") or by_key):
                _require_fit(key, statistics.state["mean"].shape, parts.get(key), space)
                observations[key] = _read_moments(statistics, epsilon)
    returns = _read_moments(state["ret_rms"], epsilon).reshape(3, 1) if state["norm_reward"] else None
    return Statistics(settings, observations, returns)


def _require_fit(key: str | None, shape: tuple[int, ...], part: SpaceDocument | None, space: SpaceDocument) -> None:
    if not part or part["kind"] != "Box" or tuple(part["shape"]) != shape or spaces.is_image(part):
        subject = "observations" if key is None else f"the key {shorten(key)}"
        raise BadInput.at(
            FIELD,
            f"Its statistics are for {subject} of shape {shape}, and the model takes {spaces.text_of(space)}. "
            "It belongs to another model, or a wrapper such as VecFrameStack came after it, which Triga cannot repeat.",
        )


def _read_moments(statistics: Record, epsilon: float) -> Any:
    count, mean, variance = (np.ravel(statistics.state[name]).astype(np.float64) for name in ("count", "mean", "var"))
    moments = np.array(np.broadcast_arrays(count, mean, variance + (epsilon - EPSILON)))
    if not (np.isfinite(moments).all() and (count > 0).all() and (moments[2] + EPSILON > 0).all()):
        raise BadInput.at(FIELD, "Its statistics hold NaN, infinity, or a count or variance that is not positive.")
    return moments


def add_normaliser(
    arrays: StateDict, statistics: Statistics, space: SpaceDocument, config: AgentConfig
) -> dict[int, float]:
    """Adds the normaliser's arrays. Returns the offsets, which are subtracted before rounding to float32."""
    if statistics.returns is not None:
        arrays[RETURN_MOMENTS] = statistics.returns
    if not statistics.settings["norm_obs"]:
        return {}
    parts = []
    offsets: dict[int, float] = {}
    for leaf in spaces.leaves(space):
        moments = statistics.observations.get(leaf.key)
        if moments is None:
            moments = _pass_through(arrays, config, leaf, statistics.settings["clip_obs"])
        elif len(leaf.space["shape"]) != 3:  # An image's statistics may yet be scaled to the environment's bytes.
            is_large = np.abs(moments[1]) > _MAX_MEAN_IN_DEVIATIONS * np.sqrt(moments[2] + EPSILON)
            offsets |= {leaf.columns.start + int(index): float(moments[1, index]) for index in np.flatnonzero(is_large)}
            moments[1, is_large] = 0
        parts.append(moments)
    arrays[OBSERVATION_MOMENTS] = np.concatenate(parts, axis=1)
    return offsets


def _pass_through(arrays: StateDict, config: AgentConfig, leaf: Leaf, limit: float) -> Any:
    """Returns moments for a part that norm_obs_keys leaves out, since Triga's normaliser scales and clips every part.

    They divide it by a power of two, so that it is never clipped, and the first layers multiply by that again.
    """
    largest = np.ones(spaces.flat_size(leaf.space))
    if leaf.space["kind"] == "Box":
        largest = np.abs(spaces.bounds(leaf.space)).max(0).ravel().clip(1, _LARGEST_UNSCALED)
    divisor = 2 ** np.ceil(np.log2(np.maximum(1, largest / limit)))
    inputs.fold(arrays, batch_renorm.shape_in(config), leaf.columns, divisor)
    return np.array(np.broadcast_arrays(_FROZEN_COUNT, 0.0, divisor**2 - EPSILON))


def extract_statistics(
    arrays: StateDict, config: AgentConfig, space: SpaceDocument, offsets: dict[int, float]
) -> dict[str | None, Any]:
    """Takes the normaliser out of the arrays, and returns the moments of each Box in the environment's own units.

    VecNormalize takes no other space. Their features are 0 or 1, so the first layers can do their scaling and clipping.
    """
    limit = config.normalisation.observations
    if not limit:
        return {}
    moments, by_key = arrays.pop(OBSERVATION_MOMENTS).copy(), {}
    moments[1, list(offsets)] += list(offsets.values())
    for leaf in spaces.leaves(space):
        part = moments[:, leaf.columns]
        if leaf.space["kind"] == "Box":
            by_key[leaf.key] = inputs.scaled_moments(part, 255) if spaces.is_image(leaf.space) else part
        else:
            at_zero, at_one = ((np.array([[0], [1]]) - part[1]) / np.sqrt(part[2] + EPSILON)).clip(-limit, limit)
            inputs.fold(arrays, batch_renorm.shape_in(config), leaf.columns, at_one - at_zero, at_zero)
    return by_key


def write(
    observations: dict[str | None, Any], returns: Any, config: AgentConfig, model_spaces: dict[str, Any]
) -> bytes:
    """`model_spaces` has the documents of the model's `observation_space` and `action_space`."""
    space = model_spaces["observation_space"]
    shapes = {leaf.key: leaf.space["shape"] for leaf in spaces.leaves(space)}
    by_key = {key: _write_moments(moments, shapes[key]) for key, moments in observations.items()}
    state: dict[str, Any] = {name: spaces.write_space(document) for name, document in model_spaces.items()}
    state |= {
        "num_envs": config.envs,
        "reset_infos": [{} for _ in range(config.envs)],
        "_seeds": [None] * config.envs,
        "_options": [{} for _ in range(config.envs)],
        "render_mode": None,
        "metadata": {"render_modes": []},
        "norm_obs": bool(by_key),
        "norm_obs_keys": list(by_key) if by_key and space["kind"] == "Dict" else None,
        "norm_reward": returns is not None,
        "ret_rms": _write_moments(np.array([[1e-4], [0], [1]]) if returns is None else returns, []),
        "clip_obs": config.normalisation.observations or 10.0,
        "clip_reward": config.normalisation.rewards or 10.0,
        "gamma": config.gamma,
        "epsilon": EPSILON,
        "training": True,
        "old_reward": np.array([]),
    }
    if by_key:
        state["obs_rms"] = by_key.get(None, by_key)
    return write_pickle(Record(_CLASS, state=state, new=True))


def _write_moments(moments: Any, shape: list[int]) -> Record:
    count, mean, variance = moments
    state = {"mean": mean.reshape(shape).copy(), "var": variance.reshape(shape).copy(), "count": float(count.min())}
    return Record(_STATISTICS, state=state, new=True)
