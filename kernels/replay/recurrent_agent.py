"""Keeps each environment's recurrent state, for an agent whose rollout is in a NumPy buffer."""

from abc import abstractmethod
from typing import Any

import numpy as np

from triga.kernels.config import AgentConfig
from triga.kernels.interfaces import Floats
from triga.kernels.replay.agents import RolloutBufferAgent
from triga.kernels.transitions import Transitions, copy


class RecurrentRolloutAgent(RolloutBufferAgent[Any]):
    """A subclass also calls the constructor of RolloutBufferAgent."""

    def __init__(self, config: AgentConfig) -> None:
        self.states: Floats = np.zeros((config.envs, config.state_size), np.float32)  # what the next `act` starts from
        self.next_states: Floats = np.zeros_like(self.states)  # what the last `act` led to

    @abstractmethod
    def sample_with_states(self, observations: Floats, states: Floats, step: int) -> tuple[Floats, Floats]:
        """Returns the actions, and the states after these observations."""

    def insert(self, transitions: Transitions) -> None:
        """A transition keeps its episode's last state, for bootstrapping. The next episode starts from zeros."""
        transitions = copy(transitions)
        transitions["states"], transitions["next_states"] = self.states, self.next_states
        self.states = np.where(transitions["continues"][:, None] > 0, self.next_states, np.float32(0))
        super().insert(transitions)

    def _sample_actions(self, observations: Floats, step: int) -> Floats:
        actions, self.next_states = self.sample_with_states(observations, self.states, step)
        return actions
