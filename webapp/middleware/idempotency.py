"""Makes a request that is sent twice take effect once.

In the API, a POST or a PATCH may carry an `Idempotency-Key` header. On the pages, the key of a form that creates
something is its CSRF token, which Django masks afresh for each page, together with the form's contents. So a reload
repeats nothing, while a form that was changed after pressing Back is a new request.

The first request stores its key before it runs, and its answer afterwards. Repeats wait for that answer. A request that
is refused has changed nothing, so it frees its key.
"""

import base64
import hashlib
import json
import re
import time
import zlib
from collections.abc import Callable
from datetime import timedelta
from functools import partial
from typing import Any, NamedTuple

from cryptography.fernet import Fernet
from django.contrib import messages
from django.core.exceptions import PermissionDenied, SuspiciousOperation
from django.db import transaction
from django.http import Http404, HttpRequest, HttpResponse
from django.middleware.csrf import CSRF_TOKEN_LENGTH
from django.shortcuts import redirect, render
from django.utils import timezone
from django.utils.crypto import salted_hmac
from django.utils.deprecation import MiddlewareMixin

from triga.core.errors import BadInput
from triga.webapp.accounts.auth import TokenAuth
from triga.webapp.accounts.models import IdempotencyKey, User
from triga.webapp.api import api
from triga.webapp.common import connections
from triga.webapp.common.conflicts import Conflict

HEADER = "Idempotency-Key"
KEPT_FOR = timedelta(days=7)
LONGEST_WAIT = timedelta(seconds=60)  # from the start of the first request
_POLL_SECONDS = 0.1

# The forms that create something: by their URL's name, by their URL's action, and by their button's name.
_PAGES = ("launch", "new-study", "import", "compare")
_ACTIONS = ("again", "add-seeds")
_BUTTONS = ("make_token", "batch")
_ALREADY_SENT = "That form had already been sent, so nothing was done again. To repeat it, send it from a fresh page."

View = Callable[[], HttpResponse]


class _Answer(NamedTuple):
    status: int
    headers: dict[str, str]
    text: str = ""


class _Request:
    """The key's row, as one request sees it. `credential` is the API token or the session key that it came with."""

    def __init__(self, user: User, credential: str, key: str, contents: str) -> None:
        self._digest = _mac("key", user.pk, key).hex()
        self._request_digest = _mac("request", credential, key, contents).hex()
        self._row = IdempotencyKey.objects.filter(digest=self._digest)
        # An answer may hold a new token. Neither the database nor a backup has all that is needed to decrypt it.
        self._cipher = Fernet(base64.urlsafe_b64encode(_mac("answer", credential, key)))

    def earlier_answer(self) -> _Answer | None:
        """Returns None if this request is the first, which then holds the key. Raises BadInput or Conflict."""
        while True:
            row = self._row.filter(created__gt=timezone.now() - KEPT_FOR).first()
            if row is None:
                if self._claim():
                    return None
                continue
            if row.request_digest != self._request_digest:
                raise BadInput.at(HEADER, "That key was used for another request, or with another token.")
            if row.answer:
                return _Answer(*json.loads(zlib.decompress(self._cipher.decrypt(row.answer))))
            if row.has_crashed or timezone.now() > row.created + LONGEST_WAIT:
                raise Conflict(
                    "The same request was sent before, and is still under way or ended in a server error. "
                    "Check whether it took effect before you send it as a new one."
                )
            connections.release_connection()
            time.sleep(_POLL_SECONDS)

    def run(self, view: View, answer_of: Callable[[HttpResponse], _Answer | None]) -> HttpResponse:
        """`answer_of` gives what a repeat is told, or None if the response says that nothing was done."""
        try:
            response = view()
        except (Http404, PermissionDenied, SuspiciousOperation):
            self._row.delete()
            raise
        except Exception:
            self._row.update(has_crashed=True)
            raise
        if response.status_code >= 500:
            self._row.update(has_crashed=True)
        elif answer := answer_of(response):
            self._row.update(answer=self._cipher.encrypt(zlib.compress(json.dumps(answer).encode())).decode())
        else:
            self._row.delete()
        return response

    @transaction.atomic
    def _claim(self) -> bool:
        IdempotencyKey.objects.filter(created__lte=timezone.now() - KEPT_FOR).delete()
        return IdempotencyKey.objects.get_or_create(
            digest=self._digest, defaults={"request_digest": self._request_digest}
        )[1]


