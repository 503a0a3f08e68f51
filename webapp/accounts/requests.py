"""Helpers for views: the request's user, the server's URL, and showing errors as messages."""

from collections.abc import Iterator
from contextlib import contextmanager

from django.contrib import messages
from django.contrib.auth.models import AnonymousUser
from django.http import HttpRequest

from triga.core.errors import BadInput
from triga.webapp.accounts.models import User
from triga.webapp.common.conflicts import Conflict


def request_user(request: HttpRequest) -> User:
    assert not isinstance(request.user, AnonymousUser)
    return request.user


def server_url(request: HttpRequest) -> str:
    return request.build_absolute_uri("/").rstrip("/")


@contextmanager
def errors_as_messages(request: HttpRequest) -> Iterator[None]:
    """Catches bad input and conflicts, and shows them as messages on the next page."""
    try:
        yield
    except (BadInput, Conflict) as refusal:
        messages.error(request, str(refusal))
