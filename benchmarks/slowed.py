"""An environment whose speed depends on the worker, for a pool of unlike hosts on one machine."""

import os
import time

import gymnasium
from gymnasium.envs.classic_control import CartPoleEnv


class Slowed(CartPoleEnv):
    def step(self, action: int) -> tuple:
        time.sleep(float(os.environ["STEP_SECONDS"]))
        return super().step(action)


gymnasium.register("Slowed-v0", Slowed, max_episode_steps=20)