class IdempotencyMiddleware(MiddlewareMixin):
    """It must come after every other `process_view`, since it calls the view itself.

    That keeps the view and the storing of its answer in one thread, which goes on when the client has hung up.
    """

    def process_view(self, request: HttpRequest, view: Any, arguments: Any, keywords: Any) -> HttpResponse | None:
        if request.method not in ("POST", "PATCH"):
            return None
        assert request.resolver_match
        call = partial(view, request, *arguments, **keywords)
        if request.resolver_match.namespace == "api":
            return _call_api_once(request, call) if HEADER in request.headers else None
        creates = (
            request.resolver_match.url_name in _PAGES
            or keywords.get("action") in _ACTIONS
            or any(button in request.POST for button in _BUTTONS)
        )
        return _submit_form_once(request, call) if creates else None


def _call_api_once(request: HttpRequest, view: View) -> HttpResponse:
    if user := TokenAuth()(request):
        credential = request.headers["Authorization"].partition(" ")[2]
    elif isinstance(request.user, User):
        user, credential = request.user, request.session.session_key or ""
    else:
        return view()  # a host, or a stranger whom the API will refuse
    try:
        key = request.headers[HEADER]
        if not re.fullmatch(r"[ -~]{1,255}", key):
            raise BadInput.at(HEADER, "Must be 1 to 255 printable ASCII characters, such as a UUID.")
        once = _Request(user, credential, key, _contents_of(request))
        earlier = once.earlier_answer()
    except (BadInput, Conflict, SuspiciousOperation) as refusal:
        return api.on_exception(request, refusal)
    if earlier:
        headers = earlier.headers | {"Idempotent-Replayed": "true"}
        return HttpResponse(earlier.text, status=earlier.status, headers=headers)

    def answer_of(response: HttpResponse) -> _Answer | None:
        if response.status_code >= 400:
            return None
        return _Answer(response.status_code, dict(response.headers), response.content.decode())

    return once.run(view, answer_of)


def _submit_form_once(request: HttpRequest, view: View) -> HttpResponse:
    """A form has taken effect if it answers 201, or redirects without an error message. No page is stored."""
    token = request.POST.get("csrfmiddlewaretoken", "")
    if len(token) != CSRF_TOKEN_LENGTH or not isinstance(request.user, User) or "HX-Request" in request.headers:
        return view()
    contents = _contents_of(request)  # which include the token
    once = _Request(request.user, request.session.session_key or "", contents, contents)
    try:
        earlier = once.earlier_answer()
    except (BadInput, Conflict) as refusal:
        return render(request, "409.html", {"refusal": refusal}, status=409)
    if earlier:
        messages.warning(request, _ALREADY_SENT)
        return redirect(earlier.headers["Location"])
    errors_before = _count_error_messages(request)

    def answer_of(response: HttpResponse) -> _Answer | None:
        is_done = response.status_code == 201 or (
            "Location" in response and _count_error_messages(request) == errors_before
        )
        return _Answer(302, {"Location": response.get("Location", request.get_full_path())}) if is_done else None

    return once.run(view, answer_of)


def _contents_of(request: HttpRequest) -> str:
    """Returns a digest of the request, without the multipart boundary, which differs each time it is sent."""
    parts: list[Any] = [request.method, request.get_full_path(), request.content_type]
    if request.method == "POST" and request.content_type == "multipart/form-data":
        parts += request.POST.lists()
        for field, files in request.FILES.lists():
            for file in files:
                parts.append([field, file.name, hashlib.sha256(file.read()).hexdigest()])
                file.seek(0)
    else:
        parts.append(hashlib.sha256(request.body).hexdigest())
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def _count_error_messages(request: HttpRequest) -> int:
    storage: Any = messages.get_messages(request)
    count = sum(message.level == messages.ERROR for message in storage)
    storage.used = False  # so that the next page still shows them
    return count


def _mac(purpose: str, *parts: object) -> bytes:
    return salted_hmac(f"triga.idempotency.{purpose}", json.dumps(parts), algorithm="sha256").digest()
