"""Authenticates API requests, by a token or by a browser session."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from django.http import HttpRequest, JsonResponse
from ninja.security import HttpBearer, SessionAuth

from triga.webapp.accounts.models import User
from triga.webapp.accounts.services import digest, user_for_token

USED_TOKEN = "triga.used_token"  # in request.META, the digest of the token that the request came with


class TokenAuth(HttpBearer):
    def authenticate(self, request: HttpRequest, token: str) -> User | None:
        user = user_for_token(token)
        if user:
            request.META[USED_TOKEN] = digest(token)
        return user


class BrowserAuth(SessionAuth):
    def __call__(self, request: HttpRequest) -> Any:
        # Ninja checks the CSRF token first, and would answer a wrong API token with a complaint about that.
        return super().__call__(request) if request.user.is_authenticated else None


def token_or_session_required(view: Callable[..., Any]) -> Any:
    @wraps(view)
    def guarded(request: HttpRequest, **arguments: Any) -> Any:
        if request.user.is_authenticated or TokenAuth()(request):
            return view(request, **arguments)
        return JsonResponse({"detail": "Unauthorized"}, status=401)

    return guarded
