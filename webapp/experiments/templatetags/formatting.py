"""Template filters that format names, numbers, placements and sparklines."""

from django import template
from django.template.defaultfilters import stringfilter

from triga.core.documents import write_yaml
from triga.core.stop_settings import EARLY_STOP_CAUSES
from triga.core.units import format_duration, format_size
from triga.kernels.algorithms.registry import algorithm_title
from triga.webapp.experiments.models import Run
from triga.webapp.scheduling import wait_reasons
from triga.webapp.scheduling.placement import diagram

register = template.Library()
register.filter("reservation", wait_reasons.describe_resources)
register.filter("diagram", diagram.build_diagram)
register.filter("placement_summary", diagram.summarize)
register.filter("algorithm_title", stringfilter(algorithm_title))
register.filter("size", format_size)


@register.filter
def count(value: float) -> str:
    return f"{value:,.0f}"


@register.filter
def microseconds(seconds: float) -> str:
    return f"{seconds * 1e6:,.0f} µs"


@register.filter
def score(value: float | None) -> str:
    if value is None:
        return "—"
    return f"{value:,.1f}" if 10 <= abs(value) < 1e6 else f"{value:.3g}"


@register.filter
def duration(seconds: float | None) -> str:
    return "—" if seconds is None else format_duration(seconds)


@register.filter
def one_line(document: object) -> str:
    return write_yaml(document, one_line=True)


@register.filter
def percent(fraction: float) -> str:
    return f"{fraction:.0%}"


@register.filter
def steps_per_second(run: Run) -> str:
    return count(run.step / run.train_seconds) if run.train_seconds > 0 and not run.stalled_since else "—"


@register.filter
def early_stop(cause: str) -> str:
    return EARLY_STOP_CAUSES.get(cause, cause)


@register.filter
def sparkline(run: Run) -> str:
    """Returns the points of a polyline in a box of 100 by 24. The width stands for the whole run."""
    pairs = run.summary.sparkline
    values = [value for _, value in pairs]
    width = max(1, run.step) if run.stopped_early else run.total_steps
    low, high = min(values, default=0), max(values, default=0)

    def height(value: float) -> float:
        return 22 - 20 * ((value - low) / (high - low) if high > low else 0.5)

    return " ".join(f"{100 * step / width:.1f},{height(value):.1f}" for step, value in pairs)
