"""What an imported or logged experiment has in place of a spec."""

from typing import Annotated, Any

from pydantic import Field

from triga.core.documents import require_storable
from triga.core.fields import Section, Whole, validate
from triga.core.spec import MAX_STEPS, Line
from triga.webapp.accounts import audit
from triga.webapp.accounts.models import Project, User
from triga.webapp.experiments.models import Experiment

DEVICE_NAME = "outside the pool"


class ExternalRunDescription(Section):
    """It is stored as it is given, since Triga's defaults did not apply to these runs."""

    name: Annotated[Line, Field(min_length=1)]
    env: Line = ""
    algorithm: Line = ""
    steps: Whole = Field(1, ge=1, le=MAX_STEPS)
    seed: Whole = Field(1, ge=0, lt=2**32)
    hyperparameters: dict[str, Any] = {}

    def to_document(self, seeds: list[int]) -> dict[str, Any]:
        return self.model_dump(exclude={"seed"}) | {"seeds": seeds}


def parse_description(fields: Any) -> ExternalRunDescription:
    require_storable(fields)
    return validate(ExternalRunDescription, fields)


def create_experiment(
    description: ExternalRunDescription, seeds: list[int], user: User, project: Project, source: str, metric: str = ""
) -> Experiment:
    """`source` is "imported" or "logged", and `metric` names the return."""
    document = description.to_document(seeds)
    experiment = Experiment.objects.create(
        project=project, owner=user, name=description.name, document=document, source=source, return_metric=metric
    )
    audit.record(user, f"{source} {experiment} (experiment {experiment.pk})", project)
    return experiment
