"""Finds what to refuse or warn about in a spec before a new experiment starts.

These checks are apart from `parse_spec`, which also reads stored specs. Those must keep working whatever they hold.
"""

import math
from collections.abc import Iterator

from triga.core.errors import BadInput, Problem
from triga.core.placement_constraints import FUSED
from triga.core.spec import EvaluationSettings, Spec
from triga.core.stop_settings import EVALUATION_RULES
from triga.kernels.algorithms.common.settings import IneffectiveSetting
from triga.kernels.algorithms.shapes import AlgorithmShapes

_EXTRA_STEPS_TOLERANCE = 0.01  # as a fraction of the steps that were asked for


def refuse_ineffective_settings(spec: Spec) -> None:
    if problems := ineffective_settings(spec):
        raise BadInput(*problems)


def ineffective_settings(spec: Spec) -> list[Problem]:
    """Returns the settings that are not at their default, and would do nothing however long the run were."""
    settings = changed_ineffective_hyperparameters(spec)
    problems = [Problem(f"hyperparameters.{setting.name}", setting.message) for setting in settings]
    return [*problems, *_ineffective_fields(spec)]


def ineffective_hyperparameters(spec: Spec) -> list[IneffectiveSetting]:
    """Returns each hyperparameter without effect once, even if it is at its default.

    A plug-in has none, because its code may use any setting in its own way.
    """
    if spec.is_plugin:
        return []
    by_name: dict[str, IneffectiveSetting] = {}
    for setting in spec.settings.ineffective_settings():
        by_name.setdefault(setting.name, setting)
    return list(by_name.values())


def changed_ineffective_hyperparameters(spec: Spec) -> list[IneffectiveSetting]:
    changed = [setting for setting in ineffective_hyperparameters(spec) if not _is_default(spec, setting.name)]
    if spec.init_from is not None:  # The weights that it starts from must have been trained with the same activation.
        return [setting for setting in changed if setting.name != "activation_fn"]
    return changed


def replaced_by_starting_weights(spec: Spec) -> list[str]:
    """Returns the hyperparameters that only decide the initial weights, if init_from gives those instead."""
    return [] if spec.init_from is None or spec.is_plugin else spec.settings.initialisation_settings()


def warnings(spec: Spec, shapes: AlgorithmShapes | None = None) -> list[str]:
    """Says how the run will differ from what its spec suggests. None of this is an error: it may be a short trial.

    A server cannot load a plug-in's settings, so it gives the `shapes` that a worker found for them.
    """
    if spec.is_plugin and shapes is not None:
        has_rollouts = shapes.is_on_policy
        step_multiple = shapes.steps_per_round if has_rollouts else shapes.envs
        total = math.ceil(spec.steps / step_multiple) * step_multiple
        algorithm_warnings = []
    else:
        traits = spec.algorithm_entry.traits
        has_rollouts = traits.is_on_policy and not traits.is_asynchronous
        step_multiple = spec.settings.steps_per_round if has_rollouts else spec.settings.n_envs
        total = spec.total_steps
        algorithm_warnings = [warning.message for warning in spec.settings.warnings(spec.steps)]

    messages = []
    if total - spec.steps > _EXTRA_STEPS_TOLERANCE * spec.steps:
        cause = "All n_envs copies step together. Lower n_envs"
        if has_rollouts:
            cause = f"It ends with a whole rollout, and n_steps times n_envs is {step_multiple:,}. Lower one of those"
        messages.append(f"Each run will take {total:,} steps, not {spec.steps:,}. {cause}, to end sooner.")
    messages += algorithm_warnings
    for field, interval in (("evaluation.every", spec.evaluation.every), ("log_every", spec.log_every)):
        if interval and interval > total:
            messages.append(f"{field} will have no effect: it is {interval:,}, and the run has {total:,} steps.")
    messages += _stop_and_curriculum_warnings(spec)
    for name in replaced_by_starting_weights(spec):
        if not _is_default(spec, name):
            messages.append(f"{name} will not set the first weights, since those come from init_from.")
    return messages


def local_warnings(spec: Spec) -> list[str]:
    """Returns further warnings for `triga train`, which takes the same spec as a pool does but reserves nothing."""
    messages = []
    if spec.resources.cores and not spec.must_split:
        messages.append("resources.cores has an effect only in a pool. Here, give --threads.")
    if spec.resources.memory:
        messages.append("resources.memory has an effect only in a pool. Here, nothing limits the run's memory.")
    if (spec.resources.gpu or spec.resources.gpu_memory) and not spec.pins:
        messages.append("resources puts a run on a GPU only in a pool. Here, give placement: gpu0.")
    if spec.objective == "energy" and not spec.must_split:
        messages.append("objective has an effect only in a pool. Here, give the placement that triga plan prints.")
    return messages


def _stop_and_curriculum_warnings(spec: Spec) -> Iterator[str]:
    stop, curriculum = spec.stop, spec.curriculum
    if stop and stop.max_no_improvement_evals is not None and spec.evaluation.every != 0:
        needed = max(1, stop.min_evals) + stop.max_no_improvement_evals + 1
        evaluations = (spec.steps - 1) // spec.evaluation_interval
        if needed > evaluations:
            yield (
                f"stop.max_no_improvement_evals will have no effect: it needs {needed:,} evaluations, and the run has "
                f"{evaluations:,} before its end. Lower evaluation.every."
            )
    if curriculum and curriculum.steps and curriculum.move_steps[-1] >= spec.steps:
        yield (
            f"The run will not train on the curriculum's last level, which begins at step "
            f"{curriculum.move_steps[-1]:,}. It has {spec.steps:,} steps."
        )


def _is_default(spec: Spec, name: str) -> bool:
    return bool(getattr(spec.settings, name) == type(spec.settings).model_fields[name].default)


def _ineffective_fields(spec: Spec) -> Iterator[Problem]:
    videos = spec.evaluation.videos
    if spec.evaluation.every == 0 and videos not in (0, 1, EvaluationSettings().videos):
        message = "With evaluation.every: 0 there is only the last policy to keep. Raise that, or leave this out."
        yield Problem("evaluation.videos", message)
    if spec.stop:
        for name in EVALUATION_RULES:
            if spec.evaluation.every == 0 and getattr(spec.stop, name) is not None:
                yield Problem(f"stop.{name}", "This needs evaluations before the end, and evaluation.every is 0.")
        if spec.stop.min_evals and spec.stop.max_no_improvement_evals is None:
            yield Problem("stop.min_evals", "This has no effect without stop.max_no_improvement_evals.")
    curriculum = spec.curriculum
    if curriculum and curriculum.steps and curriculum.episodes != type(curriculum).model_fields["episodes"].default:
        yield Problem("curriculum.episodes", "This has no effect on a schedule of steps. It is for reward_threshold.")
    if spec.together is True and len(spec.seeds) == 1:
        message = "This has no effect with one seed. Give more seeds, or native_env: true for the compiled environment."
        yield Problem("together", message)
    constraints = spec.constraints
    roles = (FUSED,) if FUSED in constraints else ("actor", "learner")
    role_backends = {constraints[role].backend if role in constraints else "auto" for role in roles}
    if spec.backend != "auto" and role_backends.isdisjoint({"auto", spec.backend}):
        message = f"This has no effect, as placement gives {' and '.join(roles)} another back end. Keep one of the two."
        yield Problem("backend", message)
