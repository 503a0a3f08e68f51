"""What an environment can get wrong."""

import signal
import traceback
from pathlib import Path

_MOST_TRACEBACK_CHARACTERS = 1400  # so that a message with its traceback fits a worker's answer
# The frames of these files only lead to the user's code.
_PLUMBING = (
    str(Path(__file__).parent),
    "gymnasium/core.py",
    "gymnasium/envs/registration.py",
    "gymnasium/wrappers/",
    "importlib",
)

OLD_INTERFACE = (
    "It seems to use the old Gym interface. reset must become reset(self, *, seed=None, options=None) and return "
    "(observation, info), and step must return five values: (observation, reward, terminated, truncated, info)."
)


class InvalidEnvValue(Exception):
    """A value that cannot be used. The message completes "At step N, the environment ..."."""


class EnvError(Exception):
    def __init__(self, message: str, at_once: bool) -> None:
        super().__init__(message)
        self.at_startup = at_once  # on the first reset or step, so nothing was trained

    def with_user_traceback(self) -> str:
        """The message and the traceback. That of a fault in the first reset or step has it already."""
        return str(self) if self.at_startup else f"{self}{user_traceback(self.__cause__)}"


def describe_exception(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".rstrip(": .") + "."


def user_traceback(error: BaseException | None) -> str:
    """The frames of the environment's own code, as lines to append to a message. It is empty if there are none."""
    text, seen = "", set()
    while error and id(error) not in seen:
        seen.add(id(error))
        frames = traceback.extract_tb(error.__traceback__)
        # Tuples leave out the carets under a line, which a page's proportional font would misplace.
        own = [
            (frame.filename, frame.lineno or 0, frame.name, frame.line)
            for frame in frames
            if not any(part in frame.filename for part in _PLUMBING)
        ]
        if own:
            lines = "".join(traceback.format_list(own)) + describe_exception(error).removesuffix(".")[:200]
            text = f"{lines}\nThat caused:\n{text}" if text else lines
        error = error.__cause__
    if len(text) > _MOST_TRACEBACK_CHARACTERS:
        half = _MOST_TRACEBACK_CHARACTERS // 2
        text = "\n  ...\n".join([text[:half].rpartition("\n")[0], text[-half:].partition("\n")[2]])
    return f"\nTraceback (most recent call last):\n{text}" if text else ""


def describe_exit(status: int) -> str:
    """It completes "Its process ..."."""
    if status >= 0:
        return f"exited with status {status}"
    names = {each.value: each.name for each in signal.Signals}  # most real-time signals have none
    return f"was killed by {names.get(-status, f'signal {-status}')}"
