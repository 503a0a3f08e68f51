"""`triga.load`: makes a Policy of a file."""

import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gymnasium
import numpy as np

from triga.core.checkpoints import Checkpoint
from triga.core.spaces import Spaces
from triga.core.spec import Spec
from triga.interop import policy_files
from triga.workers.envs.encoding import images, space_json
from triga.workers.policies.policy import Policy, build_config

if TYPE_CHECKING:
    from triga.interop.sb3.model_files import VecNormalizeChoice

log = logging.getLogger("triga")


class ConvertedPolicy(Policy):
    """A Stable-Baselines3 model does not know whether its images were transposed, so it takes them either way."""

    def predict(self, observation: Any, *arguments: Any, **keywords: Any) -> Any:
        return super().predict(_channels_first(observation, self.observation_space), *arguments, **keywords)


def _channels_first(observation: Any, space: gymnasium.Space[Any]) -> Any:
    if isinstance(space, gymnasium.spaces.Dict) and isinstance(observation, Mapping):
        return {
            key: _channels_first(part, space[key]) if key in space.spaces else part for key, part in observation.items()
        }
    if space.shape and len(space.shape) == 3 and images.shape_of(space):
        channels, height, width = space.shape
        if space.shape != np.shape(observation)[-3:] == (height, width, channels):
            return np.moveaxis(observation, -1, -3)
    return observation


def load(path: str | os.PathLike[str], vec_normalize: "VecNormalizeChoice" = None) -> Policy:
    """Load a policy from a policy's or checkpoint's file, a run's folder, or a Stable-Baselines3 model."""
    checkpoint = policy_files.load(Path(path), "path", vec_normalize)
    for note in policy_files.notes_of(checkpoint):
        log.warning(note)
    preprocessing = Spaces(**checkpoint.metadata["spaces"]).preprocessing
    if preprocessing and preprocessing.observation_clip:
        log.warning(
            "This policy holds the statistics of its environment's NormalizeObservation, and takes observations that "
            "are not normalised. policy.prepare_env(env) switches that wrapper off."
        )
    return from_checkpoint(checkpoint)


def from_checkpoint(checkpoint: Checkpoint) -> Policy:
    arrays, metadata = checkpoint
    observation_space = space_json.from_json(metadata["observation_space"])
    action_space = space_json.from_json(metadata["action_space"])
    spaces = Spaces(**metadata["spaces"])
    config = build_config(Spec.model_validate(metadata["spec"]), spaces, observation_space, metadata["seed"])
    policy_class = ConvertedPolicy if policy_files.is_converted(checkpoint) else Policy
    return policy_class(config, arrays, observation_space, action_space, spaces.preprocessing, metadata)
