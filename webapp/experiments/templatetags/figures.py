"""Numbers as the pages show them."""

from django import template

from triga.webapp.experiments.models import Run
from triga.webapp.planning import reasons
from triga.webapp.planning.composer import diagram
from triga.workers.amounts import duration_text, size_text
from triga.workers.documents import write_yaml

register = template.Library()
register.filter("reservation", reasons.describe)
register.filter("diagram", diagram.draw)
register.filter("in_a_line", diagram.summary)
register.filter("size", size_text)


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
    return "—" if seconds is None else duration_text(seconds)


@register.filter
def one_line(document: object) -> str:
    return write_yaml(document, one_line=True)


@register.filter
def percent(share: float) -> str:
    return f"{share:.0%}"


@register.filter
def pace(run: Run) -> str:
    return count(run.step / run.train_seconds) if run.train_seconds > 0 and not run.stalled_since else "—"


@register.filter
def sparkline(run: Run) -> str:
    """The points of a polyline in a box of 100 by 24. The width stands for the whole run."""
    values = [value for _, value in run.sparkline]
    low, high = min(values, default=0), max(values, default=0)

    def height(value: float) -> float:
        return 22 - 20 * ((value - low) / (high - low) if high > low else 0.5)

    return " ".join(f"{100 * step / run.total_steps:.1f},{height(value):.1f}" for step, value in run.sparkline)
