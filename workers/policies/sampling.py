"""Samples a trained policy's actions with its own torch agent, so that they are distributed as in training."""

import contextlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from triga.core.spec import Spec
from triga.kernels.config import AgentConfig, Normalisation, OffPolicyConfig
from triga.kernels.interfaces import Floats, StateDict
from triga.kernels.torch_lock import TORCH_LOCK
from triga.workers.backends.pytorch import create_torch_agent
from triga.workers.envs import global_rngs


def load_torch_agent(config: AgentConfig, state: StateDict) -> Any:
    """An agent that only acts, and so has no room for transitions."""
    import torch

    with TORCH_LOCK, torch.random.fork_rng([]):  # Evaluating must not change what training draws.
        agent: Any = create_torch_agent(replace(config, capacity=config.envs), "cpu")
    agent.load_weights(state)
    return agent


class ActionSampler:
    """As in Stable-Baselines3, epsilon applies and action noise does not: that belongs to collecting experience."""

    def __init__(self, config: AgentConfig, state: StateDict, metadata: Mapping[str, Any]) -> None:
        config = replace(config, normalisation=Normalisation(), dropout=None)
        if isinstance(config, OffPolicyConfig):
            config = replace(config, noise=None)
        self._config = config
        self._agent = load_torch_agent(config, state)
        self._step: int = metadata["step"]
        spec = Spec.model_validate(metadata["spec"])
        schedules = spec.settings.scheduled_metrics(min(1.0, self._step / spec.total_steps), spec.steps)
        self._epsilon = schedules.get("rollout/exploration_rate", 0.0)

    def sample(self, observations: Floats, states: Floats | None, seed: int) -> tuple[Floats, Floats | None]:
        """Returns the actions, and a recurrent actor's next states.

        The observations are normalised already. The same seed gives the same actions.
        """
        with TORCH_LOCK, contextlib.ExitStack() as stack:
            if self._config.plugin or self._config.extractor:  # A user's code may draw from any global generator.
                stack.enter_context(global_rngs.preserve_state())
                global_rngs.seed_all(seed % 2**32)
            self._agent.config = replace(self._config, seed=seed)  # An agent's random numbers are hashes of its seed.
            if states is None:
                return self._agent.act(observations, self._step, self._epsilon), None
            # The agent's state also has the critic's, on which no action depends.
            padded = np.pad(states, ((0, 0), (0, self._config.state_size - states.shape[1])))
            actions, next_states = self._agent.sample_with_states(observations, padded, self._step)
            return actions, next_states[:, : states.shape[1]]
