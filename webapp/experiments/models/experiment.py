from functools import cached_property
from typing import Any

from django.conf import settings
from django.db import models
from django.urls import reverse

from triga.core import protocol, spec_review
from triga.core.curriculum_settings import CurriculumSettings
from triga.core.spec import Spec
from triga.core.stop_settings import StopSettings
from triga.kernels.fpga.design import BitstreamRequirement
from triga.webapp.experiments.models.launch_inputs import Code, StartingWeights
from triga.webapp.scheduling.feasibility import MemoryFootprint
from triga.webapp.scheduling.placement.probed_workload import ProbedWorkload

SB3_SOURCE = "sb3"


class Experiment(models.Model):
    """A spec, with one run for each seed."""

    project = models.ForeignKey("accounts.Project", models.PROTECT, related_name="experiments")
    name = models.CharField(max_length=120)
    document = models.JSONField()  # The spec, with every default filled in.
    owner = models.ForeignKey(settings.AUTH_USER_MODEL, models.SET_NULL, null=True, related_name="experiments")
    created = models.DateTimeField(auto_now_add=True)
    code = models.ForeignKey(Code, models.PROTECT, null=True, related_name="experiments")
    code_modules = models.JSONField(default=list)
    # The source of the host's --env-module that registers the environment, as it was at launch.
    module_snapshot = models.ForeignKey(Code, models.PROTECT, null=True, related_name="module_experiments")
    starting_weights = models.ForeignKey(StartingWeights, models.PROTECT, null=True, related_name="experiments")
    repeated_run = models.ForeignKey("Run", models.SET_NULL, null=True, related_name="+")  # "Run again" sets this.
    notes = models.TextField(blank=True)
    archived = models.BooleanField(default=False)
    in_study = models.BooleanField(default=False)

    # These two are blank if Triga trained the experiment.
    source = models.CharField(max_length=10, blank=True)  # "imported", "logged", or "sb3" for an imported model
    return_metric = models.CharField(max_length=200, blank=True)

    # Admission fills these in. An uploaded experiment has not been admitted.
    requirements_digest = models.CharField(max_length=64, blank=True)  # Equal digests fit the same devices.
    replay_bytes = models.PositiveBigIntegerField(default=0)
    working_bytes = models.PositiveBigIntegerField(default=0)
    runs_users_code = models.BooleanField(default=True)
    probed_workload = models.JSONField(null=True)

    class Meta:
        ordering = ["-pk"]

    def __str__(self) -> str:
        return self.name

    def get_absolute_url(self) -> str:
        return reverse("experiment", args=[self.pk])

    @cached_property
    def spec(self) -> Spec:
        return Spec.model_validate(self.document)

    @cached_property
    def stop(self) -> StopSettings | None:
        """Lists read this and `curriculum` for every row, so the spec is parsed only if it has one."""
        return self.spec.stop if not self.source and self.document.get("stop") else None

    @cached_property
    def curriculum(self) -> CurriculumSettings | None:
        return self.spec.curriculum if not self.source and self.document.get("curriculum") else None

    @property
    def current_document(self) -> dict[str, Any]:
        """The spec, with the steps of the seed that has been trained furthest."""
        steps = self.runs.aggregate(steps=models.Max("target_steps"))["steps"]
        return {**self.document, "steps": steps or self.document["steps"]}

    @property
    def tag_names(self) -> list[str]:
        return [tag.name for tag in self.tags.all()]

    @property
    def has_spec(self) -> bool:
        """Imported curves and logged runs have only a description, and no policies."""
        return self.source in ("", SB3_SOURCE)

    @property
    def is_imported_model(self) -> bool:
        return self.source == SB3_SOURCE

    @property
    def workload(self) -> ProbedWorkload:
        return ProbedWorkload.model_validate(self.probed_workload)

    @property
    def warnings(self) -> list[str]:
        """How the runs will differ from what the spec suggests. The experiment must have been admitted."""
        return [*spec_review.warnings(self.spec, self.workload.shapes), *self.workload.warnings]

    @property
    def board_requirements(self) -> BitstreamRequirement:
        return self.workload.shapes.fpga_requirements if self.probed_workload else BitstreamRequirement()

    @property
    def may_need_torch(self) -> bool:
        return self.workload.may_need_torch(self.spec) if self.probed_workload else self.spec.has_plugin_network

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
        if self.code_id:
            return protocol.ProjectSnapshot(project=self.project.name, modules=self.code_modules)
        return None


class Tag(models.Model):
    experiment = models.ForeignKey(Experiment, models.CASCADE, related_name="tags", db_index=False)
    name = models.CharField(max_length=40)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["experiment", "name"], name="one_of_each_tag")]
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name
