"""The REST API, under /api/v1/."""

from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse
from ninja import NinjaAPI

from triga import __version__
from triga.webapp.accounts import api as accounts
from triga.webapp.accounts.auth import BrowserAuth, TokenAuth, token_or_session_required
from triga.webapp.conflicts import Conflict
from triga.webapp.controller import worker_api
from triga.webapp.experiments import api as experiments
from triga.webapp.experiments import outside_api, upload_api
from triga.webapp.metrics import api as metrics
from triga.webapp.pool import api as pool
from triga.workers.problems import BadInput

api = NinjaAPI(
    title="Triga",
    version=__version__,
    urls_namespace="api",
    auth=[TokenAuth(), BrowserAuth()],
    docs_url=None,
    docs_decorator=token_or_session_required,
)
api.add_router("", experiments.router, tags=["experiments"])
api.add_router("", upload_api.router, tags=["uploads"])
api.add_router("", outside_api.router, tags=["other tools"])
api.add_router("", accounts.router, tags=["projects"])
api.add_router("", metrics.router, tags=["metrics"])
api.add_router("", pool.router, tags=["devices"])
api.add_router("worker", worker_api.router, tags=["workers"])


@api.exception_handler(BadInput)
def bad_input(request: HttpRequest, error: BadInput) -> HttpResponse:
    problems = [problem._asdict() for problem in error.problems]
    return api.create_response(request, {"detail": str(error), "problems": problems}, status=422)


@api.exception_handler(PermissionDenied)
def forbidden(request: HttpRequest, error: PermissionDenied) -> HttpResponse:
    return api.create_response(request, {"detail": str(error)}, status=403)


@api.exception_handler(Conflict)
def conflict(request: HttpRequest, error: Conflict) -> HttpResponse:
    return api.create_response(request, {"detail": str(error)}, status=409)
