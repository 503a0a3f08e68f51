"""The Devices page."""

import math
import re
import shlex
import socket
from typing import Any
from urllib.parse import urlencode

from django.conf import settings
from django.contrib import messages
from django.core.paginator import Paginator
from django.db import transaction
from django.http import Http404, HttpRequest, HttpResponse, QueryDict
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_http_methods, require_POST

from triga.core.addresses import url_host
from triga.core.errors import BadInput
from triga.webapp.accounts import access
from triga.webapp.accounts.models import User
from triga.webapp.accounts.requests import errors_as_messages, request_user
from triga.webapp.common.form_edits import FormEdit
from triga.webapp.devices import overview, services
from triga.webapp.experiments.models import Attempt
from triga.webapp.experiments.runs.allocations import ProjectUsage, usage_by_project
from triga.webapp.pool import load_history, membership
from triga.webapp.pool.models import Device, Host

HOSTS_PER_PAGE = 20
_LABEL = re.compile(r"[^\s,]+")


@never_cache
@require_http_methods(["GET", "POST"])
def devices(request: HttpRequest) -> HttpResponse:
    if "withdraw" in request.POST:
        membership.withdraw_invitations(request_user(request))
        messages.success(request, "No earlier line works any longer. Hosts that have joined stay.")
        return _redirect_to_page(request)
    if request.method == "POST":
        return _render_page(request, 201, batch_line=_join_line(request, reusable=True))
    if "HX-Request" in request.headers:
        return render(request, "devices/hosts.html", _hosts_context(request))
    return _render_page(request)


@require_POST
def change_device(request: HttpRequest, pk: int) -> HttpResponse:
    user = request_user(request)
    access.require_operator(user)
    try:
        with transaction.atomic():
            device = get_object_or_404(Device, pk=pk)
            if "action" in request.POST:
                return _perform_action(request, device, user)
            labels = _merged_labels(device, request.POST)
            watts = FormEdit({"rated_watts": device.rated_watts_text}, request.POST)
            for field, message in watts.conflicts.items():
                raise BadInput.at(field, message)
            services.set_labels(device, labels, user)
            services.set_rated_watts(device, _parse_watts(watts.values["rated_watts"]), user)
    except BadInput as error:
        typed = {"labels": ", ".join(labels), **watts.values}
        shown = {"labels": ", ".join(device.labels), **watts.stored}
        return _render_page(request, status=422, refused=pk, typed=typed, shown=shown, error=error.problems[0])
    return _redirect_to_page(request)


@require_POST
@transaction.atomic
def change_host(request: HttpRequest, pk: int) -> HttpResponse:
    user = request_user(request)
    access.require_operator(user)
    return _perform_action(request, get_object_or_404(Host, pk=pk), user)


def _merged_labels(device: Device, posted: QueryDict) -> list[str]:
    """Applies this form's additions and removals to the stored labels, which somebody else may have changed."""
    initial = _LABEL.findall(posted.get("initial-labels", " ".join(device.labels)))
    typed = _LABEL.findall(posted.get("labels", " ".join(initial)))
    if typed == initial:
        return list(device.labels)
    kept = [label for label in typed if label in device.labels or label not in initial]
    return kept + [label for label in device.labels if label not in initial and label not in typed]


def _perform_action(request: HttpRequest, target: Device | Host, user: User) -> HttpResponse:
    with errors_as_messages(request):
        match request.POST.get("action"), target:
            case "enable", _:
                services.enable(target, user)
            case "disable", _:
                services.disable(target, user)
            case "drain" | "move" as action, _:
                services.drain(target, action == "move", user)
            case "remove", _:
                services.remove(target, user)
            case "benchmark", Device() as device:
                services.benchmark(device, user)
            case "revoke", Host() as host:
                services.revoke(host, user)
            case _:
                raise Http404
    return _redirect_to_page(request)


def _parse_watts(text: str) -> float | None:
    try:
        return float(text.strip().rstrip("Ww")) if text.strip() else None
    except ValueError:
        return math.nan  # It is then refused as out of range.


def _redirect_to_page(request: HttpRequest) -> HttpResponse:
    return redirect(f"/devices/?{request.GET.urlencode()}".rstrip("?"))


def _hosts_context(request: HttpRequest) -> dict[str, Any]:
    span = request.GET.get("span", "")
    if span not in load_history.STRIDES:
        span = "hour"
    search = request.GET.get("host", "").replace("\0", "").strip()[:80]
    hosts = Host.objects.defer("schemas", "environments")
    matching = hosts.filter(name__icontains=search).prefetch_related("devices")
    page = Paginator(matching, HOSTS_PER_PAGE).get_page(request.GET.get("page"))
    online = [host.pk for host in hosts.only("last_seen", "has_left", "revoked") if host.online]
    offered = list(Device.objects.filter(host__in=online, present=True).order_by().values_list("kind", "cores"))
    usage = [sum(column) for column in zip(ProjectUsage(), *usage_by_project().values(), strict=True)]
    return {
        "page": page,
        "hosts": overview.build_host_cards(list(page), request_user(request), span),
        "span": span,
        "search": search,
        "filters": urlencode({"span": span, "host": search}),
        "query": urlencode({"span": span, "host": search, "page": page.number}),
        "host_count": hosts.count(),
        "online_count": len(online),
        "core_count": sum(cores for _, cores in offered),
        "gpu_count": sum(kind == "gpu" for kind, _ in offered),
        "board_count": sum(kind == "fpga" for kind, _ in offered),
        "boards_reserved": Attempt.objects.filter(ended=None, kind="fpga").count(),
        "usage": ProjectUsage(*usage),
    }


def _render_page(request: HttpRequest, status: int = 200, **context: Any) -> HttpResponse:
    if request_user(request).is_superuser:
        number = request.GET.get("rejoin", "")
        returning = Host.objects.filter(pk=number[:18], revoked=True).first() if number.isdecimal() else None
        context |= {
            "returning": returning,
            "join_line": _join_line(request, host=returning),
            "batch_tokens": membership.open_invitations().count(),
            "loopback_only": not settings.INSTALLATION.accepts_remote_workers,
        }
    return render(request, "devices/devices.html", _hosts_context(request) | context, status=status)


def _join_line(request: HttpRequest, reusable: bool = False, host: Host | None = None) -> str:
    token = membership.invite(request_user(request), reusable, host)
    return shlex.join(["triga", "worker", "--join", _public_url(request), "--token", token])


def _public_url(request: HttpRequest) -> str:
    """Returns the address that this browser used, unless that means nothing on another machine."""
    installation = settings.INSTALLATION
    if installation.public_url:
        return str(installation.public_url)
    if installation.on_loopback_only or not re.match(r"(localhost|127\.0\.0\.1|\[::1\])(:|$)", request.get_host()):
        return f"{request.scheme}://{request.get_host()}"
    host = socket.gethostname() if installation.on_every_interface else installation.listen
    return f"http://{url_host(host)}:{installation.port}"
