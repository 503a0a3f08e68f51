from functools import cached_property
from typing import Any, NamedTuple

from django.conf import settings
from django.db import models
from django.urls import reverse
from django.utils.text import slugify

from triga.core import checkpoints, protocol, spec_review
from triga.core.spec import Spec
from triga.core.stages import RunStage
from triga.kernels.fpga.design import BitstreamRequirement
from triga.webapp.experiments.runs import speed as pace
from triga.webapp.experiments.states import ACTIVE_STATES, RESUMABLE_STATES, State
from triga.webapp.scheduling.feasibility import MemoryFootprint
from triga.webapp.scheduling.placement.probed_workload import ProbedWorkload
from triga.webapp.scheduling.placement.types import PlacedRole, Placement
from triga.webapp.scheduling.resources import Resources


class Code(models.Model):
    """A snapshot of code that a project sent or, with no project, of the source of a host's --env-module."""

    project = models.ForeignKey("accounts.Project", models.PROTECT, null=True, related_name="+")
    digest = models.CharField(max_length=64)
    file = models.FileField(max_length=200, blank=True)  # blank where an uploaded run gave only the digest
    size = models.PositiveBigIntegerField()
    sent = models.DateTimeField(auto_now=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "digest"], name="one_copy_of_code")]

    def __str__(self) -> str:
        return self.digest[:12]


class StartingWeights(models.Model):
    """The weights that `init_from` named, as they were when an experiment was launched."""

    project = models.ForeignKey("accounts.Project", models.PROTECT, related_name="+")
    digest = models.CharField(max_length=64)  # SHA-256 of the file; blank for those that release 0.1.0 launched
    file = models.FileField(max_length=200, db_index=True)  # shared with the artifact for as long as that exists
    algorithm = models.CharField(max_length=120)
    step = models.PositiveBigIntegerField()

    def __str__(self) -> str:
        return self.digest[:12] or f"step {self.step:,}"


class Experiment(models.Model):
    project = models.ForeignKey("accounts.Project", models.PROTECT, related_name="experiments")
    name = models.CharField(max_length=120)
    document = models.JSONField()  # the spec, with every default filled in
    owner = models.ForeignKey(settings.AUTH_USER_MODEL, models.SET_NULL, null=True, related_name="experiments")
    created = models.DateTimeField(auto_now_add=True)
    code = models.ForeignKey(Code, models.PROTECT, null=True, related_name="experiments")
    code_modules = models.JSONField(default=list)
    # The source of the host's --env-module that registers its environment, as it was at launch.
    module_snapshot = models.ForeignKey(Code, models.PROTECT, null=True, related_name="module_experiments")
    starting_weights = models.ForeignKey(StartingWeights, models.PROTECT, null=True, related_name="experiments")
    return_metric = models.CharField(max_length=200, blank=True)  # names the return, where Triga did not train it
    source = models.CharField(max_length=10, blank=True)  # imported or logged, where Triga did not train it
    repeats = models.ForeignKey("Run", models.SET_NULL, null=True, related_name="+")
    notes = models.TextField(blank=True)
    archived = models.BooleanField(default=False)
    in_study = models.BooleanField(default=False)  # a sweep or a pipeline made it

    # What admission found. An uploaded experiment has not been through it.
    needs_digest = models.CharField(max_length=64, blank=True)  # the same for those that the same devices suit
    replay_bytes = models.PositiveBigIntegerField(default=0)
    working_bytes = models.PositiveBigIntegerField(default=0)
    runs_users_code = models.BooleanField(default=True)
    probed = models.JSONField(null=True)  # its traits

    class Meta:
        ordering = ["-pk"]

    def __str__(self) -> str:
        return self.name

    def get_absolute_url(self) -> str:
        return reverse("experiment", args=[self.pk])

    @cached_property
    def spec(self) -> Spec:
        return Spec.model_validate(self.document)

    @property
    def current_document(self) -> dict[str, Any]:
        """Its spec, with the steps of the seed that has been trained furthest."""
        steps = self.runs.aggregate(most=models.Max("steps_wanted"))["most"]
        return {**self.document, "steps": steps or self.document["steps"]}

    @property
    def tag_names(self) -> list[str]:
        return [tag.name for tag in self.tags.all()]

    @property
    def exports_to_onnx(self) -> bool:
        return not (self.source or self.spec.has_plugin_network)

    @property
    def traits(self) -> ProbedWorkload:
        return ProbedWorkload.model_validate(self.probed)

    @property
    def warnings(self) -> list[str]:
        """How its runs will differ from what its spec suggests. It must have been admitted."""
        return spec_review.warnings(self.spec, self.traits.shapes)

    @property
    def board_requirements(self) -> BitstreamRequirement:
        """Of a board."""
        return self.traits.shapes.fpga_requirements if self.probed else BitstreamRequirement()

    @property
    def footprint(self) -> MemoryFootprint:
        return MemoryFootprint(self.replay_bytes, self.working_bytes)

    @property
    def code_project(self) -> str | None:
        return self.project.name if self.code_id else None

    @property
    def module_digest(self) -> str | None:
        return self.module_snapshot.digest if self.module_snapshot else None

    @property
    def code_for_workers(self) -> protocol.ProjectSnapshot | protocol.ModuleSnapshot | None:
        if self.module_digest:
            return protocol.ModuleSnapshot(digest=self.module_digest)
        return protocol.ProjectSnapshot(project=self.project.name, modules=self.code_modules) if self.code_id else None


