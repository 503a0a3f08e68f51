"""What an environment can get wrong."""

import signal

OLD_INTERFACE = (
    "It seems to use the old Gym interface. reset must become reset(self, *, seed=None, options=None) and return "
    "(observation, info), and step must return five values: (observation, reward, terminated, truncated, info)."
)


class Misbehaviour(Exception):
    """A value that cannot be used. The message completes "At step N, the environment ..."."""


class EnvironmentFault(Exception):
    def __init__(self, message: str, at_once: bool) -> None:
        super().__init__(message)
        self.at_once = at_once  # on the first reset or step, so nothing was trained


def describe_exception(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".rstrip(": .") + "."


def describe_exit(status: int) -> str:
    """It completes "Its process ..."."""
    if status >= 0:
        return f"exited with status {status}"
    names = {each.value: each.name for each in signal.Signals}  # most real-time signals have none
    return f"was killed by {names.get(-status, f'signal {-status}')}"
