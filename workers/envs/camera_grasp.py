"""A small task that needs both a camera and a sensor."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

ENV_ID = "triga/CameraGrasp-v0"
EPISODE_STEPS = 10
_SIDE, _ROD_LENGTH, _ROD_WIDTH = 36, 11, 3  # in pixels
_RENDER_SCALE = 8


class CameraGrasp(gymnasium.Env[dict[str, Any], Any]):
    """At each step a rod lies somewhere under a camera, across or upright, and a scale shows if it is light or heavy.

    The action is the gripper's angle and its force, from -1 to 1. The right angle is 1 for an upright rod and -1 for
    the other, and the right force is 1 for a heavy rod and -1 for a light one. Each earns up to 0.5. With `discrete`,
    the action is one of the four pairs of extremes.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 2}

    def __init__(self, discrete: bool = False, render_mode: str | None = None) -> None:
        self.observation_space = spaces.Dict(
            camera=spaces.Box(0, 255, (_SIDE, _SIDE, 1), np.uint8), weight=spaces.Box(-1, 1, (1,))
        )
        self.action_space = spaces.Discrete(4) if discrete else spaces.Box(-1, 1, (2,))
        self.render_mode = render_mode
        self._is_discrete = discrete

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[dict[str, Any], dict[str, Any]]:
        super().reset(seed=seed)
        return self._place_rod(), {}

    def step(self, action: Any) -> tuple[dict[str, Any], float, bool, bool, dict[str, Any]]:
        grasp = 2 * np.array(divmod(int(action), 2)) - 1 if self._is_discrete else np.clip(action, -1, 1)
        reward = float(grasp @ self._right_grasp / 2)
        return self._place_rod(), reward, False, False, {}

    def render(self) -> Any:
        return self._image.repeat(_RENDER_SCALE, 0).repeat(_RENDER_SCALE, 1).repeat(3, 2)

    def _place_rod(self) -> dict[str, Any]:
        is_upright, is_heavy = self.np_random.integers(2, size=2)
        self._right_grasp = 2.0 * np.array([is_upright, is_heavy]) - 1
        height, width = (_ROD_LENGTH, _ROD_WIDTH) if is_upright else (_ROD_WIDTH, _ROD_LENGTH)
        row, column = self.np_random.integers(_ROD_LENGTH // 2, _SIDE - _ROD_LENGTH // 2, size=2)
        self._image = np.zeros((_SIDE, _SIDE, 1), np.uint8)
        self._image[row - height // 2 :, column - width // 2 :][:height, :width] = 255
        return {"camera": self._image.copy(), "weight": self._right_grasp[1:].astype(np.float32)}
