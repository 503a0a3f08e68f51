"""Holds the template of an --env-module, whose episodes return ten times the reward that is filled in."""

REWARD_MODULE = """
import gymnasium
import numpy as np

REWARD = {reward}


class Reward(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 1, (2,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self):
        self.state = np.zeros(2, np.float32)
        # on making

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return self.state, dict()

    def step(self, action):
        self.state = self.np_random.random(2, np.float32)
        return self.state, REWARD, False, False, dict()


gymnasium.register("Reward-v0", Reward, max_episode_steps=10)
"""
