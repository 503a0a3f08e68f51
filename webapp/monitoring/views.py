"""The /metrics route for Prometheus."""

from django.contrib.auth.decorators import login_not_required
from django.http import HttpRequest, HttpResponse
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_safe
from prometheus_client.exposition import generate_latest

from triga.webapp.accounts.auth import TokenAuth
from triga.webapp.monitoring.collector import PoolCollector

_TEXT_FORMAT = "text/plain; version=0.0.4; charset=utf-8"
_REFUSAL = "Authorization: must be Bearer and an operator's API token.\n"


@login_not_required
@require_safe
@never_cache
def metrics(request: HttpRequest) -> HttpResponse:
    """Only operators may read it, since it covers every project."""
    user = TokenAuth()(request)
    if not (user and user.is_superuser):
        return HttpResponse(_REFUSAL, "text/plain", status=401, headers={"WWW-Authenticate": "Bearer"})
    return HttpResponse(generate_latest(PoolCollector()), _TEXT_FORMAT)
