"""Collects the steps of several environments into whole episodes."""

import numpy as np

from triga.core.errors import BadInput
from triga.kernels.config import OffPolicyConfig
from triga.kernels.transitions import Transitions


class OpenEpisodes:
    """Holds each environment's transitions until its episode ends. An episode may have `config.capacity` of them."""

    def __init__(self, config: OffPolicyConfig) -> None:
        self._dtype = config.transition_dtype
        self._max_steps = config.capacity
        self._episodes = [bytearray() for _ in range(config.envs)]  # Bytes are copied faster than named fields are.

    def add(self, transitions: Transitions) -> Transitions | None:
        """Takes one or more steps of all environments. Returns the episodes that they end, one after another."""
        data, size, episodes = transitions.tobytes(), self._dtype.itemsize, self._episodes
        ended = bytearray()
        for index, continues in enumerate(transitions["continues"].tolist()):
            episode = episodes[index % len(episodes)]
            if len(episode) == self._max_steps * size:
                raise BadInput.at(
                    "hyperparameters.buffer_size",
                    f"HER stores whole episodes, and one has passed the replay's {self._max_steps:,} transitions. "
                    "Raise this, or set a time limit with env_kwargs: {max_episode_steps: 1000}.",
                )
            episode += data[index * size : (index + 1) * size]
            if not continues:
                ended += episode
                episode.clear()
        return np.frombuffer(ended, self._dtype) if ended else None

    def truncated(self) -> Transitions:
        """Returns a copy of the open episodes, one after another, as if each had been truncated at its last step."""
        transitions = np.frombuffer(bytearray().join(self._episodes), self._dtype)
        lengths = [len(episode) // self._dtype.itemsize for episode in self._episodes if episode]
        transitions["continues"][np.cumsum(lengths, dtype=np.intp) - 1] = 0
        return transitions

    def clear(self) -> None:
        for episode in self._episodes:
            episode.clear()
