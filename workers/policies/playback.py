"""Playing a saved policy again, on the episodes of its own evaluation: for their scores, or for a video."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from triga.core.checkpoints import Checkpoint
from triga.core.errors import BadInput
from triga.core.protocol import RecordAnswer
from triga.core.spaces import Spaces
from triga.core.spec import Spec
from triga.kernels.config import AgentConfig
from triga.workers.envs import global_rngs, loading
from triga.workers.envs.adapter import EnvAdapter, EnvConfig
from triga.workers.envs.encoding import space_json
from triga.workers.envs.wrapper_stack import wrapper_notes
from triga.workers.policies.evaluation import EvaluationResult, evaluate
from triga.workers.policies.policy import build_config
from triga.workers.training.progress import StopRequest


def evaluate_saved(
    spec: Spec,
    snapshot: Checkpoint,
    episodes: int,
    seed: int | None,
    kwargs: Mapping[str, Any],
    warn: Callable[[str], None] = lambda _: None,
) -> EvaluationResult:
    with _stage(spec, snapshot, seed, kwargs) as (env, config):
        for line in wrapper_notes.policy_warnings(env):
            warn(line)
        scores = evaluate(config, snapshot.arrays, env, episodes, snapshot.metadata["step"], 0, StopRequest())
    assert scores
    return scores


def record_video(
    spec: Spec, snapshot: Checkpoint, path: Path, seed: int | None = None, kwargs: Mapping[str, Any] = {}
) -> RecordAnswer:
    """The first episode."""
    from triga.workers.policies import video  # only now: it loads FFmpeg

    video.prepare_headless(spec.env)
    with (
        _stage(spec, snapshot, seed, {**kwargs, "render_mode": "rgb_array"}) as (env, config),
        contextlib.closing(video.VideoRecorder(env.gym_env, path)) as camera,
    ):
        scores = evaluate(
            config, snapshot.arrays, env, 1, snapshot.metadata["step"], 0, StopRequest(), camera.record_frame
        )
    assert scores
    return RecordAnswer(
        score=scores.returns[0], length=int(scores.metrics["eval/mean_ep_length"]), frames=camera.frames
    )


@contextlib.contextmanager
def _stage(
    spec: Spec, snapshot: Checkpoint, seed: int | None, kwargs: Mapping[str, Any]
) -> Iterator[tuple[EnvAdapter, AgentConfig]]:
    facts, spaces = snapshot.metadata, Spaces(**snapshot.metadata["spaces"])
    kwargs = loading.override_kwargs(spec.env, spec.env_kwargs, spec.evaluation.env_kwargs, kwargs)
    global_rngs.seed_all(facts["seed"])  # as when the run made its own instance
    env = EnvAdapter(EnvConfig(spec.env, kwargs, spec.wrappers, preprocessing=spaces.preprocessing))
    with contextlib.closing(env):
        if spaces.masks and spec.settings.action_masks and not env.find_masks():
            raise BadInput.at("POLICY", f"It was trained with {spaces.masks}, and this environment gives no masks.")
        bounds_may_differ = bool(spec.evaluation.env_kwargs) and env.spaces.features == spaces.features
        for key in ("action_space", "observation_space")[: 2 - bounds_may_differ]:
            if space_json.to_json(space := getattr(env.gym_env, key)) != facts[key]:
                raise BadInput.at("POLICY", f"It was trained on another {key} than this environment's, {space}.")
        config = build_config(spec, spaces, env.gym_env.observation_space, facts["seed"] if seed is None else seed)
        if config.cnn:
            env.keep_image_bytes()
        yield env, config
