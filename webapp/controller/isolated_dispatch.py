"""Dispatches the rest of the queue when one experiment makes the dispatcher raise.

The scheduler decides for the whole queue at once, so its error does not say which experiment caused it. Dry runs on
halves of the queue find that out.
"""

import logging
import time

from django.db import transaction

from triga.core.error_text import describe_exception
from triga.webapp.common import isolation
from triga.webapp.controller import dispatch
from triga.webapp.experiments.models import Run
from triga.webapp.experiments.states import State

log = logging.getLogger(__name__)


class Dispatcher:
    def __init__(self) -> None:
        self._retry_at: dict[int, float] = {}  # for each experiment that is left out, by time.monotonic()

    def dispatch(self) -> None:
        now = time.monotonic()
        self._retry_at = {experiment: at for experiment, at in self._retry_at.items() if at > now}
        try:
            dispatch.dispatch(left_out=set(self._retry_at))
        except isolation.OUTAGES:
            raise
        except Exception:
            if not self._leave_out_faulty_experiments():
                raise
            dispatch.dispatch(left_out=set(self._retry_at))

    def _leave_out_faulty_experiments(self) -> bool:
        """Returns whether it found any. Their runs stay in the queue, and say why they do not start."""
        queued = Run.objects.filter(state=State.QUEUED, held=False)
        experiments = set(queued.values_list("experiment", flat=True))
        errors = _errors_among(sorted(experiments - self._retry_at.keys()), experiments)
        for experiment, error in errors.items():
            log.error("Experiment %s could not be placed.", experiment, exc_info=error)
            self._retry_at[experiment] = time.monotonic() + isolation.LONGEST_DELAY_SECONDS
            reason = f"The controller could not place it, and will try again. It raised {describe_exception(error)}"
            queued.filter(experiment=experiment).update(reason=reason, place=None, promised=False)
        return bool(errors)


def _errors_among(suspects: list[int], queued: set[int]) -> dict[int, Exception]:
    """The error of each suspect that fails when it is alone in the queue."""
    if not suspects:
        return {}
    error = _dry_run(left_out=queued - set(suspects))
    if error is None:
        return {}
    if len(suspects) == 1:
        return {suspects[0]: error}
    middle = len(suspects) // 2
    return _errors_among(suspects[:middle], queued) | _errors_among(suspects[middle:], queued)


def _dry_run(left_out: set[int]) -> Exception | None:
    """Commands are sent only after a commit, so the rollback starts nothing."""
    try:
        with transaction.atomic():
            dispatch.dispatch(left_out)
            transaction.set_rollback(True)
    except isolation.OUTAGES:
        raise
    except Exception as error:
        return error
    return None
