"""Checks the spec of `triga train`, and prints its warnings, before training starts."""

from triga.cli.terminal import stderr
from triga.core import spec_review
from triga.core.spec import Spec


def check_before_training(spec: Spec, has_begun: bool) -> None:
    """An experiment that has begun may continue, or get more seeds, even if some of its settings have no effect."""
    if not has_begun:
        spec_review.refuse_ineffective_settings(spec)
    ineffective = map(str, spec_review.ineffective_settings(spec))
    for warning in (*ineffective, *spec_review.warnings(spec), *spec_review.local_warnings(spec)):
        stderr.print(warning, style="yellow")
