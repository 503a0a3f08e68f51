"""A trained policy, which evaluation uses and `triga.load` returns."""

import os
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from types import EllipsisType
from typing import Any

import gymnasium
import numpy as np

from triga.core import checkpoints
from triga.core.errors import BadInput
from triga.core.spaces import Preprocessing, Spaces
from triga.core.spec import Spec
from triga.kernels import acting, networks, normaliser
from triga.kernels.config import AgentConfig
from triga.kernels.encoders import image_starts
from triga.kernels.interfaces import Floats, StateDict
from triga.workers.envs.encoding import action_masks, actions, batches, images, space_json
from triga.workers.envs.encoding.critic_only import ActorView
from triga.workers.envs.errors import InvalidEnvValue
from triga.workers.envs.wrapper_stack import normalize_wrappers
from triga.workers.plugins.algorithms import load_algorithm
from triga.workers.policies import recurrence
from triga.workers.policies.sampling import ActionSampler, load_torch_agent

Space = gymnasium.Space[Any]
_CHECKPOINT_METADATA = ("progress", "segments")
_EXPORTED_SUFFIXES = (".zip", ".onnx", ".h")


def build_config(spec: Spec, spaces: Spaces, observation_space: Space, seed: int) -> AgentConfig:
    """The agent's config, including any feature extractor that the spec names."""
    load_algorithm(spec.algorithm)
    settings = spec.settings
    config = settings.config(spaces, spec.steps, seed)  # This refuses unfit spaces before an extractor sees them.
    if not settings.features_extractor:
        return config
    from triga.workers.plugins import extractors  # It loads torch.

    actor_space = ActorView(observation_space, config.critic_only).space
    hidden = [
        range(part.start, part.start + part.size) for part in spaces.dict_parts if part.path in config.critic_only
    ]
    extractor = extractors.load(settings.features_extractor, settings.features_extractor_kwargs, actor_space, hidden)
    return settings.config(spaces, spec.steps, seed, extractor)


