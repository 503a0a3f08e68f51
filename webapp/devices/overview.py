"""What the Devices page draws for each device: its reserved resources, its load history and a timeline of its runs."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from django.db.models import Q
from django.utils import timezone
from django.utils.html import format_html_join

from triga.webapp.accounts import access
from triga.webapp.accounts.models import User
from triga.webapp.experiments.models import Attempt, Recording
from triga.webapp.pool import load_history
from triga.webapp.pool.load_history import LoadPoint
from triga.webapp.pool.models import Device, Host
from triga.webapp.scheduling.resources import MILLI

_MAX_BARS = 100  # A timeline has the latest attempts, and any older ones that are still running.
_MAX_LANES = 16
_BAR_HTML = '<a {} tabindex="-1"><rect class="{}" x="{}%" width="{}%" y="{}" height="10"><title>{}</title></rect></a>'


class TimelineBar(NamedTuple):
    """One attempt on a device's timeline."""

    run: int | None  # It is None for a run that the user may not see.
    title: str
    state: str
    left: float  # in percent of the timeline, as is `width`
    width: float
    lane: int


class _AttemptRow(NamedTuple):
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


_COLUMNS = (*_AttemptRow._fields[:-3], "run__seed", "run__experiment__name", "run__experiment__project")


class DeviceCard:
    """What templates/devices/device.html shows. `on_host` has the live attempts of all of the host's devices."""

    def __init__(
        self, device: Device, bars: list[TimelineBar], on_host: list[_AttemptRow], points: list[LoadPoint]
    ) -> None:
        self.device, self.bars = device, bars
        self.lanes = 1 + max((bar.lane for bar in bars), default=0)
        self.live = [bar for bar in bars if bar.state == "running"]
        state = device.unavailable_reason or "online"
        self.state = "drained" if state == "draining" and not self.live else state

        # A run on an accelerator holds its host's cores and memory too.
        is_cpu = device.kind == "cpu"
        holders = on_host if is_cpu else [row for row in on_host if row.device == device.pk]
        self.reserved_cores = sum(row.cores for row in holders) / MILLI
        self.reserved_share = sum(row.share for row in holders) / MILLI
        self.reserved_memory = sum(row.memory if is_cpu else row.accelerator_memory for row in holders)

        self.watts = device.power(device.busy, device.watts) if device.online else None
        self.load_path = _svg_path({point.position: point.busy for point in points}, 1)
        memory_used = {point.position: point.memory_used for point in points}
        self.memory_path = _svg_path(memory_used, max([device.memory, *memory_used.values()]))
        powers = {point.position: device.power(point.busy, point.watts) for point in points}
        known_powers = {position: watts for position, watts in powers.items() if watts is not None}
        self.power_path = _svg_path(known_powers, max([device.rated_watts or 0, *known_powers.values()]))

    @property
    def bars_html(self) -> str:
        """A page may have thousands of bars, which a template would render too slowly."""
        rows = []
        for bar in self.bars:
            link = f"href=/runs/{bar.run}/" if bar.run else ""
            rows.append((link, bar.state, f"{bar.left:.2f}", f"{bar.width:.2f}", 10 * bar.lane, bar.title))
        return format_html_join("", _BAR_HTML, rows)


class HostCard(NamedTuple):
    host: Host
    code_projects: list[str]  # the projects whose code it runs, as far as the user may see them
    devices: list[DeviceCard]
    is_recording: bool  # a video


def build_host_cards(hosts: Sequence[Host], user: User, span: str) -> list[HostCard]:
    """The hosts' devices must be prefetched."""
    now, seconds = timezone.now(), load_history.seconds_in(span)
    device_ids = [device.pk for host in hosts for device in host.devices.all()]
    history = load_history.read(device_ids, span, now)
    visible_projects = set(access.projects_of(user).values_list("pk", flat=True))
    recording = set(Recording.objects.filter(outcome__isnull=True).values_list("host", flat=True))
    is_recent = Q(ended=None) | Q(ended__gt=now - timedelta(seconds=seconds))
    recent = Attempt.objects.filter(is_recent, device__in=device_ids)
    attempts = defaultdict(list)
    for row in map(_AttemptRow._make, recent.order_by("pk").values_list(*_COLUMNS)):
        attempts[row.device].append(row)

    cards = []
    for host in hosts:
        live = [row for device in host.devices.all() for row in attempts[device.pk] if not row.ended]
        devices = []
        for device in host.devices.all():
            bars = _build_timeline(attempts[device.pk], visible_projects, now, seconds)
            devices.append(DeviceCard(device, bars, live, history[device.pk]))
        code_projects = access.visible_project_names(user, host.code_projects)
        cards.append(HostCard(host, code_projects, devices, host.pk in recording))
    return cards


def _build_timeline(rows: list[_AttemptRow], projects: set[int], now: datetime, seconds: int) -> list[TimelineBar]:
    """Only the runs of `projects` are named."""

    def percent_at(time: datetime) -> float:
        return max(0.0, 100 - 100 * (now - time).total_seconds() / seconds)

    shown = rows[-_MAX_BARS:] + [row for row in rows[:-_MAX_BARS] if not row.ended]
    bars = []
    lane_ends: dict[int, float] = {}
    for row in sorted(shown, key=lambda row: row.created):
        left, right = percent_at(row.created), percent_at(row.ended or now)
        lane = next((lane for lane, end in lane_ends.items() if end <= left), len(lane_ends))
        lane_ends[lane] = right
        run, title = None, "another project's run"
        if row.project in projects:
            run, title = row.run, f"{row.name} · seed {row.seed}"
        width = max(0.25, right - left)
        bars.append(TimelineBar(run, title, row.outcome or "running", min(left, 100 - width), width, lane % _MAX_LANES))
    return bars


def _svg_path(values: Mapping[int, float], top: float) -> str:
    """Draws a line in a box of 120 by 24, with a gap where there is no sample."""
    commands, previous = [], -2
    for position, value in values.items():
        point = f"{position},{23 - round(22 * value / (top or 1))}"
        commands.append(f"L{point}" if position == previous + 1 else f"M{point}h0")
        previous = position
    return "".join(commands)
