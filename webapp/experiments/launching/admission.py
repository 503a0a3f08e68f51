"""Refusing, before it queues, an experiment that the pool cannot run."""

import copy
import json

from django.db import transaction
from django.db.models import F, Model

from triga.core.errors import BadInput, Problem, did_you_mean
from triga.core.protocol import ProbeAnswer
from triga.core.spaces import is_atari_id
from triga.core.spec import Spec
from triga.core.units import format_size
from triga.kernels.algorithms.registry import BUILT_IN_ALGORITHMS
from triga.webapp.accounts.services import digest
from triga.webapp.common.conflicts import Conflict
from triga.webapp.experiments.files import module_snapshots
from triga.webapp.experiments.launching import probes
from triga.webapp.experiments.launching.placing import Placer
from triga.webapp.experiments.models import Experiment
from triga.webapp.experiments.selectors import reload_experiment
from triga.webapp.pool import selectors
from triga.webapp.pool.models import Host
from triga.webapp.scheduling import wait_reasons
from triga.webapp.scheduling.capacity import FreeCapacity
from triga.webapp.scheduling.feasibility import MUST_SPLIT, FeasibilityChecker
from triga.webapp.scheduling.placement.probed_workload import ProbedWorkload
from triga.webapp.scheduling.resources import MILLI, PoolHost, Resources

_MOST_HOSTS_ASKED = 5
_PLACED_BY = {"env", "algorithm", "wrappers", "backend", "native_env", "env_processes", "placement", "resources"}


def admit(experiment: Experiment, steps: int | None = None) -> ProbeAnswer:
    """Asks a worker about its environment, and admits it by the answer. Raises BadInput."""
    spec = experiment.spec
    if ":" in spec.env:
        raise BadInput.at(
            "env",
            "The module:Id form would let a spec import any module. "
            "Start the worker with --env-module, and give the id alone.",
        )
    if spec.backend == "opencl" or spec.native_env is True:
        _require_kernel(spec)

    answer = _probe(experiment, selectors.read_hosts())
    if answer.launch_problems and not (experiment.pk or experiment.repeats_id):
        raise BadInput(*[Problem(field, cause) for field, cause in answer.launch_problems])
    if answer.module_digest and not (experiment.pk or experiment.module_snapshot):
        experiment.module_snapshot = module_snapshots.for_launch(answer.module_digest, spec.env)
    admit_with_answer(experiment, answer, selectors.read_hosts(), steps)
    return answer


def admit_with_answer(
    experiment: Experiment, answer: ProbeAnswer, pool: list[PoolHost], steps: int | None = None
) -> None:
    """It waits for no worker. Raises BadInput."""
    set_requirements(experiment, answer, steps)
    _require_fit(experiment, pool)


def set_requirements(experiment: Experiment, answer: ProbeAnswer, steps: int | None = None) -> None:
    """Fills in what it needs of the pool, and a plug-in's defaults. Raises BadInput."""
    spec = experiment.spec
    assert answer.spaces
    if spec.algorithm in BUILT_IN_ALGORITHMS:
        config = spec.settings.config(answer.spaces, steps or spec.steps, seed=0)
        shapes = spec.settings.shapes(config)
        experiment.replay_bytes, experiment.working_bytes = _storable(config.replay_bytes, config.working_bytes)
    else:
        assert answer.shapes
        shapes, filled = answer.shapes, answer.hyperparameters or {}
        # A study's trials have the answer that was given for its spec.
        experiment.document["hyperparameters"] = filled | (spec.hyperparameters if experiment.in_study else {})
        experiment.replay_bytes, experiment.working_bytes = _storable(answer.replay_bytes, answer.working_bytes)
    if (field := spec.field_requiring_compiled_env) and answer.native_obstacle:
        raise BadInput.at(field, f"It needs the environment inside the kernel. {answer.native_obstacle}")
    if spec.fpga_roles - {"replay", "sum_tree"} and shapes.fpga_requirements.obstacle:
        raise BadInput.at("backend", shapes.fpga_requirements.obstacle)
    experiment.runs_users_code = bool(experiment.code_id) or spec.uses_plugins or not answer.is_gymnasiums
    experiment.probed = ProbedWorkload.from_probe(
        spec, shapes, answer, experiment.code.digest if experiment.code else ""
    ).model_dump()
    settings = [spec.hyperparameters.get(name) for name in ("features_extractor", "precision")]
    needs = [
        spec.model_dump(include=_PLACED_BY),
        spec.together,
        *settings,
        experiment.code_project,
        experiment.module_digest,
    ]
    needs += [repr(shapes.fpga_requirements)] * bool(spec.fpga_roles or spec.pins)  # or no board is its first seat
    experiment.needs_digest = digest(json.dumps(needs))


def readmit(experiment: Experiment, steps: int) -> None:
    """More steps may fill more of its replay, and an uploaded experiment has never been admitted.

    The experiment is read again after the worker has answered, so whatever others changed meanwhile stays changed.
    """
    if experiment.probed and steps <= experiment.spec.steps:
        return
    answer = admit(experiment, steps)
    with transaction.atomic():
        stored = reload_experiment(experiment)
        reserved = stored.footprint  # somebody else may just have asked for even more steps
        at_launch = stored.probed
        set_requirements(stored, answer, steps)
        if at_launch:  # require_unedited compares with the source as it was then
            stored.probed["digest"] = at_launch["digest"]
        stored.replay_bytes = max(stored.replay_bytes, reserved.replay)
        stored.working_bytes = max(stored.working_bytes, reserved.working)
        stored.save()


