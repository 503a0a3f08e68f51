"""Describes exceptions and exit statuses for messages."""

import signal


def describe_exception(error: BaseException) -> str:
    """The exception's class and message, as one sentence."""
    return f"{type(error).__name__}: {error}".rstrip(": .") + "."


def describe_exit(status: int) -> str:
    """A phrase that completes "Its process ...". A negative status is the signal that killed it."""
    if status >= 0:
        return f"exited with status {status}"
    names = {member.value: member.name for member in signal.Signals}  # Most real-time signals have no name.
    return f"was killed by {names.get(-status, f'signal {-status}')}"
