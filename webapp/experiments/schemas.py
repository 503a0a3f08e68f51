"""The API's schemas of experiments, runs and launches, which the routes of several apps share."""

from datetime import datetime
from typing import Any

from django.db.models import QuerySet
from django.http import HttpRequest
from ninja import Field, Schema

from triga.core.documents import read_json, read_yaml
from triga.core.errors import BadInput
from triga.core.stages import RunStage
from triga.webapp.accounts import access
from triga.webapp.accounts.models import Project, User
from triga.webapp.experiments.models import Code, Experiment, Run
from triga.webapp.experiments.states import State


def request_body(schema: dict[str, Any], *content_types: str) -> dict[str, Any]:
    """Returns the `openapi_extra` of a route that parses its own body."""
    return {"requestBody": {"required": True, "content": {kind: {"schema": schema} for kind in content_types}}}


SPEC_BODY = request_body({"type": "object"}, "application/json", "application/yaml")


class RunOut(Schema):
    id: int
    experiment: int = Field(alias="experiment_id")
    name: str = Field(alias="experiment.name")
    seed: int
    status: State = Field(alias="state")
    reason: str
    priority: int
    place: int | None = Field(alias="queue_entry.position", description="The run's position, while it is queued.")
    restarts: int = Field(alias="queue_entry.restarts")
    cause: str = Field(description="Why the run failed, or why it finished before its total of steps.")
    traceback: str = Field(description="The traceback of a failure, or the stack of a stalled call.")
    stalled_since: datetime | None = Field(description="When a call to the environment began that has not returned.")
    steps: int = Field(alias="step")
    total_steps: int
    updates: int
    train_seconds: float
    eval_mean: float | None = Field(description="The final evaluation of the last stage that finished.")
    eval_steps: int | None = Field(
        description="The total of steps of that stage, or the step at which it stopped early."
    )
    stages: list[RunStage] = Field(description="The stages that are over, if the run was trained further.")
    later_totals: list[int] = Field(description="The totals of steps of the stages that follow the current one.")
    backend: str | None
    backend_reason: str = Field(alias="execution.backend_reason")
    native_env: bool = Field(alias="execution.native_env")
    native_env_reason: str = Field(alias="execution.native_env_reason")
    device: str = Field(alias="execution.device_name")
    device_model: str = Field(alias="execution.device_model")
    emulated: bool = Field(
        alias="execution.emulated", description="A role was on the FPGA emulator, so the times say nothing of a board."
    )
    versions: dict[str, str] = Field(alias="execution.versions")
    started: datetime | None
    ended: datetime | None

    @staticmethod
    def resolve_backend(run: Run) -> str | None:
        return run.execution.backend or None


class ExperimentOut(Schema):
    id: int
    project: str = Field(alias="project.name")
    code: int | None = Field(alias="code_id")
    code_digest: str | None = Field(description="The digest of the sent code, or of the host's module at launch.")
    starting_weights_digest: str | None = Field(description="The digest of the file that init_from named at launch.")
    name: str
    tags: list[str] = Field(alias="tag_names")
    notes: str
    archived: bool
    source: str = Field(description="imported or logged, if Triga did not train the experiment.")
    return_metric: str = Field(description="The metric that is the return. Blank means rollout/ep_rew_mean.")
    created: datetime
    spec: dict[str, Any] = Field(alias="document")
    runs: list[RunOut]

    @staticmethod
    def resolve_code_digest(experiment: Experiment) -> str | None:
        return experiment.code.digest if experiment.code else experiment.module_digest

    @staticmethod
    def resolve_starting_weights_digest(experiment: Experiment) -> str | None:
        weights = experiment.starting_weights
        return weights.digest if weights and weights.digest else None

    @staticmethod
    def resolve_runs(experiment: Experiment) -> QuerySet[Run]:
        return experiment.runs.with_details()


class LaunchOptions(Schema):
    project: str = Field("", description="The default is the oldest project of which you are a member.")
    priority: int = Field(0, description="Within the project, a higher priority goes first.")
    code: int | None = Field(None, description="The id of a snapshot.")
    env_module: list[str] = Field([], description="The snapshot's modules to import. By default they are searched for.")

    def destination(self, user: User) -> tuple[Project, Code | None]:
        project = access.project_to_work_in(user, self.project)
        snapshot = Code.objects.filter(project=project, pk=self.code).first() if self.code is not None else None
        if (self.code is not None or self.env_module) and not snapshot:
            raise BadInput.at("code", f"Must be the id of a snapshot that was sent to {project}.")
        return project, snapshot


def read_document(request: HttpRequest) -> Any:
    return read_json(request.body) if request.content_type == "application/json" else read_yaml(request.body)
