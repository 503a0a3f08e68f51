"""A metric's points as a NumPy array, and the names of the metrics that hold a run's return."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

TRAINING_RETURN, EVALUATION_RETURN = "rollout/ep_rew_mean", "eval/mean_reward"
POINT_DTYPE = np.dtype([("step", "<i8"), ("updates", "<i8"), ("milliseconds", "<i8"), ("value", "<f8")])
PointArray = NDArray[np.void]  # of POINT_DTYPE
Float64Array = NDArray[np.float64]


def json_number(value: float) -> float | str:
    """JSON has no NaN or infinity. These strings are read back by Python's float and JavaScript's Number."""
    if math.isfinite(value):
        return value
    if math.isnan(value):
        return "NaN"
    return "Infinity" if value > 0 else "-Infinity"


def points_to_json(points: PointArray) -> dict[str, list[Any]]:
    return {
        "steps": points["step"].tolist(),
        "values": [json_number(value) for value in points["value"].tolist()],
        "updates": points["updates"].tolist(),
        "times": (points["milliseconds"] / 1000).tolist(),
    }
