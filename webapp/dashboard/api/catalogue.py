"""The routes that list what can be launched."""

from typing import Any

from ninja import Router
from ninja.pagination import paginate

from triga.webapp.dashboard.launch_form import algorithm_schemas
from triga.webapp.experiments.launching.presets import presets
from triga.webapp.pool import selectors

router = Router()


@router.get("presets", response=list[dict[str, Any]])
def list_presets(request: Any) -> Any:
    """Lists specs that work as they are."""
    return list(presets().values())


@router.get("environments", response=list[str])
@paginate
def list_environments(request: Any) -> Any:
    """Lists the environments that some worker has."""
    return selectors.environment_ids()


@router.get("algorithms", response=dict[str, dict[str, Any]])
def list_algorithms(request: Any) -> Any:
    """Gives each algorithm's hyperparameters, as a JSON schema."""
    return algorithm_schemas()
