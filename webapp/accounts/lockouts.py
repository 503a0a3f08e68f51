"""The limit on guessing passwords. django-axes keeps the count, in the database, which every web process shares."""

import ipaddress
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import accumulate
from typing import Any, NamedTuple

from axes.handlers.database import AxesDatabaseHandler
from axes.helpers import get_client_username
from axes.models import AccessAttempt
from django.conf import settings
from django.db import transaction
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils import timezone

from triga.core.errors import BadInput, shorten
from triga.webapp.accounts import access, audit
from triga.webapp.accounts.models import User

TRIES_AT_A_NAME, TRIES_FROM_AN_ADDRESS = 5, 30
_UNKNOWN_ADDRESS = "::"


class SignInLock(NamedTuple):
    address: str
    username: str | None  # None locks every name.
    until: datetime


class LockoutHandler(AxesDatabaseHandler):
    """Counts each try before its password is checked, and forgives it if the password was right.

    Axes itself has only one limit, and counts a try after it has failed, so it would let a burst of tries through.
    """

    def is_locked(self, request: Any, credentials: dict[str, Any] | None = None) -> bool:
        if lock := _lock_on(request, credentials):
            request.lock = lock
        else:
            super().user_login_failed(None, credentials or {}, request)
            request.lock = _lock_on(request, credentials, spare=1)  # Other tries may have been counted meanwhile.
        return request.lock is not None

    def user_login_failed(self, sender: Any, credentials: dict[str, Any], request: Any = None, **more: Any) -> None:
        if not request.lock and (lock := _lock_on(request, credentials)):
            request.lock = lock
            audit.record(audit.SYSTEM, f"stopped sign-ins from {lock.address} as {_display_name(lock.username)}")
        request.axes_locked_out = request.lock is not None


def address_of(request: HttpRequest) -> str:
    """The address never comes from a header. Whoever has one IPv6 address has its whole /64, so those count as one."""
    try:
        address = ipaddress.ip_address(request.META.get("REMOTE_ADDR", "").partition("%")[0])
    except ValueError:
        return _UNKNOWN_ADDRESS
    if isinstance(address, ipaddress.IPv4Address) or address.is_loopback:
        return str(address)
    return str(address.ipv4_mapped or ipaddress.ip_network((address, 64), strict=False).network_address)


def refusal(request: Any, *_: Any) -> HttpResponse:
    seconds = max(1, math.ceil((request.lock.until - timezone.now()).total_seconds()))
    context = {"lock": request.lock, "minutes": math.ceil(seconds / 60)}
    response = render(request, "accounts/locked.html", context, status=429)
    response["Retry-After"] = seconds
    return response


def forgive(request: HttpRequest, user: User) -> None:
    """Clears the failures after a right password that signs nobody in, as when a password is changed."""
    AccessAttempt.objects.filter(username=user.username, ip_address=address_of(request)).delete()


def in_force(by: User) -> list[SignInLock]:
    access.require_operator(by)
    rows_by_address = defaultdict(list)
    for row in _recent():
        rows_by_address[row.ip_address].append(row)
    locks = [lock for address, rows in rows_by_address.items() for lock in _locks(address, rows)]
    return [lock._replace(username=_display_name(lock.username)) if lock.username else lock for lock in locks]


@transaction.atomic
def lift(address: str, by: User) -> None:
    """Lifts the locks of an address, for every user name."""
    access.require_operator(by)
    if address not in set(_recent().values_list("ip_address", flat=True)):
        raise BadInput.at("address", f"No wrong password is counted against {shorten(address)}.")
    AccessAttempt.objects.filter(ip_address=address).delete()
    audit.record(by, f"allowed sign-ins from {address} again")


def _recent() -> QuerySet[Any]:
    """Returns the failures that have not expired, newest first. A row counts one browser's tries at one name."""
    rows: QuerySet[Any] = AccessAttempt.objects.filter(attempt_time__gt=timezone.now() - settings.AXES_COOLOFF_TIME)
    return rows.defer("get_data", "post_data").order_by("-attempt_time")


def _lock_on(request: HttpRequest, credentials: dict[str, Any] | None, spare: int = 0) -> SignInLock | None:
    address, name = address_of(request), get_client_username(request, credentials)
    locks = _locks(address, list(_recent().filter(ip_address=address)), spare)
    return max((lock for lock in locks if lock.username in (None, name)), key=lambda lock: lock.until, default=None)


def _locks(address: str, rows: Sequence[Any], spare: int = 0) -> Iterator[SignInLock]:
    """A lock lasts until so many tries have expired that the rest are under its limit. `spare` raises the limits."""
    for name in (None, *dict.fromkeys(row.username for row in rows)):
        counted = [row for row in rows if name in (None, row.username)]
        limit = spare + (TRIES_FROM_AN_ADDRESS if name is None else TRIES_AT_A_NAME)
        totals = accumulate(row.failures_since_start for row in counted)
        if last := next((row for row, total in zip(counted, totals, strict=True) if total >= limit), None):
            yield SignInLock(address, name, last.attempt_time + settings.AXES_COOLOFF_TIME)


def _display_name(username: str | None) -> str:
    """Hides an unknown name, since it may be a password that was typed in the wrong field."""
    if username is None:
        return "anyone"
    return username if User.objects.filter(username=username).exists() else "an unknown name"
