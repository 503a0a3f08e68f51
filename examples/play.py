"""Play CartPole with a trained policy, in a script of your own: python examples/play.py policy.safetensors"""

import sys

import gymnasium

import triga

policy = triga.load(sys.argv[1])
env = gymnasium.make("CartPole-v1")
observation, _ = env.reset(seed=0)
state = None  # A recurrent policy's memory is empty at the start of an episode. Any other policy's state stays None.
episode_return, ended = 0.0, False
while not ended:
    action, state = policy.predict(observation, state=state)
    observation, reward, terminated, truncated, _ = env.step(action)
    episode_return += reward
    ended = terminated or truncated
print(episode_return)
