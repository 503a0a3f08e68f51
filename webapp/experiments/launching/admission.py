"""Refuses an experiment that the pool cannot run, before it is queued, and records what it requires."""

import copy
import json

from django.db import transaction
from django.db.models import Model

from triga.core.errors import BadInput, Problem
from triga.core.protocol import ProbeAnswer
from triga.core.units import format_size
from triga.kernels.algorithms.shapes import AlgorithmShapes
from triga.webapp.accounts.services import digest
from triga.webapp.common.conflicts import Conflict
from triga.webapp.experiments.files import module_snapshots
from triga.webapp.experiments.launching.host_search import probe_any_host
from triga.webapp.experiments.launching.placing import Placer
from triga.webapp.experiments.models import Experiment
from triga.webapp.experiments.selectors import reload_experiment
from triga.webapp.pool import selectors
from triga.webapp.scheduling import wait_reasons
from triga.webapp.scheduling.capacity import FreeCapacity
from triga.webapp.scheduling.feasibility import MUST_SPLIT, FeasibilityChecker
from triga.webapp.scheduling.placement.probed_workload import ProbedWorkload
from triga.webapp.scheduling.resources import MILLI, PoolHost, Resources

_MAX_STORED_BYTES = 2**60  # A larger size would overflow its column.
_PLACEMENT_FIELDS = {"env", "algorithm", "wrappers", "backend", "native_env", "env_processes", "placement", "resources"}


def admit(experiment: Experiment, steps: int | None = None) -> ProbeAnswer:
    """Has a worker probe the environment, and admits the experiment by the answer. Raises BadInput."""
    spec = experiment.spec
    if ":" in spec.env:
        advice = "Start the worker with --env-module, and give the id alone."
        raise BadInput.at("env", f"The module:Id form would let a spec import any module. {advice}")
    if (spec.backend == "opencl" or spec.native_env is True) and spec.needs_torch:
        field = "backend" if spec.backend == "opencl" else "native_env"
        raise BadInput.at(field, "That precision runs only on torch. Use auto.")

    answer = probe_any_host(experiment, selectors.read_hosts())
    is_new = not experiment.pk
    if answer.launch_problems and is_new and not experiment.repeated_run_id:
        raise BadInput(*[Problem(field, message) for field, message in answer.launch_problems])
    if answer.module_digest and is_new and not experiment.module_snapshot:
        experiment.module_snapshot = module_snapshots.prepare_for_launch(answer.module_digest, spec.env)
    admit_with_answer(experiment, answer, selectors.read_hosts(), steps)
    return answer


def admit_with_answer(
    experiment: Experiment, answer: ProbeAnswer, hosts: list[PoolHost], steps: int | None = None
) -> None:
    """Admits the experiment by an earlier probe, without waiting for a worker. Raises BadInput."""
    set_requirements(experiment, answer, steps)
    _require_fit(experiment, hosts)


def set_requirements(experiment: Experiment, answer: ProbeAnswer, steps: int | None = None) -> None:
    """Fills in what the experiment requires of the pool, and a plug-in's defaults. Raises BadInput."""
    spec = experiment.spec
    assert answer.spaces
    if not spec.is_plugin:
        config = spec.settings.config(answer.spaces, steps or spec.steps, seed=0)
        shapes = AlgorithmShapes.of(spec.settings, config)
        replay_bytes, working_bytes = config.replay_bytes, config.working_bytes
        # Only the worker knows an extractor's size. A study's answer is not for this trial's networks.
        if spec.has_plugin_network and answer.shapes and not experiment.in_study:
            shapes, working_bytes = answer.shapes, answer.working_bytes
    else:
        assert answer.shapes
        shapes = answer.shapes
        replay_bytes, working_bytes = answer.replay_bytes, answer.working_bytes
        hyperparameters = dict(answer.hyperparameters or {})
        if experiment.in_study:  # The answer is for the study's spec, and each trial has its own values.
            hyperparameters |= spec.hyperparameters
        experiment.document["hyperparameters"] = hyperparameters
    experiment.replay_bytes = min(replay_bytes, _MAX_STORED_BYTES)
    experiment.working_bytes = min(working_bytes, _MAX_STORED_BYTES)
    field = spec.field_requiring_compiled_env
    if field and answer.compiled_env_problem:
        raise BadInput.at(field, f"It needs the environment inside the kernel. {answer.compiled_env_problem}")
    if spec.fpga_roles - {"replay", "sum_tree"} and shapes.fpga_requirements.obstacle:
        raise BadInput.at("backend", shapes.fpga_requirements.obstacle)
    experiment.runs_users_code = bool(experiment.code_id) or spec.uses_plugins or not answer.is_gymnasiums
    code_digest = experiment.code.digest if experiment.code else ""
    experiment.probed_workload = ProbedWorkload.from_probe(spec, shapes, answer, code_digest).model_dump()
    requirements = [
        spec.model_dump(include=_PLACEMENT_FIELDS),
        spec.together,
        spec.hyperparameters.get("features_extractor"),
        spec.hyperparameters.get("precision"),
        experiment.code_project,
        experiment.module_digest,
    ]
    if spec.fpga_roles or spec.pins:  # Otherwise the run does not queue for an FPGA board.
        requirements.append(repr(shapes.fpga_requirements))
    if answer.has_compiled:  # Otherwise a plug-in queues only for devices that have torch.
        requirements.append("compiled")
    experiment.requirements_digest = digest(json.dumps(requirements))