def require_unchanged_source(experiment: Experiment) -> None:
    """For an experiment whose environment's code is not kept: an installed package, or a launch of release 0.1.0."""
    if experiment.code_id or experiment.module_snapshot_id or not experiment.probed:
        return
    # A plug-in's digest was made before its defaults were filled in, so today's would never equal it.
    if experiment.traits.is_gymnasiums or experiment.spec.algorithm not in BUILT_IN_ALGORITHMS:
        return
    today = copy.deepcopy(experiment)
    admit(today)
    if today.traits.digest != experiment.traits.digest:
        raise Conflict(
            f"The source of {experiment.spec.env} has changed since {experiment} was launched, and the earlier source "
            "was not kept. Clone it instead, or start a new run from its weights."
        )


def require_not_deleted(*rows: Model | None) -> None:
    """For the transaction that stores a launch. Its project or its code may have gone while a worker was asked."""
    for row in rows:
        if row and not type(row)._default_manager.filter(pk=row.pk).exists():
            raise Conflict(f"The {row._meta.verbose_name} {row} has just been deleted.")


def _storable(*sizes: int) -> list[int]:
    return [min(size, 2**60) for size in sizes]


def _require_kernel(spec: Spec) -> None:
    if spec.needs_torch:
        field = "backend" if spec.backend == "opencl" else "native_env"
        what = "A plug-in's algorithm or features_extractor" if spec.has_plugin_network else "That precision"
        raise BadInput.at(field, f"{what} runs only on torch. Use auto.")


def _require_fit(experiment: Experiment, pool: list[PoolHost]) -> None:
    seats = FeasibilityChecker(pool).find_devices(
        experiment.spec, experiment.code_project, experiment.board_requirements, experiment.module_digest
    )
    project = selectors.project_limits(experiment.project)
    if (must_split := seats == MUST_SPLIT) or experiment.spec.objective == "energy":
        most = min(2, project.quota.cores / MILLI)
        fit = Placer(experiment, pool).for_idle_pool(experiment.spec.steps, most, as_if_open=True)
        if reason := wait_reasons.explain_over_quota(Resources.combine(ask.resources for ask in fit.requests), project):
            raise BadInput.at("resources", reason)
        if must_split:
            return
    if isinstance(seats, Problem):
        raise BadInput(seats)
    ask = seats.build_request(experiment.spec, experiment.footprint)
    replay, working = experiment.footprint
    if "buffer_size" in experiment.spec.hyperparameters and working < seats.max_memory < replay + working:
        raise BadInput.at(
            "hyperparameters.buffer_size",
            f"The replay needs {format_size(replay)} and the networks {format_size(working)}. The largest "
            f"host that could run this has {format_size(seats.max_memory)}.",
        )
    if reason := wait_reasons.explain_too_large(ask, FreeCapacity(pool)) or wait_reasons.explain_over_quota(
        ask.resources, project
    ):
        raise BadInput.at("resources", reason)


def _probe(experiment: Experiment, pool: list[PoolHost]) -> ProbeAnswer:
    spec, code_project = experiment.spec, experiment.code_project
    seats = FeasibilityChecker(pool).find_devices(spec, code_project, module_digest=experiment.module_digest)
    preferred = () if isinstance(seats, Problem) else seats.hosts

    def has_it(host: Host) -> bool:
        if experiment.module_digest:
            return experiment.module_digest in host.module_snapshots
        return code_project in host.code_projects if code_project else spec.env in host.environments

    hosts = list(Host.objects.filter(revoked=False).order_by("closing", F("last_seen").desc(nulls_last=True)))
    has_own_code = bool(code_project or experiment.module_digest)
    # An edited module may register an id that its host has not listed yet.
    candidates = [host for host in hosts if host.online and (has_it(host) or (host.modules and not has_own_code))]
    candidates.sort(key=lambda host: (host.pk not in preferred, not has_it(host)))
    refusal: list[Problem] = []
    for host in candidates[:_MOST_HOSTS_ASKED]:
        answer = probes.probe_environment(host, experiment)
        if answer and answer.spaces:
            return answer
        if answer is None:
            silence = Problem("env", f"{host.name} gave no answer when asked to try {spec.env}. Try again.")
            refusal = refusal or [silence]
        elif answer.problems:
            refusal = [Problem(field, _naming_host(cause, host)) for field, cause in answer.problems]
            if has_it(host):
                break
    if not refusal and (offline := [host.name for host in hosts if has_it(host) and not host.online]):
        what = f"takes code from {code_project}" if code_project else f"has {spec.env}"
        raise BadInput.at("env", f"Only {', '.join(offline[:5])} {what}, and is offline. Start its worker.")
    if not refusal and has_own_code and isinstance(seats, Problem) and seats != MUST_SPLIT:
        raise BadInput(seats)
    raise BadInput(*refusal or [Problem("env", _why_absent(spec.env))])


def _naming_host(cause: str, host: Host) -> str:
    summary, newline, traceback = cause.partition("\n")
    return f"{summary} (Tried on {host.name}.){newline}{traceback}"


def _why_absent(env: str) -> str:
    if not (known := selectors.environment_ids()):
        return "No worker is online. The Devices page shows how to add one."
    mend = "Atari needs Triga's atari extra." if is_atari_id(env) else "A worker loads your own with --env-module."
    return f"No worker has {env}.{did_you_mean(env, known)} {mend}"
