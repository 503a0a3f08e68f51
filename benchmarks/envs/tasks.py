"""Registers the small tasks that Triga and its peers both train on.

A task that changes needs a new version in its id, since the peers' runs are cached by that id.
"""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

_IMAGE_SIZE = 36  # This is the smallest image that the Nature CNN takes.
_TARGET_SIZE = 8
_STEP_LENGTH = 0.25
_DIRECTIONS = np.array([[0, 0], [1, 0], [-1, 0], [0, 1], [0, -1]])


class CameraReachEnv(gymnasium.Env[dict[str, Any], Any]):
    """A point must move to a target. Only the camera shows the target, and only the sensor gives the point.

    The reward is how much closer a step brings the point, in step lengths. Every episode starts four step lengths
    from its target, so the best return is 4, and five episodes are enough to tell policies apart.
    """

    def __init__(self, continuous: bool = False) -> None:
        camera = spaces.Box(0, 255, (_IMAGE_SIZE, _IMAGE_SIZE, 1), np.uint8)
        self.observation_space = spaces.Dict({"camera": camera, "position": spaces.Box(-1, 1, (2,))})
        self.action_space = spaces.Box(-1, 1, (2,)) if continuous else spaces.Discrete(len(_DIRECTIONS))
        self._continuous = continuous

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        last = _IMAGE_SIZE - _TARGET_SIZE
        row, column = corner = self.np_random.integers(last + 1, size=2)
        self._image = np.zeros((_IMAGE_SIZE, _IMAGE_SIZE, 1), np.uint8)
        self._image[row : row + _TARGET_SIZE, column : column + _TARGET_SIZE] = 255
        self._target = 2 * corner / last - 1
        self._position = self._draw_start()
        return self._observe(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        direction = action if self._continuous else _DIRECTIONS[action]
        distance_before = np.linalg.norm(self._position - self._target)
        self._position = np.clip(self._position + _STEP_LENGTH * direction, -1, 1)
        progress = distance_before - np.linalg.norm(self._position - self._target)
        return self._observe(), float(progress / _STEP_LENGTH), False, False, {}

    def _draw_start(self) -> Any:
        while True:
            angle = self.np_random.uniform(0, 2 * np.pi)
            start = self._target + np.array([np.cos(angle), np.sin(angle)])
            if np.abs(start).max() <= 1:
                return start

    def _observe(self) -> dict[str, Any]:
        return {"camera": self._image.copy(), "position": self._position.astype(np.float32)}


gymnasium.register("CameraReach-v0", CameraReachEnv, max_episode_steps=20)
gymnasium.register("CameraReachContinuous-v0", CameraReachEnv, max_episode_steps=20, kwargs={"continuous": True})
gymnasium.register("BitFlipping-v0", "stable_baselines3.common.envs:BitFlippingEnv")
