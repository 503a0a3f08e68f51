"""Requires a signed-in user, and records when each API token was last used."""

from collections.abc import Callable
from typing import Any

from django.contrib.auth.middleware import LoginRequiredMiddleware
from django.http import HttpRequest, HttpResponse

from triga.webapp.accounts.auth import USED_TOKEN
from triga.webapp.accounts.services import record_use


class SignInRequired(LoginRequiredMiddleware):
    """Every page needs a user, unless it opts out. The API checks its own tokens, and answers 401."""

    def process_view(self, request: HttpRequest, *arguments: Any) -> Any:
        if request.resolver_match and request.resolver_match.namespace == "api":
            return None
        redirect = super().process_view(request, *arguments)
        if redirect and "HX-Request" in request.headers:  # htmx would swap the sign-in page into a table.
            return HttpResponse(status=401, headers={"HX-Refresh": "true"})
        return redirect


def record_token_use(get_response: Callable[[HttpRequest], Any]) -> Callable[[HttpRequest], Any]:
    """Writes only once the response has been sent, so that a request which reads never waits for a writer."""

    def middleware(request: HttpRequest) -> Any:
        response = get_response(request)
        close = response.close

        def record_and_close() -> None:
            record_use(request.META[USED_TOKEN])
            close()

        if USED_TOKEN in request.META:
            response.close = record_and_close
        return response

    return middleware
