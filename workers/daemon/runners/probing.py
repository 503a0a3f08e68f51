"""A runner's answers about what this host has, and whether a spec would work here."""

import contextlib
import hashlib
import inspect
from pathlib import Path

from triga.core.errors import BadInput
from triga.core.protocol import EnvironmentCatalogue, PluginCatalogue, ProbeAnswer, ProbeRequest
from triga.core.spec import Spec
from triga.kernels.algorithms.registry import BUILT_IN_ALGORITHMS
from triga.kernels.algorithms.shapes import AlgorithmShapes
from triga.kernels.config import CompiledEnv
from triga.workers.envs import check, compiled, loading
from triga.workers.envs.user_code import imports, module_snapshots
from triga.workers.plugins import entry_points
from triga.workers.plugins.algorithms import load_algorithm, parse_local_spec, plugin_names
from triga.workers.policies import rendering
from triga.workers.policies.policy import build_config


def probe(request: ProbeRequest, modules: list[str]) -> ProbeAnswer:
    known = set(loading.registered_ids())
    try:
        imports.import_code(request.code, modules)
    except BadInput as error:
        environments = EnvironmentCatalogue(
            ids=loading.registered_ids(), modules=modules, problem=error.problems[0].message
        )
        return ProbeAnswer(environments=environments, problems=[("env", environments.problem)])
    environments = EnvironmentCatalogue(ids=loading.registered_ids(), modules=modules)
    if request.spec is None:
        _take_all_snapshots(request)
        own = [each for each in environments.ids if each not in known]
        return ProbeAnswer(environments=environments.model_copy(update={"custom_ids": own}), plugins=_plugins())
    if request.spec.env not in environments.ids and not request.code and ":" not in request.spec.env:
        return ProbeAnswer(environments=environments)
    try:
        store = None if request.code else request.snapshot_store
        snapshot = imports.take_snapshot(request.spec.env, store) if store else None
        found = _try(parse_local_spec(request.spec.model_dump()), environments)
        return found.model_copy(update={"module_digest": snapshot.digest if snapshot else None})
    except BadInput as error:
        return ProbeAnswer(environments=environments, problems=list(error.problems))


def _take_all_snapshots(request: ProbeRequest) -> None:
    """So that this host can take runs that were launched through another one with the same files."""
    for module in imports.imported_modules:
        if request.snapshot_store and module.env_ids:
            with contextlib.suppress(BadInput):  # a launch of its environments is refused, with the cause
                module_snapshots.take_snapshot(module, request.snapshot_store)


def _plugins() -> PluginCatalogue:
    schemas, problems = {}, []
    for name in (*BUILT_IN_ALGORITHMS, *plugin_names()):
        try:
            schemas[name] = load_algorithm(name).settings.model_json_schema()
        except Exception as error:
            problems.append(str(error))
    names = {"extractors": entry_points.names("extractors"), "wrappers": entry_points.names("wrappers")}
    return PluginCatalogue(algorithms=schemas, problems=problems, **names)


def _try(spec: Spec, environments: EnvironmentCatalogue) -> ProbeAnswer:
    env, step_time, launch_problems = check.probe_spec(spec)
    config = build_config(spec, env.spaces, env.gym_env.observation_space, seed=0) if spec.uses_plugins else None
    world = compiled.find_compiled_env(env)
    return ProbeAnswer(
        environments=environments,
        spaces=env.spaces,
        hyperparameters=spec.hyperparameters,
        replay_bytes=config.replay_bytes if config else 0,
        working_bytes=config.working_bytes if config else 0,
        shapes=AlgorithmShapes.of(spec.settings, config) if config else None,
        env_step=step_time.wall,
        env_busy=step_time.processor,
        env_digest=_digest_of_source(type(env.gym_env.unwrapped)),
        is_gymnasiums=type(env.gym_env.unwrapped).__module__.startswith(("gymnasium.", "ale_py.")),
        render_obstacle=rendering.unrecordable_reason(spec.env),
        native_obstacle="" if isinstance(world, CompiledEnv) else world,
        launch_problems=list(launch_problems),
    )


def _digest_of_source(kind: type) -> str:
    try:
        return hashlib.sha256(Path(inspect.getfile(kind)).read_bytes()).hexdigest()
    except (OSError, TypeError):  # it has no file
        return ""
