"""The bit-flipping task of Andrychowicz et al. (2017), a small environment with goals."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

ENV_ID = "triga/BitFlipping-v0"
_MAX_BITS = 1024
_FRAME_WIDTH, _ROW_HEIGHT = 512, 48  # in pixels, unless there are more bits than that
_COLOURS = np.array([(40, 40, 40), (250, 190, 40)], np.uint8)  # of a 0 and a 1

Bits = NDArray[np.int8]


class BitFlipping(gymnasium.Env[Any, Any]):
    """Turn a random row of bits into another, one flip at a time. Each step that misses the goal has a reward of -1.

    An episode has at most `bits` steps. With `continuous`, an action has a number for each bit, and flips every bit
    whose number is above zero. A frame shows the goal above the present bits.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 2}

    def __init__(self, bits: int = 15, continuous: bool = False, render_mode: str | None = None) -> None:
        if type(bits) is not int or not 1 <= bits <= _MAX_BITS:
            raise ValueError(f"bits must be a whole number from 1 to {_MAX_BITS:,}. It is {bits!r}.")
        if type(continuous) is not bool:
            raise ValueError(f"continuous must be true or false. It is {continuous!r}.")
        keys = ("achieved_goal", "desired_goal", "observation")
        self.observation_space = spaces.Dict({key: spaces.MultiBinary(bits) for key in keys})
        self.action_space = spaces.Box(-1, 1, (bits,), np.float32) if continuous else spaces.Discrete(bits)
        self.render_mode = render_mode
        self._continuous = continuous
        self._state = np.zeros(bits, np.int8)
        self._goal = np.ones(bits, np.int8)
        self._steps = 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, Bits], dict[str, Any]]:
        super().reset(seed=seed)
        self._steps = 0
        while True:
            self._state, self._goal = (self.np_random.random((2, len(self._state))) < 0.5).astype(np.int8)
            if not self._is_at_goal():
                return self._observe(), {}

    def step(self, action: Any) -> tuple[dict[str, Bits], float, bool, bool, dict[str, Any]]:
        if self._continuous:
            self._state ^= np.asarray(action) > 0
        else:
            self._state[action] ^= 1
        self._steps += 1
        is_at_goal = self._is_at_goal()
        is_out_of_time = self._steps >= len(self._state)
        info = {"is_success": is_at_goal} if is_at_goal or is_out_of_time else {}
        return self._observe(), 0.0 if is_at_goal else -1.0, is_at_goal, is_out_of_time, info

    def render(self) -> Any:
        rows = _COLOURS[np.stack((self._goal, self._state))]
        return rows.repeat(_ROW_HEIGHT, 0).repeat(max(1, _FRAME_WIDTH // len(self._state)), 1)

    def compute_reward(self, achieved_goal: Bits, desired_goal: Bits, info: Any) -> NDArray[np.float32]:
        """It takes one pair of goals, or a batch of pairs."""
        return self.compute_terminated(achieved_goal, desired_goal, info).astype(np.float32) - 1

    def compute_terminated(self, achieved_goal: Bits, desired_goal: Bits, info: Any) -> NDArray[np.bool_]:
        return np.asarray((achieved_goal == desired_goal).all(-1))

    def _is_at_goal(self) -> bool:
        return self._state.tobytes() == self._goal.tobytes()

    def _observe(self) -> dict[str, Bits]:
        state = self._state
        return {"achieved_goal": state.copy(), "desired_goal": self._goal.copy(), "observation": state.copy()}
