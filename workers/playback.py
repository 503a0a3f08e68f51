"""Playing a saved policy again, on the episodes of its own evaluation: for their scores, or for a video."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from triga.kernels.config import Config
from triga.workers.checkpoints import Snapshot
from triga.workers.envs import descriptions, generators, loading, remarks
from triga.workers.envs.adapter import Environment, Recipe
from triga.workers.policy import config_for
from triga.workers.problems import BadInput
from triga.workers.protocol import Recorded
from triga.workers.roles.evaluator import Scores, evaluate
from triga.workers.roles.progress import StopRequest
from triga.workers.spaces import Spaces
from triga.workers.spec import Spec


def score(
    spec: Spec,
    snapshot: Snapshot,
    episodes: int,
    seed: int | None,
    kwargs: Mapping[str, Any],
    warn: Callable[[str], None] = lambda _: None,
) -> Scores:
    with _stage(spec, snapshot, seed, kwargs) as (env, config):
        for line in remarks.policy_warnings(env):
            warn(line)
        scores = evaluate(config, snapshot.arrays, env, episodes, snapshot.facts["step"], 0, StopRequest())
    assert scores
    return scores


def record(
    spec: Spec, snapshot: Snapshot, path: Path, seed: int | None = None, kwargs: Mapping[str, Any] = {}
) -> Recorded:
    """The first episode."""
    from triga.workers import video  # only now: it loads FFmpeg

    video.prepare_headless(spec.env)
    with (
        _stage(spec, snapshot, seed, {**kwargs, "render_mode": "rgb_array"}) as (env, config),
        contextlib.closing(video.Camera(env.gymnasium, path)) as camera,
    ):
        scores = evaluate(config, snapshot.arrays, env, 1, snapshot.facts["step"], 0, StopRequest(), camera.shoot)
    assert scores
    return Recorded(score=scores.returns[0], length=int(scores.metrics["eval/mean_ep_length"]), frames=camera.frames)


@contextlib.contextmanager
def _stage(
    spec: Spec, snapshot: Snapshot, seed: int | None, kwargs: Mapping[str, Any]
) -> Iterator[tuple[Environment, Config]]:
    facts, spaces = snapshot.facts, Spaces(**snapshot.facts["spaces"])
    kwargs = loading.overridden_kwargs(spec.env, spec.env_kwargs, spec.evaluation.env_kwargs, kwargs)
    generators.seed_all(facts["seed"])  # as when the run made its own instance
    env = Environment(Recipe(spec.env, kwargs, spec.wrappers, preprocessing=spaces.preprocessing))
    with contextlib.closing(env):
        if spaces.masks and spec.settings.action_masks and not env.find_masks():
            raise BadInput.at("POLICY", f"It was trained with {spaces.masks}, and this environment gives no masks.")
        bounds_may_differ = bool(spec.evaluation.env_kwargs) and env.spaces.features == spaces.features
        for key in ("action_space", "observation_space")[: 2 - bounds_may_differ]:
            if descriptions.to_json(space := getattr(env.gymnasium, key)) != facts[key]:
                raise BadInput.at("POLICY", f"It was trained on another {key} than this environment's, {space}.")
        config = config_for(spec, spaces, env.gymnasium.observation_space, facts["seed"] if seed is None else seed)
        if config.cnn:
            env.keep_bytes()
        yield env, config
