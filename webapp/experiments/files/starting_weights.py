"""The weights that `init_from` names. They are fixed at launch, whatever becomes of the run that they came from."""

import hashlib

from django.db import transaction
from django.db.models import QuerySet

from triga.core.errors import BadInput
from triga.core.spec import Spec
from triga.kernels.algorithms.common.cnn import continue_first_release
from triga.kernels.algorithms.registry import require_compatible_weights
from triga.webapp.accounts.models import Project, User
from triga.webapp.common import connections
from triga.webapp.common.conflicts import Conflict
from triga.webapp.experiments.files import artifacts
from triga.webapp.experiments.models import Artifact, Experiment, StartingWeights
from triga.webapp.experiments.selectors import runs_for

_REPLACED = "The weights that init_from names were replaced or deleted just now. Launch it again."


def read(spec: Spec, user: User, project: Project, known: StartingWeights | None) -> StartingWeights | None:
    """Returns the weights of a new experiment, for `keep` to store. `known` are those of a cloned or repeated one."""
    if known:
        require_compatible_weights(known.algorithm, spec.algorithm)
        return known
    if spec.init_from is None:
        return None
    if isinstance(spec.init_from, str):
        advice = "A Stable-Baselines3 model becomes a run on the Import page, and triga submit imports one itself."
        message = f"Through the server this must be a run's number, as in its page's address. {advice}"
        raise BadInput.at("init_from", message)
    run = runs_for(user).filter(pk=spec.init_from).first()
    source = artifacts.latest_weights(spec.init_from)
    if not (run and source):
        raise BadInput.at("init_from", f"There is no run {spec.init_from} with a policy or a checkpoint.")
    algorithm = run.experiment.document["algorithm"]
    require_compatible_weights(algorithm, spec.algorithm)
    digest = _compute_digest(source)
    return StartingWeights(project=project, digest=digest, file=source.file.name, algorithm=algorithm, step=source.step)


def with_networks_of_source(spec: Spec, user: User) -> Spec:
    """Weights of release 0.1.0 keep the networks that they had, so the spec must ask the pool for those."""
    run = runs_for(user).filter(pk=spec.init_from).first() if isinstance(spec.init_from, int) else None
    if not run:
        return spec
    settings = continue_first_release(spec.hyperparameters, run.experiment.document.get("hyperparameters", {}))
    return Spec.model_validate(spec.model_dump() | {"hyperparameters": settings})


def _compute_digest(artifact: Artifact) -> str:
    connections.release_connection()
    digest = hashlib.sha256()
    try:
        with artifact.file.open("rb") as file:
            for block in file.chunks():
                digest.update(block)
    except FileNotFoundError:
        raise Conflict(_REPLACED) from None
    return digest.hexdigest()


def keep(weights: StartingWeights | None, project: Project) -> StartingWeights | None:
    """Returns the project's row for these weights. Call it in the transaction that stores the launch."""
    if not weights:
        return None
    file = weights.file.name
    if not (Artifact.objects.filter(file=file).exists() or StartingWeights.objects.filter(file=file).exists()):
        raise Conflict(_REPLACED)
    defaults = {"digest": weights.digest, "algorithm": weights.algorithm, "step": weights.step}
    row, _ = StartingWeights.objects.get_or_create(project=project, file=file, defaults=defaults)
    return row


def require_kept(experiment: Experiment) -> None:
    """The weights are missing if the run was uploaded, or if release 0.1.0 launched it from a run that has changed."""
    if experiment.document["init_from"] is not None and not experiment.starting_weights_id:
        raise Conflict(
            f"The server does not have the weights that {experiment} started from, so no other run can start as it "
            "did. Clone it, and name a run in init_from."
        )


@transaction.atomic
def discard_unused(candidates: QuerySet[StartingWeights]) -> None:
    for weights in candidates.filter(experiments=None, steps=None):
        weights.delete()
        artifacts.discard_if_unused(weights.file.name or "")
