"""The REST API, under /api/v1/."""

from collections.abc import Iterable

from django.conf import settings
from django.core.exceptions import PermissionDenied, TooManyFieldsSent, TooManyFilesSent
from django.http import HttpRequest, HttpResponse
from ninja import NinjaAPI
from ninja.errors import HttpError, ValidationError

from triga import __version__
from triga.core.errors import BadInput, Problem
from triga.webapp.accounts import api as accounts
from triga.webapp.accounts.auth import BrowserAuth, TokenAuth, token_or_session_required
from triga.webapp.common.conflicts import Conflict
from triga.webapp.comparison import api as comparison
from triga.webapp.controller import worker_api
from triga.webapp.dashboard.api import catalogue, experiments, files, runs, videos
from triga.webapp.devices import api as pool
from triga.webapp.external_runs import api as outside_api
from triga.webapp.external_runs import upload_api
from triga.webapp.metrics import api as metrics
from triga.webapp.metrics.charts import curves_api
from triga.webapp.notifications import api as notifications
from triga.webapp.projects import api as projects
from triga.webapp.studies import api as studies

api = NinjaAPI(
    title="Triga",
    version=__version__,
    urls_namespace="api",
    auth=[TokenAuth(), BrowserAuth()],
    docs_url=None,
    docs_decorator=token_or_session_required,
)
for tag, routers in {
    "experiments": (experiments.router, runs.router, files.router, catalogue.router, videos.router),
    "sweeps and pipelines": (studies.router,),
    "metrics": (metrics.router, curves_api.router, comparison.router),
    "devices": (pool.router,),
    "projects and people": (projects.router, accounts.router, notifications.router),
    "other tools": (outside_api.router,),
    "uploads": (upload_api.router,),
}.items():
    for router in routers:
        api.add_router("", router, tags=[tag])
api.add_router("worker", worker_api.router, tags=["workers"])


@api.exception_handler(BadInput)
def bad_input(request: HttpRequest, error: BadInput) -> HttpResponse:
    return _error_response(request, str(error), error.problems, 422)


@api.exception_handler(ValidationError)
def invalid_parameters(request: HttpRequest, error: ValidationError) -> HttpResponse:
    """Each error's location begins with where the value came from, and for a body goes on with the argument's name."""
    problems = []
    for detail in error.errors:
        source, *path = detail["loc"]
        field = ".".join(map(str, path[1:] if source == "body" else path))
        problems.append(Problem(field, f"{detail['msg']}."))
    return _error_response(request, error.errors, problems, 422)


@api.exception_handler(HttpError)
def http_error(request: HttpRequest, error: HttpError) -> HttpResponse:
    return _error_response(request, str(error), [Problem("", str(error))], error.status_code)


@api.exception_handler(TooManyFieldsSent)
@api.exception_handler(TooManyFilesSent)
def too_many_parts(request: HttpRequest, error: Exception) -> HttpResponse:
    fields, files = settings.DATA_UPLOAD_MAX_NUMBER_FIELDS, settings.DATA_UPLOAD_MAX_NUMBER_FILES
    detail = f"A request can have up to {fields:,} fields and {files} files."
    return api.create_response(request, {"detail": detail}, status=400)


@api.exception_handler(PermissionDenied)
def forbidden(request: HttpRequest, error: PermissionDenied) -> HttpResponse:
    return api.create_response(request, {"detail": str(error)}, status=403)


@api.exception_handler(Conflict)
def conflict(request: HttpRequest, error: Conflict) -> HttpResponse:
    return _error_response(request, str(error), error.problems, 409)


def _error_response(request: HttpRequest, detail: object, problems: Iterable[Problem], status: int) -> HttpResponse:
    body = {"detail": detail, "problems": [problem._asdict() for problem in problems]}
    return api.create_response(request, body, status=status)
