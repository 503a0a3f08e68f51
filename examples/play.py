"""Play CartPole with a trained policy, in a script of your own: python examples/play.py policy.safetensors"""

import sys

import gymnasium

import triga

policy = triga.load(sys.argv[1])
env = gymnasium.make("CartPole-v1")
observation, _ = env.reset(seed=0)
episode_return, ended = 0.0, False
while not ended:
    observation, reward, terminated, truncated, _ = env.step(policy.predict(observation))
    episode_return += reward
    ended = terminated or truncated
print(episode_return)
