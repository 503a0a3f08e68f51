"""`triga evaluate`: play a saved policy again, and write it as ONNX."""

import contextlib
import json
import sys
from pathlib import Path
from typing import Any

from triga.cli import terminal
from triga.cli.terminal import console, errors
from triga.workers import checkpoints, documents
from triga.workers.envs import descriptions, loading
from triga.workers.envs.adapter import Environment, Recipe
from triga.workers.envs.faults import EnvironmentFault
from triga.workers.policy import config_for
from triga.workers.problems import BadInput
from triga.workers.roles.evaluator import evaluate
from triga.workers.roles.progress import StopRequest
from triga.workers.spaces import Spaces
from triga.workers.spec import Spec


def run(
    path: Path,
    episodes: int | None,
    seed: int | None,
    kwargs: str,
    modules: list[str],
    onnx: Path | None,
    as_json: bool,
) -> int:
    """By default the episodes are those of the run's own evaluation at that step."""
    snapshot = checkpoints.load_weights(path, "POLICY")
    if onnx:
        from triga.workers.onnx_export import to_onnx

        terminal.write_new(onnx, to_onnx(snapshot))
        return 0
    try:
        with contextlib.redirect_stdout(sys.stderr):
            loading.import_modules(modules)
            result = _scores(snapshot, episodes, seed, documents.read_yaml(kwargs, "--env-kwargs"))
    except EnvironmentFault as fault:
        errors.print(str(fault), style="red")
        return 1
    if as_json:
        print(json.dumps(result))
    else:
        returns = result["returns"]
        spread = f"over {len(returns)} episodes, from {min(returns):.5g} to {max(returns):.5g}"
        console.print(f"{result['env']}, step {result['step']:,}: {result['eval_mean']:.5g} {spread}")
    return 0


def _scores(snapshot: checkpoints.Snapshot, episodes: int | None, seed: int | None, kwargs: Any) -> dict[str, Any]:
    (arrays, facts), spec = snapshot, Spec.model_validate(snapshot.facts["spec"])
    if not isinstance(kwargs, dict):
        raise BadInput.at("--env-kwargs", "Must be a mapping, such as '{render_mode: human}'.")
    # A file must not choose what is imported.
    if ":" in spec.env and spec.env.partition(":")[0] not in loading.imported:
        raise BadInput.at("--env-module", f"The policy is for {spec.env}. To allow that import, name its module.")
    spaces = Spaces(**facts["spaces"])
    env = Environment(Recipe(spec.env, spec.env_kwargs | spec.evaluation.env_kwargs | kwargs, spec.wrappers))
    with contextlib.closing(env):
        if spaces.masks and spec.settings.action_masks:
            env.find_masks()
        for key in ("observation_space", "action_space"):
            if descriptions.to_json(space := getattr(env.gymnasium, key)) != facts[key]:
                raise BadInput.at("POLICY", f"It was trained on another {key} than this environment's, {space}.")
        config = config_for(spec, spaces, env.gymnasium.observation_space, facts["seed"] if seed is None else seed)
        scores = evaluate(config, arrays, env, episodes or spec.evaluation.episodes, facts["step"], 0, StopRequest())
    assert scores
    if scores.cut_at:
        errors.print(f"An episode that did not end was cut short after {scores.cut_at:,} steps.", style="yellow")
    return {
        "env": spec.env,
        "step": facts["step"],
        "eval_mean": scores.metrics["eval/mean_reward"],
        "returns": scores.returns,
    }
