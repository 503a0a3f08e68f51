import re
import shlex
import socket
from typing import Any

from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_GET, require_POST

from triga.webapp.installation import bracketed
from triga.webapp.pool import membership, selectors, services
from triga.webapp.pool.models import Device
from triga.workers.problems import BadInput


@require_GET
def devices(request: HttpRequest) -> HttpResponse:
    if "HX-Request" in request.headers:
        return render(request, "pool/device_table.html", {"devices": selectors.devices()})
    return _page(request)


@require_POST
def change_device(request: HttpRequest, pk: int) -> HttpResponse:
    device = get_object_or_404(Device, pk=pk)
    typed = request.POST.get("labels")
    labels = None if typed is None else re.findall(r"[^\s,]+", typed)
    enabled = {"true": True, "false": False}.get(request.POST.get("enabled", ""))
    try:
        services.change_device(device, labels, enabled)
    except BadInput as error:
        return _page(request, status=422, refused=device.pk, typed=typed, problem=error.problems[0].message)
    return redirect("devices")


def _page(request: HttpRequest, status: int = 200, **context: Any) -> HttpResponse:
    context |= {
        "devices": selectors.devices(),
        "join_line": shlex.join(
            ["triga", "worker", "--join", _public_url(request), "--token", membership.join_token()]
        ),
        "loopback_only": settings.INSTALLATION.on_loopback_only,
    }
    return render(request, "pool/devices.html", context, status=status)


def _public_url(request: HttpRequest) -> str:
    """The address that this browser used, unless that means nothing on another machine."""
    installation = settings.INSTALLATION
    if installation.on_loopback_only or not re.match(r"(localhost|127\.0\.0\.1|\[::1\])(:|$)", request.get_host()):
        return f"{request.scheme}://{request.get_host()}"
    host = socket.gethostname() if installation.on_every_interface else installation.listen
    return f"http://{bracketed(host)}:{installation.port}"
