"""Plays a saved policy again on the episodes of its own evaluation, for their scores or for a video."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from triga.core.checkpoints import Checkpoint
from triga.core.errors import BadInput
from triga.core.protocol import RecordAnswer
from triga.core.spaces import Spaces
from triga.core.spec import Spec
from triga.interop import policy_files
from triga.kernels.config import AgentConfig
from triga.kernels.encoders import image_starts
from triga.kernels.interfaces import StateDict
from triga.workers.envs import global_rngs
from triga.workers.envs.adapter import EnvAdapter, EnvConfig
from triga.workers.envs.encoding import space_json
from triga.workers.envs.wrapper_stack import wrapper_notes
from triga.workers.plugins.algorithms import load_algorithm
from triga.workers.policies.evaluation import EvaluationResult, evaluate
from triga.workers.policies.policy import build_config


def evaluate_saved(
    spec: Spec,
    checkpoint: Checkpoint,
    episodes: int,
    seed: int | None,
    env_kwargs: Mapping[str, Any],
    warn: Callable[[str], None] = lambda _: None,
) -> EvaluationResult:
    with _open_environment(spec, checkpoint, seed, env_kwargs) as (env, config, weights):
        for line in wrapper_notes.policy_warnings(env):
            warn(line)
        result = evaluate(config, weights, env, episodes, checkpoint.metadata["step"])
    assert result
    return result


def record_video(
    spec: Spec, checkpoint: Checkpoint, path: Path, seed: int | None = None, env_kwargs: Mapping[str, Any] = {}
) -> RecordAnswer:
    """Record the evaluation's first episode."""
    from triga.workers.policies import video  # It loads FFmpeg.

    video.prepare_headless(spec.env)
    with (
        _open_environment(spec, checkpoint, seed, {**env_kwargs, "render_mode": "rgb_array"}) as (env, config, weights),
        contextlib.closing(video.VideoRecorder(env.gym_env, path)) as recorder,
    ):
        step = checkpoint.metadata["step"]
        result = evaluate(config, weights, env, episodes=1, step=step, on_state=recorder.record_frame)
    assert result
    length = int(result.metrics["eval/mean_ep_length"])
    return RecordAnswer(score=result.returns[0], length=length, frames=recorder.frames)


@contextlib.contextmanager
def _open_environment(
    spec: Spec, checkpoint: Checkpoint, seed: int | None, overrides: Mapping[str, Any]
) -> Iterator[tuple[EnvAdapter, AgentConfig, StateDict]]:
    """Make the environment as the run's evaluation had it, check that the policy fits it, and yield its weights."""
    metadata = checkpoint.metadata
    spaces = Spaces(**metadata["spaces"])
    env_config = EnvConfig(
        spec.env, spec.env_kwargs, spec.wrappers, preprocessing=spaces.preprocessing, curriculum=spec.curriculum
    )
    load_algorithm(spec.algorithm)
    global_rngs.seed_all(metadata["seed"])  # The run seeded them so when it made its own instance.
    env = EnvAdapter(env_config.for_evaluation(spec.evaluation.env_kwargs, overrides))
    with contextlib.closing(env):
        if spaces.masks and spec.settings.action_masks and not env.find_masks():
            raise BadInput.at("POLICY", f"It was trained with {spaces.masks}, and this environment gives no masks.")
        if policy_files.is_converted(checkpoint):
            checkpoint = _fit_converted_model(env, checkpoint)
            spaces = Spaces(**checkpoint.metadata["spaces"])
        else:
            _require_saved_space(env, metadata, "action_space")
            # The evaluation's own arguments may change the bounds of the observations.
            if not spec.evaluation.env_kwargs or env.spaces.features != spaces.features:
                _require_saved_space(env, metadata, "observation_space")
        config = build_config(spec, spaces, env.gym_env.observation_space, metadata["seed"] if seed is None else seed)
        if config.cnn:
            env.keep_image_bytes(image_starts(config.cnn))
        yield env, config, checkpoint.arrays


def _fit_converted_model(env: EnvAdapter, checkpoint: Checkpoint) -> Checkpoint:
    from triga.interop.sb3 import environments

    if not (env.spaces.features and env.spaces.action_kind):
        found = f"{env.spaces.observations} and {env.spaces.actions}"
        raise BadInput.at("POLICY", f"No Stable-Baselines3 model fits this environment's spaces, {found}.")
    if env.spaces.preprocessing and env.spaces.preprocessing.observation_clip:
        raise BadInput.at(
            "POLICY", "It has VecNormalize's statistics, and the environment has NormalizeObservation too."
        )
    fitted = environments.fit_observations(checkpoint, space_json.to_json(env.gym_env.observation_space), "POLICY")
    declared = space_json.to_json(env.gym_env.action_space)
    actions = environments.fit_actions(checkpoint, declared, "POLICY")
    if actions != declared:
        env.gym_env.action_space = space_json.from_json(actions)
    return fitted


def _require_saved_space(env: EnvAdapter, metadata: Mapping[str, Any], name: str) -> None:
    space = getattr(env.gym_env, name)
    if space_json.to_json(space) != metadata[name]:
        raise BadInput.at("POLICY", f"It was trained on another {name} than this environment's, {space}.")
