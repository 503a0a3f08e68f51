"""The command-line options of the benchmarks that compare whole workloads."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

from benchmarks import common
from triga.core.spec import parse_spec


class Options(NamedTuple):
    repeats: int
    only: list[str]  # If it names any cases, the others are left out.
    fraction: float  # of each workload's steps

    def select(self, cases: Iterable[str]) -> list[str]:
        cases = list(cases)
        selected = [case for case in cases if case in self.only or not self.only]
        if not selected:
            raise SystemExit(f"--only names none of this part's cases, which are {', '.join(cases)}.")
        return selected

    def workload(self, name: str) -> dict[str, Any]:
        """Returns the workload's spec, shortened to whole rounds, for OpenCL and with only the final evaluation."""
        document = common.workload(name) | {"backend": "opencl", "evaluation": {"every": 0}}
        if self.fraction < 1:
            steps_per_round = parse_spec(document).settings.steps_per_round
            document["steps"] = math.ceil(self.fraction * document["steps"] / steps_per_round) * steps_per_round
        return document