class Tag(models.Model):
    experiment = models.ForeignKey(Experiment, models.CASCADE, related_name="tags", db_index=False)
    name = models.CharField(max_length=40)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["experiment", "name"], name="one_of_each_tag")]
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name


class StageResult(NamedTuple):
    """What a run scored at the end of a stage. Only results with equal `totals` come from the same training."""

    totals: tuple[int, ...]  # of each stage up to this one, such as (10_000, 20_000)
    eval_mean: float | None
    last_return: float | None


class Run(models.Model):
    experiment = models.ForeignKey(Experiment, models.CASCADE, related_name="runs")
    seed = models.PositiveBigIntegerField()
    steps_wanted = models.PositiveBigIntegerField()  # the total of its current stage
    earlier_stages = models.JSONField(default=list)  # each is a Stage
    segments = models.JSONField(default=list)  # each is a Segment
    later_totals = models.JSONField(default=list)  # of the stages that follow when the current one finishes
    origin = models.CharField(max_length=64, blank=True, db_index=True)  # identifies one that `triga sync` uploaded

    state = models.CharField(max_length=10, choices=State, default=State.QUEUED, db_index=True)
    reason = models.TextField(blank=True)
    cause = models.CharField(max_length=20, blank=True)
    traceback = models.TextField(blank=True)
    started = models.DateTimeField(null=True)
    ended = models.DateTimeField(null=True)

    priority = models.IntegerField(default=0)
    place = models.PositiveIntegerField(null=True)  # in line
    promised = models.BooleanField(default=False)  # others are making room for it
    setback = models.TextField(blank=True)  # why it is in the queue again
    restarts = models.PositiveSmallIntegerField(default=0)  # after faults, since a person last queued it
    failed_on = models.PositiveBigIntegerField(null=True)  # the host that a restart avoids, if it can

    # What its study asks of it.
    held = models.BooleanField(default=False)  # out of the pool's queue, until its turn in the plan
    planned_on = models.PositiveBigIntegerField(null=True)  # the device
    due = models.DateTimeField(null=True)  # past which it has overrun the plan
    halt_at = models.PositiveBigIntegerField(null=True)  # the step at which it is evaluated, and stops
    halt_mean = models.FloatField(null=True)
    only_evaluates = models.BooleanField(default=False)
    is_disposable = models.BooleanField(default=False)  # once it has finished, no step goes on from it
    is_brief = models.BooleanField(default=False)  # it is sent while another still has its core

    # What it really ran on, as its runner reported.
    device_name = models.CharField(max_length=110, blank=True)
    device_model = models.CharField(max_length=200, blank=True)
    backend = models.CharField(max_length=10, blank=True)
    backend_reason = models.TextField(blank=True)
    native_env = models.BooleanField(default=False)
    native_env_reason = models.TextField(blank=True)
    versions = models.JSONField(default=dict)
    emulated = models.BooleanField(default=False)  # a role has been on the FPGA emulator, so its speed means nothing
    placement = models.JSONField(default=dict)  # of its latest attempt, with the composer's predictions
    pulse = models.JSONField(null=True)  # how the roles of a split one are doing

    step = models.PositiveBigIntegerField(default=0)
    updates = models.PositiveBigIntegerField(default=0)
    train_seconds = models.FloatField(default=0)
    eval_mean = models.FloatField(null=True)  # the final evaluation of the last stage that finished
    replay_lost_at = models.PositiveBigIntegerField(null=True)  # the step at which it first resumed without its replay
    stalled_since = models.DateTimeField(null=True)  # when it last made progress, while it makes none
    sparkline = models.JSONField(default=list)  # a few [step, return] pairs, so that a list reads no metrics
    last_return = models.FloatField(null=True)  # the sparkline's, to sort by
    heard = models.DateTimeField(null=True)  # from the script that logs it
    paced_since = models.DateTimeField(null=True)  # when its attempt began to train, and at which step
    paced_from = models.PositiveBigIntegerField(default=0)
    pace_samples = models.JSONField(default=list)  # of its current attempt, as pace.py takes them
    cursor = models.PositiveBigIntegerField(default=0)  # counts the broadcasts about it

    class Meta:
        constraints = [models.UniqueConstraint(fields=["experiment", "seed"], name="one_run_per_seed")]
        ordering = ["pk"]

    def __str__(self) -> str:
        return f"{self.experiment} · seed {self.seed}"

    def get_absolute_url(self) -> str:
        return reverse("run", args=[self.pk])

    @property
    def composed(self) -> Placement | None:
        return Placement.model_validate(self.placement) if self.placement else None

    @property
    def seats(self) -> list[PlacedRole]:
        return placement.roles if (placement := self.composed) else []

    @property
    def active(self) -> bool:
        return self.state in ACTIVE_STATES

    @property
    def display_state(self) -> str:
        return "stalled" if self.stalled_since and self.state != State.STOPPING else self.state

    @property
    def name_suffix(self) -> str:
        """Follows its name in a figure or a table that may leave the page."""
        return " (FPGA emulator)" * self.emulated

    @property
    def score(self) -> float | None:
        """Where it finished or halted."""
        return self.eval_mean if self.state == State.FINISHED else self.halt_mean

    @property
    def stages(self) -> list[RunStage]:
        """Those that are over, earliest first."""
        return [RunStage.model_validate(stage) for stage in self.earlier_stages]

    @property
    def stage_totals(self) -> list[int]:
        """The totals of steps, one for each stage, with which another run trains as this one does."""
        return [*(stage.steps for stage in self.stages if stage.finished), self.steps_wanted, *self.later_totals]

    @property
    def eval_steps(self) -> int | None:
        """The total of steps of the stage that `eval_mean` is the result of."""
        results = self.stage_results
        return results[-1].totals[-1] if results and self.eval_mean is not None else None

    @property
    def stage_results(self) -> list[StageResult]:
        """One for each stage that has finished, earliest first."""
        results, totals = [], []
        for stage in self.stages:
            totals.append(stage.steps)
            if stage.finished:
                results.append(StageResult(tuple(totals), stage.eval_mean, stage.last_return))
        if self.state == State.FINISHED:
            results.append(StageResult((*totals, self.steps_wanted), self.eval_mean, self.last_return))
        return results

    @property
    def total_steps(self) -> int:
        """Its last round may take it a little past the spec's."""
        return max(self.step, self.steps_wanted)

    @property
    def seconds_left(self) -> float | None:
        """An estimate, from its recent speed. Until it has made updates, it is from the composer's prediction."""
        if self.state != State.RUNNING or self.stalled_since:
            return None
        last_step = max([self.total_steps, *self.later_totals])
        if speed := pace.steps_per_second(self.pace_samples):
            return (last_step - self.step) / speed
        predicted = self.placement.get("steps_per_second")
        if not predicted:
            return None
        learning_starts = min(self.experiment.document["hyperparameters"].get("learning_starts") or 0, last_step)
        if 0 < self.step < learning_starts:  # the steps up to there make no updates, so they are as fast as the last
            random_play = (learning_starts - self.step) * self.train_seconds / self.step
            return float(random_play + (last_step - learning_starts) / predicted)
        return float((last_step - self.step) / predicted)

    @property
    def can_resume(self) -> bool:
        return self.state in RESUMABLE_STATES and not self.experiment.source

    @property
    def file_stem(self) -> str:
        return f"{slugify(self.experiment.name) or 'run'}-seed-{self.seed}"


