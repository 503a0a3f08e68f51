"""Atari's standard preprocessing (Mnih et al., 2015), which drives the emulator directly."""

import math
from typing import Any

import cv2
import gymnasium
import numpy as np
from ale_py import Action
from gymnasium import spaces

from triga.workers.envs.loading import is_atari
from triga.workers.envs.wrapper_stack.inspection import Env
from triga.workers.envs.wrappers import StepResult, require_count

_FRAMES_PER_SECOND = 60


class _Downscaler:
    """Resizes screens by averaging over areas. It redoes only the bands of rows that changed since the last one."""

    def __init__(self, height: int, width: int, side: int) -> None:
        # Enlarging interpolates between rows, so then no band is independent of its neighbours.
        bands = math.gcd(height, side) if side <= min(height, width) else 1
        self._screen = np.zeros((bands, height // bands, width), np.uint8)
        self._frame = np.zeros((bands, side // bands, side), np.uint8)

    def downscale(self, screen: Any) -> Any:
        _, rows, side = self._frame.shape
        bands = screen.reshape(self._screen.shape)
        changed = np.flatnonzero((bands != self._screen).any((1, 2)))
        if len(changed):
            self._screen[changed] = new_bands = bands[changed]
            size = side, rows * len(changed)
            resized = cv2.resize(new_bands.reshape(-1, screen.shape[1]), size, interpolation=cv2.INTER_AREA)
            self._frame[changed] = resized.reshape(-1, rows, side)
        return self._frame.reshape(side, side)


class AtariWrapper(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Its rewards are raw and its episodes are whole games, so that curves show a game's score.

    Only the learner sees clipped rewards and a lost life as an end: vec_env.py reads `clip_reward` and `has_lost_life`.
    """

    def __init__(
        self,
        env: Env,
        noop_max: int = 30,
        frame_skip: int = 4,
        screen_size: int = 84,
        terminal_on_life_loss: bool = True,
        clip_reward: bool = True,
        frame_stack: int = 4,
    ) -> None:
        super().__init__(env)
        game: Any = env.unwrapped
        if not (is_atari(env) and isinstance(env.action_space, spaces.Discrete)):
            raise TypeError("it needs a game of ale-py with discrete actions")
        if env.spec and env.spec.additional_wrappers:
            raise TypeError("it drives the emulator itself, so it must be the first wrapper")
        if not (isinstance(terminal_on_life_loss, bool) and isinstance(clip_reward, bool)):
            raise ValueError("terminal_on_life_loss and clip_reward must be true or false")
        self.stack_size = require_count(frame_stack, "frame_stack")
        side = require_count(screen_size, "screen_size")
        self._frame_skip = require_count(frame_skip, "frame_skip")
        self._noop_max = require_count(noop_max, "noop_max", minimum=0)
        self._terminal_on_life_loss = terminal_on_life_loss
        self.clip_reward = clip_reward
        self.has_lost_life = False
        self.observation_space = spaces.Box(0, 255, (self.stack_size, side, side), np.uint8)
        self.metadata = {**env.metadata, "render_fps": _FRAMES_PER_SECOND / self._frame_skip}
        self._ale = game.ale
        self._actions = [getattr(Action, name) for name in game.get_action_meanings()]
        # Some games wait for FIRE before they start.
        self._fire_actions = self._actions[1:3] if self._actions[1:2] == [Action.FIRE] else []
        height, width = self._ale.getScreenDims()
        self._screens = np.zeros((2, height, width), np.uint8)
        self._downscaler = _Downscaler(height, width, side)
        self._stack = np.zeros(self.observation_space.shape, np.uint8)
        self._max_episode_steps = env.spec.max_episode_steps if env.spec else None
        emulator_limit = math.ceil(self._ale.getInt("max_num_frames_per_episode") / self._frame_skip)
        self.time_limit = self._max_episode_steps or emulator_limit or None
        self._steps = self._lives = 0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self.env.reset(seed=seed, options=options)
        noops = self.np_random.integers(1, self._noop_max + 1) if self._noop_max else 0
        for _ in range(noops):
            self._ale.act(Action.NOOP)
        self._ale.getScreenGrayscale(self._screens[0])
        self._screens[1] = self._screens[0]
        self._reward_from_reset = self._begin_life(self._fire_actions)
        self._steps = 0
        self.has_lost_life = False
        return self._observe(), {}

    def step(self, action: Any) -> StepResult:
        ale = self._ale
        reward = self._reward_from_reset + self._repeat(self._actions[action])
        self._reward_from_reset = 0
        self._steps += 1
        lives = ale.lives()
        self.has_lost_life = self._terminal_on_life_loss and 0 < lives < self._lives
        self._lives = lives
        if self.has_lost_life:
            reward += self._begin_life([Action.NOOP, *self._fire_actions])
        truncated = ale.game_truncated() or self._steps == self._max_episode_steps
        return self._observe(), float(reward), ale.game_over(with_truncation=False), truncated, {}

    def _begin_life(self, actions: list[Action]) -> int:
        """Take the opening actions and clear the stack of the last life's frames. Returns the actions' reward."""
        reward = sum(self._repeat(action) for action in actions)
        self._stack[:] = 0
        self._lives = self._ale.lives()
        return reward

    def _repeat(self, action: Action) -> int:
        ale, reward = self._ale, 0
        for frames_left in reversed(range(self._frame_skip)):
            reward += ale.act(action)  # This does nothing once the game is over.
            if frames_left < 2:
                ale.getScreenGrayscale(self._screens[frames_left])
        return reward

    def _observe(self) -> Any:
        """Sprites flicker, so each pixel is the maximum over the last two screens."""
        screen = np.maximum(*self._screens) if self._frame_skip > 1 else self._screens[0]
        self._stack = np.concatenate((self._stack[1:], self._downscaler.downscale(screen)[None]))
        return self._stack.copy()
