"""Dispatches the rest of the queue when one experiment makes dispatch raise an error.

The scheduler decides for the whole queue at once, so its error does not say which experiment caused it. Dry runs on
halves of the queue find that out.
"""

import logging
import time

from django.db import transaction

from triga.core.error_text import describe_exception
from triga.webapp.common import isolation
from triga.webapp.controller import dispatch, queued_runs
from triga.webapp.experiments.models import QueueEntry

log = logging.getLogger(__name__)


class IsolatedDispatcher:
    def __init__(self) -> None:
        self._retry_at: dict[int, float] = {}  # for each excluded experiment, by time.monotonic()

    def dispatch(self) -> None:
        now = time.monotonic()
        self._retry_at = {experiment: retry_at for experiment, retry_at in self._retry_at.items() if retry_at > now}
        try:
            dispatch.dispatch(set(self._retry_at))
        except isolation.OUTAGES:
            raise
        except Exception:
            if not self._exclude_faulty_experiments():
                raise
            dispatch.dispatch(set(self._retry_at))

    def _exclude_faulty_experiments(self) -> bool:
        """Returns whether it found any. Their runs stay in the queue, and say why they do not start."""
        queued = queued_runs.dispatchable()
        experiments = set(queued.values_list("experiment", flat=True))
        errors = _find_errors(sorted(experiments - self._retry_at.keys()), experiments)
        for experiment, error in errors.items():
            log.error("Experiment %s could not be placed.", experiment, exc_info=error)
            self._retry_at[experiment] = time.monotonic() + isolation.LONGEST_DELAY_SECONDS
            reason = f"The controller could not place it, and will try again. It raised {describe_exception(error)}"
            with transaction.atomic():
                runs = queued.filter(experiment=experiment)
                runs.update(reason=reason)
                QueueEntry.objects.filter(run__in=runs).update(position=None, awaits_preemption=False)
        return bool(errors)


def _find_errors(suspects: list[int], queued: set[int]) -> dict[int, Exception]:
    """Returns the error of each suspect that fails when it is alone in the queue."""
    error = _dry_run(queued - set(suspects)) if suspects else None
    if error is None:
        return {}
    if len(suspects) == 1:
        return {suspects[0]: error}
    middle = len(suspects) // 2
    return _find_errors(suspects[:middle], queued) | _find_errors(suspects[middle:], queued)


def _dry_run(excluded_experiments: set[int]) -> Exception | None:
    """Commands are sent only after a commit, so a dispatch that is rolled back starts nothing."""
    try:
        with transaction.atomic():
            dispatch.dispatch(excluded_experiments)
            transaction.set_rollback(True)
    except isolation.OUTAGES:
        raise
    except Exception as error:
        return error
    return None