class Policy:
    """Chooses actions, and never updates its normaliser. To sample or to be saved, it needs its file's `metadata`."""

    def __init__(
        self,
        config: AgentConfig,
        state: StateDict,
        observation_space: Space,
        action_space: Space,
        preprocessing: Preprocessing | None = None,
        metadata: Mapping[str, Any] = {},
    ) -> None:
        self._weights = policy_arrays(state)
        self._graph_arrays = {name: array for name, array in state.items() if name.startswith(checkpoints.ACTOR_GRAPH)}
        self._metadata = metadata
        self._preprocessing = preprocessing or Preprocessing()
        self.observation_space, self.action_space = observation_space, action_space
        self._config = config
        self._actor_view = ActorView(observation_space, config.critic_only)
        self._normaliser = normaliser.Normaliser(config)
        self._normaliser.load_state(state)
        self._encode = images.make_encoder(observation_space, image_starts(config.cnn), self._preprocessing.offsets)
        self._decode = actions.make_decoder(action_space, config.squashed)
        self._recurrent_actor = recurrence.RecurrentActor(config, state) if config.rnns else None
        if not self._recurrent_actor:
            needs_torch = config.plugin or config.extractor
            self._actor = load_torch_agent(config, state) if needs_torch else acting.NumpyActor(config, state)

    @property
    def is_recurrent(self) -> bool:
        """Whether the policy has memory, so that `predict` needs its `state`."""
        return self._recurrent_actor is not None

    def prepare_env(self, env: gymnasium.Env[Any, Any]) -> gymnasium.Env[Any, Any]:
        """Switch off the environment's NormalizeObservation, if this policy holds those statistics itself.

        Returns the same environment, whose observations are then what `predict` takes.
        """
        if self._preprocessing.observation_clip:
            normalize_wrappers.replace_normalize_observation(env, even_if_frozen=True)
        return env

    def predict(
        self,
        observation: Any,
        action_mask: Any = None,
        *,
        state: recurrence.RecurrentState | EllipsisType | None = ...,
        episode_start: Any = None,
        deterministic: bool = True,
        rng: np.random.Generator | int | None = None,
    ) -> Any:
        """The action for one observation, or an array of actions for a batch. All are in the environment's own spaces.

        A policy that was trained with masks takes one for each observation, or finds it in its "action_mask". Without
        `deterministic`, actions are sampled as the algorithm does, from `rng`: a generator or a seed. The parts that
        `critic_only_keys` named are ignored, and may be left out.

        With `state`, the result is the pair of the action and the next state. A recurrent policy requires it: None at
        first, and then what the last call returned. `episode_start` resets the state of each observation for which it
        is true. The state of a policy without memory is always None.
        """
        self._check_state_arguments(state, episode_start)
        if action_mask is not None and not self._config.masked:
            raise ValueError("This policy was trained without action masks.")
        if deterministic and rng is not None:
            raise ValueError("rng has an effect only with deterministic=False.")
        if action_mask is None and self._config.masked and self._actor_view.hides("action_mask"):
            action_mask = _masks_in(observation)
        observation = self._actor_view.select(space_json.with_stored_keys(observation))
        try:
            batch = batches.split_batch(self._actor_view.space, observation)
            if batch is None:
                vectors = self._flatten(observation, action_mask)[None]
            else:
                vectors = self._flatten_batch(batch, action_mask)
        except InvalidEnvValue as error:
            _, _, description = str(error).partition(" ")  # The message begins with "returned" or "gave".
            raise ValueError(f"predict was given {description}") from None
        generator = None if deterministic else np.random.default_rng(rng)
        chosen, next_state = self._choose(vectors, state, episode_start, generator)
        decoded = [self._decode(action) for action in chosen]
        result = decoded[0] if batch is None else actions.stack(self.action_space, decoded)
        return result if state is ... else (result, next_state)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the safetensors file that `triga.load`, `init_from` and the commands take."""
        path = Path(path).expanduser()
        if path.suffix.lower() in _EXPORTED_SUFFIXES:
            raise BadInput.at("path", f"This writes a .safetensors file. `triga export` makes {path.suffix} from that.")
        metadata = {key: value for key, value in self._metadata.items() if key not in _CHECKPOINT_METADATA}
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            checkpoints.save(
                path, checkpoints.Checkpoint(self._weights | self._graph_arrays, {"eval_mean": None, **metadata})
            )
        except OSError as error:
            raise BadInput.at("path", f"Cannot write {path}: {error.strerror}.") from None

    def act(self, vector: Floats, states: Floats | None) -> tuple[Any, Floats | None]:
        """The action and the next state for an observation that is flattened already, and followed by any mask.

        The state is None at the start of an episode, and always for a policy without memory.
        """
        chosen, states = self._greedy(vector[None], states)
        return self._decode(chosen[0]), states

    def _check_state_arguments(self, state: Any, episode_start: Any) -> None:
        if state is ... and self.is_recurrent:
            raise ValueError(f"This policy is recurrent, so predict needs its state. {recurrence.USAGE}")
        if state is ... and episode_start is not None:
            raise ValueError("episode_start has an effect only with state.")
        if state is not ... and state is not None and not self.is_recurrent:
            raise ValueError("This policy has no memory, so its state is always None.")

    def _choose(
        self, vectors: Floats, state: Any, episode_start: Any, rng: np.random.Generator | None
    ) -> tuple[Floats, recurrence.RecurrentState | None]:
        """Returns the encoded actions, which are sampled if there is an `rng`, and the next state."""
        actor, chosen = self._recurrent_actor, np.zeros((0, self._config.action_size), np.float32)
        states = recurrence.read_state(actor.shape, state, episode_start, len(vectors)) if actor else None
        if len(vectors):
            chosen, states = self._sample(vectors, states, rng) if rng else self._greedy(vectors, states)
        return chosen, recurrence.write_state(actor.shape, states) if actor and states is not None else None

    def _flatten(self, observation: Any, mask: Any) -> Floats:
        vector = self._encode(self._actor_view.complete(space_json.with_stored_keys(observation)))
        if not self._config.masked:
            return vector
        if mask is None:
            if not (isinstance(observation, Mapping) and "action_mask" in observation):
                raise ValueError("This policy was trained with action masks. Pass action_mask.")
            mask = observation["action_mask"]
        mask = space_json.with_stored_keys(mask)
        flags = action_masks.read_mask(mask, self._config.choices, may_be_empty=False, space=self.action_space)
        return np.concatenate((vector, flags))

    def _flatten_batch(self, batch: list[Any], masks: Any) -> Floats:
        if masks is None:
            masks = [None] * len(batch)
        else:
            masks = batches.split_masks(masks, self.action_space, self._config.choices, len(batch))
        vectors = np.zeros((len(batch), self._config.observation_size), np.float32)
        for index, (observation, mask) in enumerate(zip(batch, masks, strict=True)):
            try:
                vectors[index] = self._flatten(observation, mask)
            except InvalidEnvValue as error:
                raise InvalidEnvValue(f"{error} It is at index {index} of the batch.") from None
        return vectors

    def _greedy(self, vectors: Floats, states: Floats | None) -> tuple[Floats, Floats | None]:
        normalised = self._normaliser.normalise_observations(vectors)
        if self._recurrent_actor:
            outputs, states = self._recurrent_actor.step(normalised, states)
        else:
            outputs = self._actor.outputs(normalised)
        return acting.greedy(self._config, outputs, normalised), states

    def _sample(self, vectors: Floats, states: Floats | None, rng: np.random.Generator) -> tuple[Floats, Floats | None]:
        return self._sampler.sample(self._normaliser.normalise_observations(vectors), states, int(rng.integers(2**63)))

    @cached_property
    def _sampler(self) -> ActionSampler:
        return ActionSampler(self._config, self._weights, self._metadata)


def _masks_in(observation: Any) -> Any:
    """The "action_mask" of an observation or of a batch, or None."""
    if isinstance(observation, list):
        return [_masks_in(item) for item in observation]
    return observation.get("action_mask") if isinstance(observation, Mapping) else None


def policy_arrays(state: StateDict) -> StateDict:
    """The online networks and the normaliser."""
    return {name: array for name, array in state.items() if name.split(".")[0] in (networks.ONLINE, normaliser.PREFIX)}
