"""A Stable-Baselines3 script in which only PPO's import has changed. It needs Triga's extra `sb3`."""

import math

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import TimeLimit
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

from triga.sb3 import PPO  # instead of: from stable_baselines3 import PPO


class Corridor(gymnasium.Env):
    """Walk left or right to a goal. Each step costs 1, and the goal pays 10."""

    length = 8
    observation_space = spaces.Box(-1, 1, (1,), np.float32)  # the distance to the goal
    action_space = spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        super().reset(seed=seed)
        self.position, self.goal = self.np_random.choice(self.length, 2, replace=False)
        return self.observe(), {}

    def step(self, action: int) -> tuple:
        self.position = min(max(self.position + 2 * action - 1, 0), self.length - 1)
        has_arrived = bool(self.position == self.goal)
        return self.observe(), 10.0 if has_arrived else -1.0, has_arrived, False, {}

    def observe(self) -> np.ndarray:
        return np.array([(self.goal - self.position) / self.length], np.float32)


def make_env() -> gymnasium.Env:
    return TimeLimit(Corridor(), max_episode_steps=30)


def cosine_schedule(progress_remaining: float) -> float:
    return 1e-3 * (1 - math.cos(math.pi * progress_remaining)) / 2


eval_env = make_vec_env(make_env, seed=100)
model = PPO("MlpPolicy", make_vec_env(make_env, n_envs=4), learning_rate=cosine_schedule, n_steps=64, seed=0)
model.learn(8_000, callback=EvalCallback(eval_env, eval_freq=500, best_model_save_path="corridor"))
model.save("corridor/final_model")

loaded = PPO.load("corridor/final_model")
mean, deviation = evaluate_policy(loaded, eval_env, n_eval_episodes=50)
print(f"The loaded model's return is {mean:.1f} +/- {deviation:.1f}")
