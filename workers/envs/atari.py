"""Atari's standard preprocessing (Mnih et al., 2015), straight on the emulator."""

import math
from typing import Any

import cv2
import gymnasium
import numpy as np
from ale_py import Action
from gymnasium import spaces

from triga.workers.envs.loading import is_atari
from triga.workers.envs.wrappers import Env, Step, require_count

_FRAMES_A_SECOND = 60


class _Downscaler:
    """Averages over areas. A band of rows shrinks without its neighbours, so only those that changed are done again."""

    def __init__(self, height: int, width: int, side: int) -> None:
        bands = math.gcd(height, side) if side <= min(height, width) else 1  # enlarging interpolates between rows
        self._screen = np.zeros((bands, height // bands, width), np.uint8)
        self._frame = np.zeros((bands, side // bands, side), np.uint8)

    def downscale(self, screen: Any) -> Any:
        bands, (_, rows, side) = screen.reshape(self._screen.shape), self._frame.shape
        if len(changed := np.flatnonzero((bands != self._screen).any((1, 2)))):
            self._screen[changed] = fresh = bands[changed]
            size = side, rows * len(changed)
            shrunk = cv2.resize(fresh.reshape(-1, screen.shape[1]), size, interpolation=cv2.INTER_AREA)
            self._frame[changed] = shrunk.reshape(-1, rows, side)
        return self._frame.reshape(side, side)


class AtariWrapper(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Its rewards are raw and its episodes are whole games, so that curves show a game's score.

    The learner alone sees clipped rewards and a lost life as an end: vector.py reads `clip_reward` and `has_lost_life`.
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
        if {type(terminal_on_life_loss), type(clip_reward)} != {bool}:
            raise ValueError("terminal_on_life_loss and clip_reward must be true or false")
        self.stack_size, side = require_count(frame_stack, "frame_stack"), require_count(screen_size, "screen_size")
        self.clip_reward, self.has_lost_life = clip_reward, False
        self.observation_space = spaces.Box(0, 255, (self.stack_size, side, side), np.uint8)
        self._skip, self._noops = require_count(frame_skip, "frame_skip"), require_count(noop_max, "noop_max", least=0)
        self.metadata = {**env.metadata, "render_fps": _FRAMES_A_SECOND / self._skip}
        self._ale, self._ends_with_life = game.ale, terminal_on_life_loss
        self._actions = [getattr(Action, name) for name in game.get_action_meanings()]
        self._opening = self._actions[1:3] if self._actions[1:2] == [Action.FIRE] else []  # some games wait for it
        height, width = self._ale.getScreenDims()
        self._screens = np.zeros((2, height, width), np.uint8)
        self._shrinker = _Downscaler(height, width, side)
        self._stack = np.zeros(self.observation_space.shape, np.uint8)
        self._most_steps = env.spec and env.spec.max_episode_steps
        self.time_limit = self._most_steps or -(-self._ale.getInt("max_num_frames_per_episode") // self._skip) or None
        self._steps = self._lives = 0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self.env.reset(seed=seed, options=options)
        for _ in range(self.np_random.integers(1, self._noops + 1) if self._noops else 0):
            self._ale.act(Action.NOOP)
        self._ale.getScreenGrayscale(self._screens[0])
        self._screens[1] = self._screens[0]
        self._unpaid = self._begin_life(self._opening)
        self._steps, self.has_lost_life = 0, False
        return self._observe(), {}

    def step(self, action: Any) -> Step:
        ale, reward = self._ale, self._unpaid + self._repeat(self._actions[action])
        self._unpaid, lives = 0, ale.lives()
        self._steps += 1
        self.has_lost_life = self._ends_with_life and 0 < lives < self._lives
        self._lives = lives
        if self.has_lost_life:
            reward += self._begin_life([Action.NOOP, *self._opening])
        truncated = ale.game_truncated() or self._steps == self._most_steps
        return self._observe(), float(reward), ale.game_over(with_truncation=False), truncated, {}

    def _begin_life(self, actions: list[Action]) -> int:
        """No frame of the last life stays in the stack. Returns what the opening moves scored."""
        reward = sum(map(self._repeat, actions))
        self._stack[:], self._lives = 0, self._ale.lives()
        return reward

    def _repeat(self, action: Action) -> int:
        ale, reward = self._ale, 0
        for left in reversed(range(self._skip)):
            reward += ale.act(action)  # once a game is over, this does nothing
            if left < 2:
                ale.getScreenGrayscale(self._screens[left])
        return reward

    def _observe(self) -> Any:
        """Sprites flicker, so a pixel is the brighter of the last two screens'."""
        screen = np.maximum(*self._screens) if self._skip > 1 else self._screens[0]
        self._stack = np.concatenate((self._stack[1:], self._shrinker.downscale(screen)[None]))
        return self._stack.copy()
