"""Registers Slowed-v0, whose speed is set by the worker's STEP_SECONDS, to make hosts of one machine differ."""

import os
import time

import gymnasium
from gymnasium.envs.classic_control import CartPoleEnv


class HostSpeedCartPole(CartPoleEnv):
    def step(self, action: int) -> tuple:
        time.sleep(float(os.environ["STEP_SECONDS"]))
        return super().step(action)


gymnasium.register("Slowed-v0", HostSpeedCartPole, max_episode_steps=20)
