"""The request to record a video of a policy, and its answer."""

from pathlib import Path
from typing import Literal

from triga.core.protocol.base import Count, Finite, Message, Text
from triga.core.protocol.jobs import UserCode
from triga.core.spec import Spec


class RecordRequest(Message):
    kind: Literal["record"] = "record"
    spec: Spec
    code: UserCode | None = None
    evaluates: bool = False  # An imported model has no evaluation yet, so all of its episodes are played too.
    # The worker fills these in.
    policy: Path | None = None
    video: Path | None = None


class RecordAnswer(Message):
    kind: Literal["recorded"] = "recorded"
    score: Finite = 0.0
    length: Count = 0
    frames: Count = 0
    eval_mean: Finite | None = None  # It may come with a problem, if only the video failed.
    problem: Text = ""
