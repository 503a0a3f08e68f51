"""How a run divides its work. The roles follow these rules, and the composer predicts their speed by them.

The learner sends an actor an *order* for a *block* of steps, and asks a remote replay for a *bundle* of batches.
"""

import math

from triga.kernels.replay.shard import MAX_SAMPLES

MAX_PENDING_ORDERS = 3  # An actor holds several, so that it has the next one while a result is on its way.
MAX_ORDER_STEPS = 4096  # This limits off-policy orders only.
BLOCK_SECONDS = 0.01  # This is long beside the cost of a message, and short enough to keep the weights fresh.
_MIN_BLOCK_SECONDS_PER_ACTOR = 0.004

PREFETCHED_BUNDLES = 2  # These are requested ahead of the one in use.
_MAX_BUNDLE_BATCHES = 256
_MAX_PRIORITIZED_BUNDLE_BATCHES = 16  # A bundle's priorities are updated only once all of it is used.
_MAX_BUNDLE_BYTES = 2**22

_MIN_FLOPS_PER_THREAD = 8e6  # With less, waking and joining threads costs more than they save.
_MIN_SAMPLES_PER_THREAD = 16
WIDE_UPDATE_FLOPS = 2e7  # An update of this size is spread over a GPU's work-groups.
_MIN_FLOPS_PER_GROUP = 2e6
_MIN_SAMPLES_PER_GROUP = 8


def max_steps_ahead(total_steps: int, capacity: int) -> int:
    """How far past one round the actors may be: 1% of the run, and never so far that transitions go unsampled."""
    return min(total_steps // 100, capacity // 2)


def block_steps(step_seconds: float, actors: int, round_trip: float, ahead: int) -> int:
    """The steps in one order, given that the actors may together be `ahead` steps ahead of the learner."""
    seconds = max(BLOCK_SECONDS, _MIN_BLOCK_SECONDS_PER_ACTOR * actors) + round_trip
    return max(1, int(min(seconds / max(step_seconds, 1e-9), ahead / (MAX_PENDING_ORDERS * actors))))


def max_bundle_batches(batch_size: int, transition_bytes: int, is_prioritized: bool) -> int:
    fitting = min(MAX_SAMPLES, _MAX_BUNDLE_BYTES // transition_bytes) // batch_size
    return max(1, min(fitting, _MAX_PRIORITIZED_BUNDLE_BATCHES if is_prioritized else _MAX_BUNDLE_BATCHES))


def useful_threads(flops: float, batch_size: int, offered: int) -> int:
    return max(1, min(offered, batch_size // _MIN_SAMPLES_PER_THREAD, int(flops / _MIN_FLOPS_PER_THREAD)))


def useful_groups(flops: float, batch_size: int, compute_units: int) -> int:
    """How many of a GPU's work-groups one run's update should use."""
    if flops < WIDE_UPDATE_FLOPS:
        return 1
    return max(1, min(compute_units, batch_size // _MIN_SAMPLES_PER_GROUP, int(flops / _MIN_FLOPS_PER_GROUP)))


def moving_average(old: float, new: float) -> float:
    """An exponential moving average. An `old` value of zero or infinity means that there is none yet."""
    return new if old in (0, math.inf) else 0.8 * old + 0.2 * new
