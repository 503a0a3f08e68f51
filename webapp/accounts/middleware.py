from typing import Any

from django.contrib.auth.middleware import LoginRequiredMiddleware
from django.http import HttpRequest, HttpResponse


class SignInRequired(LoginRequiredMiddleware):
    """Every page needs a user, unless it opts out. The API checks its own tokens, and answers 401."""

    def process_view(self, request: HttpRequest, *arguments: Any) -> Any:
        if request.resolver_match and request.resolver_match.namespace == "api":
            return None
        redirect = super().process_view(request, *arguments)
        if redirect and "HX-Request" in request.headers:  # or the sign-in page would be swapped into a table
            return HttpResponse(status=401, headers={"HX-Refresh": "true"})
        return redirect
