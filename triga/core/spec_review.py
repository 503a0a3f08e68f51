"""What is refused or said about a spec before a new experiment starts.

`parse_spec` also reads stored specs, which must keep working whatever they hold, so these checks are apart from it.
"""

from collections.abc import Iterator

from triga.core.errors import BadInput, Problem
from triga.core.placement_constraints import FUSED
from triga.core.spaces import AlgorithmShapes
from triga.core.spec import EvaluationSettings, Spec
from triga.kernels.algorithms.common.on_policy import OnPolicySettings
from triga.kernels.algorithms.common.settings import IneffectiveSetting
from triga.kernels.algorithms.registry import BUILT_IN_ALGORITHMS

_EXTRA_STEPS_WORTH_SAYING = 0.01  # as a share of the steps that were asked for


def refuse_ineffective_settings(spec: Spec) -> None:
    problems = ineffective_settings(spec)
    if problems:
        raise BadInput(*problems)


def ineffective_settings(spec: Spec) -> list[Problem]:
    """The settings that are not at their default, and would do nothing however long the run were."""
    problems = [
        Problem(f"hyperparameters.{each.name}", each.message) for each in changed_ineffective_hyperparameters(spec)
    ]
    return [*problems, *_ineffective_fields(spec)]


def ineffective_hyperparameters(spec: Spec) -> list[IneffectiveSetting]:
    """Also those at their default. A plug-in's code may use any setting in its own way, so it has none."""
    if spec.algorithm not in BUILT_IN_ALGORITHMS:
        return []
    first_for_each: dict[str, IneffectiveSetting] = {}
    for each in spec.settings.ineffective_settings():
        first_for_each.setdefault(each.name, each)
    return list(first_for_each.values())


def changed_ineffective_hyperparameters(spec: Spec) -> list[IneffectiveSetting]:
    found = [each for each in ineffective_hyperparameters(spec) if not _is_default(spec, each.name)]
    if spec.init_from is not None:  # The weights that it starts from must have been trained with the same activation.
        return [each for each in found if each.name != "activation_fn"]
    return found


def replaced_by_starting_weights(spec: Spec) -> list[str]:
    """The hyperparameters that only set first weights, where init_from gives those instead."""
    if spec.init_from is None or spec.algorithm not in BUILT_IN_ALGORITHMS:
        return []
    names: list[str] = [name for name in ("ortho_init", "log_std_init") if name in spec.hyperparameters]
    if spec.algorithm == "sac" and str(spec.hyperparameters["ent_coef"]).startswith("auto_"):
        names.append("ent_coef")
    return names


def warnings(spec: Spec, shapes: AlgorithmShapes | None = None) -> list[str]:
    """Says how the run will differ from what its spec suggests. None of this is an error: it may be a short trial.

    A server cannot load a plug-in's settings, so it gives the `shapes` that a worker found for them.
    """
    if spec.algorithm in BUILT_IN_ALGORITHMS or shapes is None:
        settings = spec.settings
        total, of_settings = spec.total_steps, list(settings.warnings(spec.steps))
        has_rollouts = isinstance(settings, OnPolicySettings) and spec.algorithm != "a3c"
        unit = settings.steps_per_round if has_rollouts else settings.n_envs
    else:
        has_rollouts, of_settings = shapes.is_on_policy, []
        unit = shapes.steps_per_round if has_rollouts else shapes.envs
        total = -(-spec.steps // unit) * unit

    found = []
    if total - spec.steps > _EXTRA_STEPS_WORTH_SAYING * spec.steps:
        cause = "All n_envs copies step together. Lower n_envs"
        if has_rollouts:
            cause = f"It ends with a whole rollout, and n_steps times n_envs is {unit:,}. Lower one of those"
        found.append(f"Each run will take {total:,} steps, not {spec.steps:,}. {cause}, to end sooner.")
    found += of_settings
    for field, interval in (("evaluation.every", spec.evaluation.every), ("log_every", spec.log_every)):
        if interval and interval > total:
            found.append(f"{field} will have no effect: it is {interval:,}, and the run has {total:,} steps.")
    for name in replaced_by_starting_weights(spec):
        if not _is_default(spec, name):
            found.append(f"{name} will not set the first weights, since those come from init_from.")
    return found


def local_warnings(spec: Spec) -> list[str]:
    """For `triga train`, which takes the same spec as a pool does, and reserves nothing."""
    found = []
    if spec.resources.cores and not spec.must_split:
        found.append("resources.cores has an effect only in a pool. Here, give --threads.")
    if spec.resources.memory:
        found.append("resources.memory has an effect only in a pool. Here, nothing limits the run's memory.")
    if (spec.resources.gpu or spec.resources.gpu_memory) and not spec.pins:
        found.append("resources puts a run on a GPU only in a pool. Here, give placement: gpu0.")
    if spec.objective == "energy" and not spec.must_split:
        found.append("objective has an effect only in a pool. Here, give the placement that triga plan prints.")
    return found


def _is_default(spec: Spec, name: str) -> bool:
    return bool(getattr(spec.settings, name) == type(spec.settings).model_fields[name].default)


def _ineffective_fields(spec: Spec) -> Iterator[Problem]:
    videos = spec.evaluation.videos
    if spec.evaluation.every == 0 and videos not in (0, 1, EvaluationSettings().videos):
        message = "With evaluation.every: 0 there is only the last policy to keep. Raise that, or leave this out."
        yield Problem("evaluation.videos", message)
    if spec.together is True and len(spec.seeds) == 1:
        message = "This has no effect with one seed. Give more seeds, or native_env: true for the kernel's environment."
        yield Problem("together", message)
    roles = (FUSED,) if FUSED in spec.constraints else ("actor", "learner")
    own_backends = {spec.constraints[role].backend if role in spec.constraints else "auto" for role in roles}
    if spec.backend != "auto" and own_backends.isdisjoint({"auto", spec.backend}):
        message = f"This has no effect, as placement gives {' and '.join(roles)} another back end. Keep one of the two."
        yield Problem("backend", message)
