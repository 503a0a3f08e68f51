"""A trained policy, which evaluation uses and `triga.load` returns."""

import logging
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from triga.core import checkpoints
from triga.core.spaces import Preprocessing, Spaces
from triga.core.spec import Spec
from triga.kernels import acting
from triga.kernels.config import AgentConfig
from triga.kernels.interfaces import Floats, StateDict
from triga.kernels.normaliser import Normaliser
from triga.kernels.torch_lock import TORCH_LOCK
from triga.workers.backends.pytorch import create_torch_agent
from triga.workers.envs.encoding import actions, images, precision, space_json
from triga.workers.envs.errors import InvalidEnvValue
from triga.workers.envs.wrapper_stack import normalize_wrappers
from triga.workers.plugins.algorithms import load_algorithm

Space = gymnasium.Space[Any]


def build_config(spec: Spec, spaces: Spaces, observation_space: Space, seed: int) -> AgentConfig:
    """The agent's config, including any feature extractor that the spec names."""
    load_algorithm(spec.algorithm)
    settings = spec.settings
    config = settings.config(spaces, spec.steps, seed)  # This refuses unfit spaces before an extractor sees them.
    if not settings.features_extractor:
        return config
    from triga.workers.plugins import extractors  # It loads torch.

    extractor = extractors.load(settings.features_extractor, settings.features_extractor_kwargs, observation_space)
    return settings.config(spaces, spec.steps, seed, extractor)


class Policy:
    """Chooses greedy actions. It is deterministic, and never updates its normaliser."""

    def __init__(
        self,
        config: AgentConfig,
        state: StateDict,
        observation_space: Space,
        action_space: Space,
        preprocessing: Preprocessing | None = None,
    ) -> None:
        self._preprocessing = preprocessing or Preprocessing()
        self.observation_space, self.action_space = observation_space, action_space
        self._config = config
        self._normaliser = Normaliser(config)
        self._normaliser.load_state(state)
        if config.cnn:
            self._encode = images.make_encoder(observation_space)
        else:
            self._encode = precision.make_encoder(observation_space, self._preprocessing.offsets)
        self._decode = actions.make_decoder(action_space, config.squashed)
        needs_torch = config.plugin or config.extractor
        self._actor = _torch_actor(config, state) if needs_torch else acting.NumpyActor(config, state)

    def prepare_env(self, env: gymnasium.Env[Any, Any]) -> gymnasium.Env[Any, Any]:
        """Switch off the environment's NormalizeObservation, if this policy holds those statistics itself.

        Returns the same environment, whose observations are then what `predict` takes.
        """
        if self._preprocessing.observation_clip:
            normalize_wrappers.replace_normalize_observation(env, even_if_frozen=True)
        return env

    def predict(self, observation: Any, action_mask: Any = None) -> Any:
        """The action for one observation. Both are in the environment's own spaces.

        A policy that was trained with masks takes one here, or finds it in `observation["action_mask"]`.
        """
        config = self._config
        if action_mask is not None and not config.masked:
            raise ValueError("This policy was trained without action masks.")
        try:
            vector = self._encode(space_json.with_stored_keys(observation))
            if config.masked:
                if action_mask is None and not (isinstance(observation, dict) and "action_mask" in observation):
                    raise ValueError("This policy was trained with action masks. Pass action_mask.")
                mask = observation["action_mask"] if action_mask is None else action_mask
                vector = np.concatenate((vector, actions.read_mask(mask, config.choices, may_be_empty=False)))
        except InvalidEnvValue as error:
            _, _, description = str(error).partition(" ")  # The message begins with "returned" or "gave".
            raise ValueError(f"predict was given {description}") from None
        return self.act(vector)

    def act(self, vector: Floats) -> Any:
        """The action for an observation that is flattened already, and followed by any mask."""
        batch = self._normaliser.normalise_observations(vector[None])
        return self._decode(acting.greedy(self._config, self._actor.outputs(batch), batch)[0])


def _torch_actor(config: AgentConfig, state: StateDict) -> Any:
    import torch

    with TORCH_LOCK, torch.random.fork_rng([]):  # Evaluating must not change what training draws.
        agent: Any = create_torch_agent(replace(config, capacity=config.envs), "cpu")
    agent.load_weights(state)
    return agent


def load(path: str | os.PathLike[str]) -> Policy:
    """Load a policy from a policy's or checkpoint's file, or from a run's folder."""
    arrays, metadata = checkpoints.load_weights(Path(path), "path")
    observation_space = space_json.from_json(metadata["observation_space"])
    action_space = space_json.from_json(metadata["action_space"])
    spaces = Spaces(**metadata["spaces"])
    config = build_config(Spec.model_validate(metadata["spec"]), spaces, observation_space, metadata["seed"])
    if spaces.preprocessing and spaces.preprocessing.observation_clip:
        logging.getLogger("triga").warning(
            "This policy holds the statistics of its environment's NormalizeObservation, and takes observations that "
            "are not normalised. policy.prepare_env(env) switches that wrapper off."
        )
    return Policy(config, arrays, observation_space, action_space, spaces.preprocessing)
