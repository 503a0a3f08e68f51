"""A pytest plug-in that puts Triga's classes in the place of their originals, and counts the back ends."""

from collections import Counter
from typing import Any

import sb3_contrib
import stable_baselines3
import torch

from triga import sb3
from triga.sb3.base import KernelAlgorithm

_outcomes: Counter[str] = Counter()
_compile_kernel = KernelAlgorithm._compile_kernel


def _compile_and_count(model: KernelAlgorithm) -> Any:
    try:
        kernel = _compile_kernel(model)
    except Exception as error:
        _outcomes[f"on torch: {getattr(error, 'reason', repr(error))}"] += 1
        raise
    _outcomes["on the kernel"] += 1
    return kernel


def pytest_configure() -> None:
    torch.set_num_threads(1)
    KernelAlgorithm._compile_kernel = _compile_and_count
    for library in (stable_baselines3, sb3_contrib):
        for name in set(sb3.__all__) & set(library.__all__):
            setattr(library, name, getattr(sb3, name))


def pytest_terminal_summary(terminalreporter: Any) -> None:
    for outcome, count in _outcomes.most_common():
        terminalreporter.write_line(f"{count} models trained {outcome}")