def readmit(experiment: Experiment, steps: int) -> None:
    """Admits an experiment for more steps, which may fill more of its replay, or an uploaded one for the first time.

    The experiment is read again after the worker has answered, so whatever others changed meanwhile stays changed.
    """
    if experiment.probed_workload and steps <= experiment.spec.steps:
        return
    answer = admit(experiment, steps)
    with transaction.atomic():
        stored = reload_experiment(experiment)
        reserved = stored.footprint  # Somebody else may just have asked for even more steps.
        launch_workload = stored.probed_workload
        set_requirements(stored, answer, steps)
        if launch_workload:  # require_unchanged_source compares with the source as it was at launch.
            stored.probed_workload["digest"] = launch_workload["digest"]
        stored.replay_bytes = max(stored.replay_bytes, reserved.replay)
        stored.working_bytes = max(stored.working_bytes, reserved.working)
        stored.save()


def require_unchanged_source(experiment: Experiment) -> None:
    """Checks an environment whose code was not kept: an installed package's, or one launched by release 0.1.0."""
    if experiment.code_id or experiment.module_snapshot_id or not experiment.probed_workload:
        return
    # A plug-in's digest was made before its defaults were filled in, so a new digest would never equal it.
    if experiment.workload.is_gymnasiums or experiment.spec.is_plugin:
        return
    reprobed = copy.deepcopy(experiment)
    admit(reprobed)
    if reprobed.workload.digest != experiment.workload.digest:
        raise Conflict(
            f"The source of {experiment.spec.env} has changed since {experiment} was launched, and the earlier source "
            "was not kept. Clone it instead, or start a new run from its weights."
        )


def require_not_deleted(*rows: Model | None) -> None:
    """Call it in the transaction that stores a launch, whose project or code may have been deleted during the probe."""
    for row in rows:
        if row and not type(row)._default_manager.filter(pk=row.pk).exists():
            raise Conflict(f"The {row._meta.verbose_name} {row} has just been deleted.")


def _require_fit(experiment: Experiment, hosts: list[PoolHost]) -> None:
    spec = experiment.spec
    devices = FeasibilityChecker(hosts).find_devices(
        spec,
        experiment.code_project,
        experiment.board_requirements,
        experiment.module_digest,
        experiment.may_need_torch,
    )
    project = selectors.project_limits(experiment.project)
    must_split = devices == MUST_SPLIT
    if must_split or spec.objective == "energy":
        max_cores = min(2, project.quota.cores / MILLI)
        fitted = Placer(experiment, hosts).for_idle_pool(spec.steps, max_cores, as_if_open=True)
        resources = Resources.combine(request.resources for request in fitted.requests)
        if reason := wait_reasons.explain_over_quota(resources, project):
            raise BadInput.at("resources", reason)
    if must_split:
        return
    if isinstance(devices, Problem):
        raise BadInput(devices)
    request = devices.build_request(spec, experiment.footprint)
    replay, working = experiment.footprint
    if spec.is_off_policy and working < devices.max_memory < replay + working:
        raise BadInput.at(
            "hyperparameters.buffer_size",
            f"The replay needs {format_size(replay)} and the networks {format_size(working)}. The largest "
            f"host that could run this has {format_size(devices.max_memory)}.",
        )
    too_large = wait_reasons.explain_too_large(request, FreeCapacity(hosts))
    if reason := too_large or wait_reasons.explain_over_quota(request.resources, project):
        raise BadInput.at("resources", reason)
