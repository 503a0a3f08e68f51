"""A trained policy, as evaluation and `triga.load` play it."""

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
from triga.workers.backends.pytorch import create_torch_agent
from triga.workers.envs.encoding import actions, images, precision, space_json
from triga.workers.envs.errors import InvalidEnvValue
from triga.workers.envs.wrapper_stack import normalize_wrappers
from triga.workers.plugins.algorithms import load_algorithm

Space = gymnasium.Space[Any]


def build_config(spec: Spec, spaces: Spaces, observation_space: Space, seed: int) -> AgentConfig:
    """With the spec's feature extractor, which loads torch."""
    load_algorithm(spec.algorithm)
    settings, extractor = spec.settings, None
    settings.config(spaces, spec.steps, seed)
    if settings.features_extractor:
        from triga.workers.plugins import extractors

        extractor = extractors.load(settings.features_extractor, settings.features_extractor_kwargs, observation_space)
    return settings.config(spaces, spec.steps, seed, extractor)


class Policy:
    """It is deterministic, and never changes its normaliser."""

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
        self._actor = (
            _torch_actor(config, state) if config.plugin or config.extractor else acting.NumpyActor(config, state)
        )

    def prepare_env(self, env: gymnasium.Env[Any, Any]) -> gymnasium.Env[Any, Any]:
        """Switch off the environment's NormalizeObservation, if this policy holds those statistics itself.

        Returns the same environment, whose observations are then what `predict` takes.
        """
        if self._preprocessing.observation_clip:
            normalize_wrappers.replace_normalize_observation(env, even_if_frozen=True)
        return env

    def predict(self, observation: Any, action_mask: Any = None) -> Any:
        """The action for one observation, both as the environment has them.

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
        except InvalidEnvValue as fault:
            raise ValueError(f"predict was given {str(fault).split(' ', 1)[1]}") from None
        return self.act(vector)

    def act(self, vector: Floats) -> Any:
        """For an observation that is flattened already, with its mask."""
        batch = self._normaliser.normalise_observations(vector[None])
        return self._decode(acting.greedy(self._config, self._actor.outputs(batch), batch)[0])


def _torch_actor(config: AgentConfig, state: StateDict) -> Any:
    import torch

    with torch.random.fork_rng([]):  # evaluating must not change what training draws
        agent: Any = create_torch_agent(replace(config, capacity=config.envs), "cpu")
    agent.load_weights(state)
    return agent


def load(path: str | os.PathLike[str]) -> Policy:
    snapshot = checkpoints.load_weights(Path(path), "path")
    facts = snapshot.metadata
    observation_space, action_space = (
        space_json.from_json(facts[key]) for key in ("observation_space", "action_space")
    )
    spaces = Spaces(**facts["spaces"])
    config = build_config(Spec.model_validate(facts["spec"]), spaces, observation_space, facts["seed"])
    if spaces.preprocessing and spaces.preprocessing.observation_clip:
        logging.getLogger("triga").warning(
            "This policy holds the statistics of its environment's NormalizeObservation, and takes observations that "
            "are not normalised. policy.prepare_env(env) switches that wrapper off."
        )
    return Policy(config, snapshot.arrays, observation_space, action_space, spaces.preprocessing)
