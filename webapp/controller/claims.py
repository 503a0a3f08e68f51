"""Answers a worker's claim of an attempt with all that it needs to run it."""

from django.utils import timezone

from triga.core.protocol import BatchMembership, Claim, LinkSettings, ReservedResources, Topology
from triga.core.spec import Spec
from triga.webapp.experiments.files import artifacts
from triga.webapp.experiments.models import Attempt, Run
from triga.webapp.experiments.runs import lifecycle
from triga.webapp.pool.models import Host
from triga.webapp.scheduling.resources import MILLI, SHORT_RUNS_PER_CORE

_POINTS_PER_SHORT_RUN = 20


def claim_attempt(host: Host, attempt_id: int) -> Claim | None:
    """Returns None unless the attempt is this host's, current and unclaimed, so a repeated command starts nothing."""
    unclaimed = Attempt.objects.filter(pk=attempt_id, device__in=host.devices.all(), claimed=None, ended=None)
    if not unclaimed.update(claimed=timezone.now(), lease_until=lifecycle.new_lease()):
        return None
    attempts = Attempt.objects.select_related("run__experiment__trial", "run__execution", "run__study_control")
    attempt = attempts.get(pk=attempt_id)
    run, coordinator = attempt.run, attempt.coordinator or attempt
    roles, control = run.execution.roles, run.study_control
    topology = None
    if len(roles) > 1:
        link_settings = LinkSettings(secret=coordinator.secret, spans_hosts=coordinator.spans_hosts)
        topology = Topology(assignments=list(roles), name=attempt.role, link_settings=link_settings)
    holders = [attempt]  # A batched run is told the resources of its whole batch.
    if attempt.batch_key:
        others = Attempt.objects.filter(batch_key=attempt.batch_key, ended=None).exclude(pk=attempt_id)
        holders += others.only(*lifecycle.RESERVATION_FIELDS)
    checkpoints = artifacts.checkpoints_of(run.pk).values_list("name", flat=True)
    return Claim(
        spec=_spec_to_train(run),
        seed=run.seed,
        device=attempt.device_name.partition("/")[2],
        device_name=attempt.device_name,
        reserved=_total_reserved(holders, control.is_short),
        checkpoints=list(checkpoints) if attempt is coordinator else [],
        code=run.experiment.code_for_workers,
        fastest_backend=roles[0].backend if roles and roles[0].backend != "auto" else None,
        topology=topology,
        coordinator_attempt=attempt.coordinator_id,
        batch_membership=BatchMembership(batch_id=attempt.batch_key, size=len(holders)) if attempt.batch_key else None,
        halt_at=control.halt_at,
        stage=_name_stage(run),
        only_evaluates=control.only_evaluates,
        # A worker is never told that a run is short. It is told these effects.
        waits_for_core=control.is_short,
        defers_events=control.is_short,
        skips_duplicate_best=control.is_short,
        skips_last_checkpoint=control.is_short and control.is_disposable,
    )


def _spec_to_train(run: Run) -> Spec:
    spec = run.experiment.spec.model_copy(update={"steps": run.target_steps})
    if run.study_control.is_short and not spec.log_every:
        # Spec.total_steps needs the algorithm's settings, and only a worker can load those of a plug-in.
        steps = max(spec.steps, run.experiment.workload.shapes.steps_per_round)
        return spec.model_copy(update={"log_every": max(1, steps // _POINTS_PER_SHORT_RUN)})
    return spec


def _name_stage(run: Run) -> str:
    """A sweep's trials share a name, so that a copy in a population goes on counting where its parent was."""
    trial = getattr(run.experiment, "trial", None)
    owner = f"step {trial.step_id}" if trial else f"run {run.pk}"
    return f"{owner}, stage {1 + sum(stage.finished for stage in run.stages)}"


def _total_reserved(attempts: list[Attempt], is_short: bool) -> ReservedResources:
    memory = sum(attempt.memory for attempt in attempts)
    return ReservedResources(
        cores=sum(attempt.cores for attempt in attempts) / MILLI,
        memory=memory * SHORT_RUNS_PER_CORE if is_short else memory,  # In its turn, a short run has all of it.
        share=sum(attempt.share for attempt in attempts) / MILLI,
        accelerator_memory=sum(attempt.accelerator_memory for attempt in attempts),
    )
