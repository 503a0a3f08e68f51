"""What `triga train` refuses or says about its spec before it starts."""

from triga.cli.terminal import stderr
from triga.core import spec_review
from triga.core.spec import Spec


def check_before_training(spec: Spec, has_begun: bool) -> None:
    """An experiment that has begun may go on, or get more seeds, whatever settings it was begun with."""
    if not has_begun:
        spec_review.refuse_ineffective_settings(spec)
    ineffective = map(str, spec_review.ineffective_settings(spec))
    for warning in (*ineffective, *spec_review.warnings(spec), *spec_review.local_warnings(spec)):
        stderr.print(warning, style="yellow")
