"""Formats sizes and durations, and parses durations."""

import re

_SECONDS_PER_UNIT = {"s": 1, "m": 60, "h": 3600, "d": 86_400}


def format_size(size: float) -> str:
    number, name = size / 1e3, "kB"
    for unit, unit_name in ((1e6, "MB"), (1e9, "GB"), (1e12, "TB")):
        if size >= unit:
            number, name = size / unit, unit_name
    return f"{number:,.0f} {name}" if number >= 100 else f"{round(number, 1):g} {name}"


def format_duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"{hours:,} h {minutes} min" if hours else f"{minutes} min"


def parse_duration(text: str) -> float:
    """Returns the duration in seconds. Raises ValueError."""
    part = r"(\d{1,9}(?:\.\d+)?) ?([smhd])(?:in)? ?"
    text = text.strip().lower()
    if not re.fullmatch(f"({part})+", text):
        raise ValueError("Must be a time with its unit, such as 90s, 10m or 1h30m")
    return sum(float(number) * _SECONDS_PER_UNIT[unit] for number, unit in re.findall(part, text))
