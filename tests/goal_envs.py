"""Goal environments with the habits that users' own have."""

import itertools

import gymnasium
import numpy as np
from gymnasium import spaces

_numbers = itertools.count()


def register(make):
    name = f"Goals{next(_numbers)}-v0"
    gymnasium.register(name, make)
    return name


class Line(gymnasium.Env):
    """Steps left or right on a line, for five steps. Its compute_reward takes one goal or a batch."""

    origin = 0.0
    goal_space = spaces.Box(-np.inf, np.inf, (2,), np.float64)

    def __init__(self):
        parts = {"achieved_goal": self.goal_space, "desired_goal": self.goal_space, "action": spaces.Discrete(2)}
        self.observation_space = spaces.Dict(parts)
        self.action_space = spaces.Discrete(2)

    def as_goal(self, position):
        return np.array([self.origin + position, 1.0])

    def observe(self, action):
        return {"achieved_goal": self.as_goal(self.position), "desired_goal": self.as_goal(self.goal), "action": action}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.steps, self.goal = 0, 0, int(self.np_random.choice([-2, 2]))
        return self.observe(0), {}

    def step(self, action):
        self.position += 2 * int(action) - 1
        self.steps += 1
        observation, info = self.observe(int(action)), {"cost": np.float32(action), "name": "line"}
        reward = self.reward(observation["achieved_goal"], observation["desired_goal"], info)
        return observation, reward, False, self.steps == 5, info

    def reward(self, achieved, desired, info):
        return -float(np.any(achieved != desired))

    def compute_reward(self, achieved, desired, info):
        return -1.0 * (achieved != desired).any(-1)


class OneGoalAtATime(Line):
    def compute_reward(self, achieved, desired, info):
        return self.reward(achieved, desired, info)


class Costly(OneGoalAtATime):
    def reward(self, achieved, desired, info):
        return super().reward(achieved, desired, info) - 10 * info["cost"]


class Camera(Line):
    """Its image, which comes between its goals, shows its position."""

    def __init__(self):
        super().__init__()
        parts = dict(self.observation_space.spaces, camera=spaces.Box(0, 255, (36, 36, 1), np.uint8))
        self.observation_space = spaces.Dict(parts)

    def observe(self, action):
        return super().observe(action) | {"camera": np.full((36, 36, 1), 100 + self.position, np.uint8)}


gymnasium.register("Costly-v0", Costly)  # A subprocess finds it by importing this module.