class Transition(models.Model):
    run = models.ForeignKey(Run, models.CASCADE, related_name="transitions")
    state = models.CharField(max_length=10, choices=State)
    reason = models.TextField(blank=True)
    time = models.DateTimeField(auto_now_add=True)

    class Meta:
        ordering = ["pk"]

    def __str__(self) -> str:
        return self.state


class Attempt(models.Model):
    """One try at a run. While it has not ended, it holds its reservation.

    Each other role of a split run is one too, under the learner's, with its own host, lease and events.
    """

    run = models.ForeignKey(Run, models.CASCADE, related_name="attempts")
    device = models.ForeignKey("pool.Device", models.SET_NULL, null=True, related_name="attempts")
    device_name = models.CharField(max_length=110)
    role = models.CharField(max_length=20, default=protocol.FUSED)
    lead = models.ForeignKey("self", models.CASCADE, null=True, related_name="parts")
    secret = models.CharField(max_length=64, blank=True)  # a lead's: the key of its run's links
    spans_hosts = models.BooleanField(default=False)
    endpoint = models.JSONField(null=True)
    convoy = models.PositiveBigIntegerField(null=True, db_index=True)  # one of those that share it holds for all
    is_vacant = models.BooleanField(default=False, db_index=True)  # it has ended, and is to be replaced
    created = models.DateTimeField(auto_now_add=True)
    claimed = models.DateTimeField(null=True)
    ended = models.DateTimeField(null=True, db_index=True)
    lease_until = models.DateTimeField()
    stored = models.JSONField(default=dict)  # for each role, the number of its last stored event
    then = models.CharField(max_length=10, choices=State, blank=True)  # where its run goes once it has stopped
    outcome = models.CharField(max_length=10, choices=State, blank=True)
    core_seconds = models.FloatField(null=True)  # of a brief run, without its wait for the core

    # Its reservation, in the planner's units.
    kind = models.CharField(max_length=10)
    cores = models.PositiveIntegerField()
    memory = models.PositiveBigIntegerField()
    share = models.PositiveIntegerField()
    accelerator_memory = models.PositiveBigIntegerField()
    overtook = models.JSONField(default=list)
    asked = models.JSONField(null=True)  # the part of it that was not merely idle, where that is less

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["run"], condition=models.Q(ended=None, lead=None), name="one_live_attempt"),
            models.UniqueConstraint(fields=["lead", "role"], condition=models.Q(ended=None), name="one_live_part"),
        ]

    def __str__(self) -> str:
        return f"attempt {self.pk}"

    @property
    def demand(self) -> Resources:
        return Resources(
            self.cores, self.memory, self.kind, int(self.kind != "cpu"), self.share, self.accelerator_memory
        )


