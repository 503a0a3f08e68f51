"""The events that this app announces to the apps above it. Each is sent inside the transaction of the change."""

from django.dispatch import Signal

run_ended = Signal()  # Its argument is run_id.

# A receiver of these may refuse the change by raising Conflict.
before_delete = Signal()  # Its argument is runs.
before_add_seeds = Signal()  # Its argument is experiment.
before_resume = Signal()  # Its arguments are runs and steps. A receiver returns the runs that may be resumed.
