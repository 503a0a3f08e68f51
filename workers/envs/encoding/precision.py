"""Handles observations, such as a clock's, that have more digits than the float32 in which agents take them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from triga.core.errors import shorten
from triga.kernels.interfaces import Floats
from triga.workers.envs.encoding import observations
from triga.workers.envs.encoding.observations import Encoder, subspaces
from triga.workers.envs.errors import InvalidEnvValue

_LARGE = 2**12  # From here on, a value's integer part takes half of float32's 24 bits.
_ROUNDING_ERROR = 1e-12  # A smaller relative difference is taken for float64's own noise.
_MIN_LEVELS = 16  # float32 must tell this many values apart within a feature's range.
_MAX_SAMPLES, _MAX_SAMPLED_VALUES = 512, 2**18
_MAX_FEATURES_NAMED = 3


def is_wider_than_float32(dtype: Any) -> bool:
    return not np.can_cast(dtype, np.float32)


def find_offsets(space: spaces.Space[Any], observation: Any) -> dict[int, float]:
    """The offset of each large feature is its value in this observation. Subtracting it keeps the feature's digits."""
    values = observations.make_encoder(space, dtype=np.float64)(observation)
    is_large = _wide_features(space, observation) & (np.abs(values) >= _LARGE)
    return {int(index): float(values[index]) for index in np.flatnonzero(is_large)}


def make_encoder(space: spaces.Space[Any], offsets: Mapping[int, float]) -> Encoder:
    """This is observations.make_encoder, except that the offsets are subtracted before rounding to float32."""
    if not offsets:
        return observations.make_encoder(space)
    encode_exactly = observations.make_encoder(space, dtype=np.float64)
    shift = _offset_vector(space, offsets)

    def encode(value: Any) -> Floats:
        with np.errstate(over="ignore"):
            vector = (encode_exactly(value) - shift).astype(np.float32)
        if not np.isfinite(vector).all():
            raise InvalidEnvValue(f"returned an observation that is not finite in float32: {shorten(value)}.")
        return vector

    return encode


class PrecisionMonitor:
    """Samples an instance's first observations, and names the features whose values float32 cannot tell apart."""

    def __init__(self, space: spaces.Space[Any], offsets: Mapping[int, float]) -> None:
        self._space = space
        self._shift = _offset_vector(space, offsets)
        self._encode = observations.make_encoder(space, dtype=np.float64)
        self._samples: list[Any] = []
        self._max_samples = max(2, min(_MAX_SAMPLES, _MAX_SAMPLED_VALUES // len(self._shift)))
        self._seen = self._examined = 0
        self._warning: str | None = None

    def add(self, observation: Any) -> bool:
        """Returns whether more are wanted. Two are enough if both reset and step give nothing wider than float32."""
        self._seen += 1
        if self._samples or _wide_features(self._space, observation).any():
            self._samples.append(self._encode(observation))
        return self._seen < (self._max_samples if self._samples else 2)

    def warning(self) -> str | None:
        if self._warning is None and len(self._samples) > self._examined:
            self._examined = len(self._samples)
            self._warning = self._examine(np.array(self._samples))
        return self._warning

    def _examine(self, samples: NDArray[np.float64]) -> str | None:
        exact = np.sort(samples, axis=0)
        gaps = np.diff(exact, axis=0)
        is_merged = np.diff((exact - self._shift).astype(np.float32), axis=0) == 0
        is_merged &= gaps > _ROUNDING_ERROR * np.abs(exact[1:])
        # Neighbouring samples of any feature may merge. It matters where that blurs whole units or much of its range.
        resolution = np.spacing(np.abs(exact[1:] - self._shift).astype(np.float32))
        is_coarse = (resolution >= 1) | (resolution * _MIN_LEVELS > exact[-1] - exact[0])
        lost = np.flatnonzero((is_merged & is_coarse).any(axis=0)).tolist()
        if not lost:
            return None
        names = ", ".join(_feature_name(self._space, index) for index in lost[:_MAX_FEATURES_NAMED])
        if len(lost) > _MAX_FEATURES_NAMED:
            names += f" and {len(lost) - _MAX_FEATURES_NAMED:,} more"
        remedy = "Subtract a typical value in the environment"
        if np.abs(samples[0, lost]).min() >= _LARGE and not self._shift.any():
            remedy += ", or start a run with hyperparameters: {normalize: true}, which does so"
        return (
            f"Digits are lost from {names}: values that differ near {np.median(samples[:, lost[0]]):.2g} are equal "
            f"in float32, so the agent cannot tell them apart. {remedy}."
        )


def _offset_vector(space: spaces.Space[Any], offsets: Mapping[int, float]) -> NDArray[np.float64]:
    return np.array([offsets.get(index, 0.0) for index in range(spaces.flatdim(space))])


def _wide_features(space: spaces.Space[Any], value: Any) -> NDArray[np.bool_]:
    """Which features are wider than float32. The value decides, as many spaces say float32 for float64 values."""
    if parts := subspaces(space):
        return np.concatenate([_wide_features(part, value[key]) for key, part in parts])
    is_wide = isinstance(space, spaces.Box) and is_wider_than_float32(np.asarray(value).dtype)
    return np.full(spaces.flatdim(space), is_wide)


def _feature_name(space: spaces.Space[Any], index: int, name: str = "observation") -> str:
    for key, part in subspaces(space):
        if index < spaces.flatdim(part):
            return _feature_name(part, index, f"{name}[{key!r}]")
        index -= spaces.flatdim(part)
    if not space.shape:
        return name
    return f"{name}[{', '.join(str(position) for position in np.unravel_index(index, space.shape))}]"
