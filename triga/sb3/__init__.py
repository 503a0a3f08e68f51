"""Stable-Baselines3's algorithms, acting and learning on Triga's kernels. docs/sb3.md lists how they differ."""

from importlib.util import find_spec

if not (find_spec("stable_baselines3") and find_spec("sb3_contrib")):
    raise ModuleNotFoundError("triga.sb3 needs Stable-Baselines3 and sb3-contrib. Install Triga with its extra `sb3`.")

from triga.sb3.a2c import A2C
from triga.sb3.continuous import DDPG, SAC, TD3, TQC, CrossQ
from triga.sb3.dqn import DQN
from triga.sb3.ppo import PPO, MaskablePPO
from triga.sb3.recurrent_ppo import RecurrentPPO

__all__ = ["A2C", "DDPG", "DQN", "PPO", "SAC", "TD3", "TQC", "CrossQ", "MaskablePPO", "RecurrentPPO"]
