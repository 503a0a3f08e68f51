"""What the pool page draws of each host: reservations, history and a timeline."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

from django.db.models import Q
from django.utils import timezone
from django.utils.html import format_html_join

from triga.webapp.accounts import access
from triga.webapp.accounts.models import User
from triga.webapp.experiments.models import Attempt, Recording
from triga.webapp.pool import load_history
from triga.webapp.pool.models import Device, Host
from triga.webapp.scheduling.resources import MILLI

_MOST_STAYS = 100  # in one device's timeline: the latest
_MOST_LANES = 16


class Stay(NamedTuple):
    """An attempt, and its bar: in hundredths of the span."""

    run: int | None  # None if it is of a project that the user is not in
    title: str
    state: str
    left: float
    width: float
    lane: int


@dataclass
class DeviceCard:
    device: Device
    state: str
    stays: list[Stay]
    live: list[Stay]
    cores: float  # reserved
    share: float
    memory: int
    watts: float | None
    load_path: str
    memory_path: str
    power_path: str
    is_recording: bool

    @property
    def lanes(self) -> int:
        return 1 + max((stay.lane for stay in self.stays), default=0)

    @property
    def bars(self) -> str:
        """A page may have thousands, which a template would take too long over."""
        bar = '<a {} tabindex="-1"><rect class="{}" x="{}%" width="{}%" y="{}" height="10"><title>{}</title></rect></a>'
        return format_html_join(
            "",
            bar,
            (
                (
                    f"href=/runs/{it.run}/" if it.run else "",
                    it.state,
                    f"{it.left:.2f}",
                    f"{it.width:.2f}",
                    10 * it.lane,
                    it.title,
                )
                for it in self.stays
            ),
        )


def cards(hosts: Sequence[Host], user: User, span: str) -> list[tuple[Host, list[str], list[DeviceCard]]]:
    """Each host, the projects whose code it runs, and its devices, which must be prefetched."""
    now, seconds = timezone.now(), load_history.seconds_in(span)
    devices = [device.pk for host in hosts for device in host.devices.all()]
    readings, visible = (
        load_history.read(devices, span, now),
        set(access.projects_of(user).values_list("pk", flat=True)),
    )
    recent = Attempt.objects.filter(Q(ended=None) | Q(ended__gt=now - timedelta(seconds=seconds)), device__in=devices)
    attempts = defaultdict(list)
    for row in recent.order_by("pk").values_list(*_COLUMNS):
        attempts[row[0]].append(_Row(*row))

    recording = set(Recording.objects.filter(outcome__isnull=True).values_list("host", flat=True))

    def card(host: Host, device: Device) -> DeviceCard:
        rows, is_cpu = attempts[device.pk], device.kind == "cpu"
        stays = _timeline(
            rows[-_MOST_STAYS:] + [it for it in rows[:-_MOST_STAYS] if not it.ended], visible, now, seconds
        )
        # A run on an accelerator holds its host's cores and memory too.
        held = [
            row for other in (host.devices.all() if is_cpu else [device]) for row in attempts[other.pk] if not row.ended
        ]
        live = [stay for stay in stays if stay.state == "running"]
        points = readings[device.pk]
        powers = [(it.place, watts) for it in points if (watts := device.power(it.busy, it.watts)) is not None]
        return DeviceCard(
            device,
            "drained"
            if device.unavailable_reason == "draining" and not live
            else device.unavailable_reason or "online",
            stays,
            live,
            cores=sum(row.cores for row in held) / MILLI,
            share=sum(row.share for row in held) / MILLI,
            memory=sum(row.memory if is_cpu else row.accelerator_memory for row in held),
            watts=device.power(device.busy, device.watts) if device.online else None,
            load_path=_path(((it.place, it.busy) for it in points), 1),
            memory_path=_path(
                ((it.place, it.memory_used) for it in points), max([device.memory, *(it.memory_used for it in points)])
            ),
            is_recording=is_cpu and host.pk in recording,
            power_path=_path(powers, max([device.rated_watts or 0, *(watts for _, watts in powers)])),
        )

    return [
        (
            host,
            access.visible_project_names(user, host.code_projects),
            [card(host, device) for device in host.devices.all()],
        )
        for host in hosts
    ]


class _Row(NamedTuple):
    device: int
    run: int
    created: datetime
    ended: datetime | None
    outcome: str
    cores: int
    memory: int
    share: int
    accelerator_memory: int
    seed: int
    name: str
    project: int


_COLUMNS = (*_Row._fields[:-3], "run__seed", "run__experiment__name", "run__experiment__project")


def _timeline(rows: list[_Row], visible: set[int], now: datetime, seconds: int) -> list[Stay]:
    def place(time: datetime) -> float:
        return max(0.0, 100 - 100 * (now - time).total_seconds() / seconds)

    stays: list[Stay] = []
    lane_ends: list[float] = []
    for row in sorted(rows, key=lambda row: row.created):
        left, right = place(row.created), place(row.ended or now)
        lane = next((lane for lane, end in enumerate(lane_ends) if end <= left), len(lane_ends))
        lane_ends[lane : lane + 1] = [right]
        run, title = (
            (row.run, f"{row.name} · seed {row.seed}") if row.project in visible else (None, "another project's run")
        )
        width = max(0.25, right - left)
        stays.append(Stay(run, title, row.outcome or "running", min(left, 100 - width), width, lane % _MOST_LANES))
    return stays


def _path(points: Iterable[tuple[int, float]], top: float) -> str:
    """In a box of 120 by 24, with a gap where there is no sample."""
    parts, last = [], -2
    for place, value in points:
        spot = f"{place},{23 - round(22 * value / (top or 1))}"
        parts.append(f"L{spot}" if place == last + 1 else f"M{spot}h0")
        last = place
    return "".join(parts)
