"""Answers a probe, inside a runner: which environments and plug-ins this host has, and whether a spec works here."""

import contextlib
import hashlib
import inspect
import time
from pathlib import Path

from triga.core.errors import BadInput
from triga.core.protocol import PROBE_SECONDS, EnvironmentCatalogue, PluginCatalogue, ProbeAnswer, ProbeRequest
from triga.core.spec import CURRICULUM_NEEDS_GYMNASIUM, Spec
from triga.kernels.algorithms.registry import BUILT_IN_ALGORITHMS
from triga.workers.daemon.runners.plugin_probing import examine_plugin
from triga.workers.envs import check, compiled, loading
from triga.workers.envs.user_code import imports, module_snapshots
from triga.workers.plugins import entry_points
from triga.workers.plugins.algorithms import describe_shadowed_plugins, load_algorithm, parse_local_spec, plugin_names
from triga.workers.policies import render_support
from triga.workers.policies.policy import build_config

_PLUGIN_SECONDS = 0.6 * PROBE_SECONDS  # Then the probe answers without knowing whether a plug-in compiles.


def probe(request: ProbeRequest, modules: list[str]) -> ProbeAnswer:
    deadline = time.monotonic() + _PLUGIN_SECONDS
    built_in_ids = set(loading.registered_ids())
    try:
        imports.import_code(request.code, modules)
    except BadInput as error:
        problem = error.problems[0].message
        environments = EnvironmentCatalogue(ids=loading.registered_ids(), modules=modules, problem=problem)
        return ProbeAnswer(environments=environments, problems=[("env", environments.problem)])
    environments = EnvironmentCatalogue(ids=loading.registered_ids(), modules=modules)
    if request.spec is None:
        _take_all_snapshots(request)
        custom_ids = [env_id for env_id in environments.ids if env_id not in built_in_ids]
        environments = environments.model_copy(update={"custom_ids": custom_ids})
        return ProbeAnswer(environments=environments, plugins=_list_plugins())
    if request.spec.env not in environments.ids and not request.code and ":" not in request.spec.env:
        return ProbeAnswer(environments=environments)
    try:
        store = None if request.code else request.snapshot_store
        snapshot = imports.take_snapshot(request.spec.env, store) if store else None
        answer = _probe_spec(parse_local_spec(request.spec.model_dump()), environments, deadline)
        return answer.model_copy(update={"module_digest": snapshot.digest if snapshot else None})
    except BadInput as error:
        return ProbeAnswer(environments=environments, problems=list(error.problems))


def _take_all_snapshots(request: ProbeRequest) -> None:
    """With these snapshots, this host can take runs that were launched through another host with the same files."""
    for module in imports.imported_modules:
        if request.snapshot_store and module.env_ids:
            with contextlib.suppress(BadInput):  # A launch of the module's environments reports this error.
                module_snapshots.take_snapshot(module, request.snapshot_store)


def _list_plugins() -> PluginCatalogue:
    schemas, problems = {}, describe_shadowed_plugins()
    for name in (*BUILT_IN_ALGORITHMS, *plugin_names()):
        try:
            schemas[name] = load_algorithm(name).settings.model_json_schema()
        except Exception as error:
            problems.append(str(error))
    extractors, wrappers = entry_points.names("extractors"), entry_points.names("wrappers")
    return PluginCatalogue(algorithms=schemas, extractors=extractors, wrappers=wrappers, problems=problems)


def _probe_spec(spec: Spec, environments: EnvironmentCatalogue, deadline: float) -> ProbeAnswer:
    env, step_time, launch_problems = check.probe_spec(spec)
    config = build_config(spec, env.spaces, env.gym_env.observation_space, seed=0) if spec.uses_plugins else None
    plugin = examine_plugin(spec, config, deadline - time.monotonic()) if config else None
    compiled_env, compiled_env_reason = compiled.find_compiled_env(env)
    if spec.curriculum:
        compiled_env, compiled_env_reason = None, CURRICULUM_NEEDS_GYMNASIUM
    env_class = type(env.gym_env.unwrapped)
    return ProbeAnswer(
        environments=environments,
        spaces=env.spaces,
        hyperparameters=spec.hyperparameters,
        replay_bytes=config.replay_bytes if config else 0,
        working_bytes=plugin.working_bytes if plugin else 0,
        shapes=plugin.shapes if plugin else None,
        has_compiled=bool(plugin and plugin.has_compiled),
        compile_problem=plugin.compile_problem if plugin else "",
        env_step=step_time.wall,
        env_busy=step_time.processor,
        env_digest=_source_digest(env_class),
        is_gymnasiums=env_class.__module__.startswith(("gymnasium.", "ale_py.")),
        render_obstacle=render_support.unrecordable_reason(spec.env),
        compiled_env_problem="" if compiled_env else compiled_env_reason,
        launch_problems=list(launch_problems),
    )


def _source_digest(env_class: type) -> str:
    try:
        return hashlib.sha256(Path(inspect.getfile(env_class)).read_bytes()).hexdigest()
    except (OSError, TypeError):  # The class has no source file.
        return ""
