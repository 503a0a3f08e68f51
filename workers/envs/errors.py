"""The errors that an environment causes, and the tracebacks that show where."""

import traceback
from pathlib import Path

from triga.core.error_text import describe_exception

_MAX_TRACEBACK_CHARACTERS = 1400  # A message with its traceback must fit in a worker's answer.
# The frames of these files only lead to the user's code.
_GYMNASIUM_PATHS = ("gymnasium/core.py", "gymnasium/envs/registration.py", "gymnasium/wrappers/")
_LIBRARY_PATHS = (str(Path(__file__).parent), "importlib", *_GYMNASIUM_PATHS)

OLD_INTERFACE = (
    "It seems to use the old Gym interface. reset must become reset(self, *, seed=None, options=None) and return "
    "(observation, info), and step must return five values: (observation, reward, terminated, truncated, info)."
)


class InvalidEnvValue(Exception):
    """An environment returned a value that cannot be used. The message completes "At step N, the environment ..."."""


class EnvError(Exception):
    """An environment failed. The message names it and the step."""

    def __init__(self, message: str, at_startup: bool) -> None:
        super().__init__(message)
        self.at_startup = at_startup  # It failed in its first reset or step, so nothing was trained.

    def with_user_traceback(self) -> str:
        """The message of an error at startup includes the traceback already."""
        return str(self) if self.at_startup else f"{self}{user_traceback(self.__cause__)}"


def user_traceback(error: BaseException | None) -> str:
    """The frames of the environment's own code, as lines to append to a message. It is empty if there are none."""
    text, seen = "", set()
    while error and id(error) not in seen:
        seen.add(id(error))
        # Tuples leave out the carets under a line, which a page's proportional font would misplace.
        user_frames = [
            (frame.filename, frame.lineno or 0, frame.name, frame.line)
            for frame in traceback.extract_tb(error.__traceback__)
            if not any(path in frame.filename for path in _LIBRARY_PATHS)
        ]
        if user_frames:
            lines = "".join(traceback.format_list(user_frames)) + describe_exception(error).removesuffix(".")[:200]
            text = f"{lines}\nThat caused:\n{text}" if text else lines
        error = error.__cause__
    if len(text) > _MAX_TRACEBACK_CHARACTERS:
        half = _MAX_TRACEBACK_CHARACTERS // 2
        head, tail = text[:half].rpartition("\n")[0], text[-half:].partition("\n")[2]
        text = f"{head}\n  ...\n{tail}"
    return f"\nTraceback (most recent call last):\n{text}" if text else ""