class LogLine(models.Model):
    run = models.ForeignKey(Run, models.CASCADE, related_name="log")
    text = models.TextField(blank=True)
    warning = models.BooleanField(default=False)

    class Meta:
        ordering = ["pk"]

    def __str__(self) -> str:
        return self.text


class Artifact(models.Model):
    run = models.ForeignKey(Run, models.CASCADE, related_name="artifacts")
    name = models.CharField(max_length=100)
    step = models.PositiveBigIntegerField()
    file = models.FileField(max_length=200, db_index=True)  # a run that goes on from another's checkpoint shares it
    size = models.PositiveBigIntegerField()
    segments = models.JSONField(default=list)  # of a checkpoint: the names of the artifacts with its replay's rows

    class Meta:
        constraints = [models.UniqueConstraint(fields=["run", "name"], name="one_artifact_per_name")]
        ordering = ["-name"]

    def __str__(self) -> str:
        return self.name

    def get_absolute_url(self) -> str:
        return reverse("api:download_artifact", args=[self.run_id, self.name])

    @property
    def is_policy(self) -> bool:
        return self.name in (checkpoints.POLICY, checkpoints.BEST)

    @property
    def is_kept_policy(self) -> bool:
        return self.name.startswith("policy-")

    @property
    def title(self) -> str:
        other = "Policy" if self.is_kept_policy else "Checkpoint"
        return {checkpoints.POLICY: "Final policy", checkpoints.BEST: "Best policy"}.get(self.name, other)


class Recording(models.Model):
    """A video of a policy, from when it is asked for."""

    policy = models.OneToOneField(Artifact, models.CASCADE, related_name="recording")
    host = models.ForeignKey("pool.Host", models.SET_NULL, null=True, related_name="+")
    asked = models.DateTimeField()  # and then, answered
    outcome = models.JSONField(null=True)  # protocol.Recorded
    file = models.FileField(max_length=200, blank=True)
    size = models.PositiveBigIntegerField(default=0)

    def __str__(self) -> str:
        return f"video of {self.policy}"
