"""How a run cuts up its work. The roles follow these rules, and the composer predicts by them."""

import math

from triga.kernels.replay.shard import MAX_SAMPLES

MAX_PENDING_ORDERS = 3  # that an actor may hold, so that it has the next while one is on its way
BLOCK_SECONDS = 0.01  # long beside a parcel's cost, and short enough to keep weights fresh
_SECONDS_PER_ACTOR = 0.004
MAX_ORDER_STEPS = 4096  # of an off-policy order
PREFETCHED_BUNDLES = 2  # bundles of batches, beside the one in use
_MOST_BATCHES, _MOST_PRIORITIZED = 256, 16  # in a bundle, whose priorities come back together
_BUNDLE_BYTES = 2**22
_FLOPS_FOR_A_THREAD = 8e6  # with less than this for each, waking and joining threads costs more than they save
WIDE_UPDATE_FLOPS = 2e7  # an update of so many is spread over a GPU's work-groups
_FLOPS_FOR_A_GROUP, _SAMPLES_FOR_A_GROUP = 2e6, 8


def max_steps_ahead(total_steps: int, capacity: int) -> int:
    """How far past one round the actors may be: 1% of the run, and never so far that rows go unseen."""
    return min(total_steps // 100, capacity // 2)


def block_steps(step_seconds: float, actors: int, round_trip: float, ahead: int) -> int:
    seconds = max(BLOCK_SECONDS, _SECONDS_PER_ACTOR * actors) + round_trip
    return max(1, int(min(seconds / max(step_seconds, 1e-9), ahead / (MAX_PENDING_ORDERS * actors))))


def max_bundle_batches(batch_size: int, row_bytes: int, is_prioritized: bool) -> int:
    fitting = min(MAX_SAMPLES, _BUNDLE_BYTES // row_bytes) // batch_size
    return max(1, min(fitting, _MOST_PRIORITIZED if is_prioritized else _MOST_BATCHES))


def useful_threads(flops: float, batch_size: int, offered: int) -> int:
    return max(1, min(offered, batch_size // 16, int(flops / _FLOPS_FOR_A_THREAD)))


def useful_groups(flops: float, batch_size: int, compute_units: int) -> int:
    """Of a GPU, for one run."""
    most = min(compute_units, batch_size // _SAMPLES_FOR_A_GROUP, int(flops / _FLOPS_FOR_A_GROUP))
    return max(1, most) if flops >= WIDE_UPDATE_FLOPS else 1


def moving_average(old: float, new: float) -> float:
    return new if old in (0, math.inf) else 0.8 * old + 0.2 * new
