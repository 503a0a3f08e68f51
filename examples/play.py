"""Play a downloaded policy with NumPy alone: python examples/play.py policy.safetensors"""

import json
import sys

import gymnasium
import numpy as np
from safetensors import safe_open

with safe_open(sys.argv[1], framework="numpy") as file:
    facts = json.loads(file.metadata()["triga"])
    layers = [(file.get_tensor(f"{i}.weight"), file.get_tensor(f"{i}.bias")) for i in range(len(facts["widths"]) - 1)]
activation = {"relu": lambda x: np.maximum(x, 0), "tanh": np.tanh}[facts["activation"]]

env = gymnasium.make(facts["env"], **facts["spec"]["env_kwargs"])
observation, _ = env.reset(seed=0)
total, ended = 0.0, False
while not ended:
    x = gymnasium.spaces.flatten(env.observation_space, observation)
    for weight, bias in layers[:-1]:
        x = activation(weight @ x + bias)
    q = layers[-1][0] @ x + layers[-1][1]
    observation, reward, terminated, truncated, _ = env.step(facts["spaces"]["action_start"] + q.argmax())
    total, ended = total + reward, terminated or truncated
print(total)
