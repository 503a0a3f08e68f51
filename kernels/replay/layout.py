"""How every back end stores transitions: in a ring of slots, and with an array for each field in a checkpoint."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from triga.kernels.config import AgentConfig, OffPolicyConfig
from triga.kernels.interfaces import EPISODES, Batch, Floats, StateDict
from triga.kernels.normaliser import Normaliser
from triga.kernels.transitions import Transitions, copy, fields_of, flat_view

# These are names in a checkpoint.
PREFIX = "replay."
POSITION = PREFIX + "position"
FRAMES = PREFIX + "frames"  # Only a replay of images has these, and its saved transitions are then packed.


def holds_replay(state: StateDict) -> bool:
    return POSITION in state


def field_arrays(transitions: Transitions, prefix: str = PREFIX) -> StateDict:
    """Returns a copy of each field, under its name in a checkpoint."""
    return {prefix + name: transitions[name].copy() for name, _, _ in fields_of(transitions.dtype)}


def from_field_arrays(
    arrays: StateDict, config: AgentConfig, chosen: slice = slice(None), prefix: str = PREFIX
) -> Transitions:
    """Returns the saved transitions, which are packed if they hold images."""
    dtype = config.frame_layout.packed_dtype if config.frame_layout else config.transition_dtype
    transitions = np.empty(len(arrays[prefix + "rewards"][chosen]), dtype)
    has_each_field = all(
        prefix + name in arrays and arrays[prefix + name].dtype == kind for name, kind, _ in fields_of(dtype)
    )
    target = transitions if has_each_field else flat_view(transitions)  # Format 1 has flat observations.
    for name, _, _ in fields_of(target.dtype):
        target[name] = arrays[prefix + name][chosen]
    return transitions


def end_open_episodes(state: StateDict, end: int, envs: int) -> StateDict:
    """Marks the step before slot `end` as having no successor, unless the state can resume its unfinished episodes."""
    if any(name.startswith(EPISODES) for name in state):
        return state
    continues = state[PREFIX + "continues"].copy()
    continues[end - envs : end or None] = 0
    return state | {PREFIX + "continues": continues}


def rediscount(discounts: Floats, old_gamma: float, new_gamma: float) -> Floats:
    """Converts stored discounts to another gamma. Each is zero at a termination, or gamma to the steps it spans."""
    bootstraps = discounts > 0
    steps = np.ones(len(discounts))
    if 0 < old_gamma < 1:
        steps[bootstraps] = np.round(np.log(discounts[bootstraps]) / np.log(old_gamma)).clip(min=1)
    converted: Floats = np.where(bootstraps, new_gamma**steps, 0).astype(np.float32)
    return converted


def fold_n_steps(transitions: Transitions, config: OffPolicyConfig) -> Transitions:
    """Turns consecutive steps into n-step transitions, none of which needs its successor any more."""
    folded = copy(transitions)
    result, steps = flat_view(folded), flat_view(transitions)
    growing = np.arange(len(steps))
    for ahead in range(config.envs, config.envs * config.n_steps, config.envs):
        growing = growing[growing + ahead < len(steps)]
        growing = growing[steps["continues"][growing + ahead - config.envs] > 0]
        if not len(growing):
            break
        result["rewards"][growing] += result["discounts"][growing] * steps["rewards"][growing + ahead]
        result["discounts"][growing] *= steps["discounts"][growing + ahead]
        result["next_observations"][growing] = steps["next_observations"][growing + ahead]
    result["continues"] = 0
    return folded


def batch_of(transitions: Transitions, weights: Floats, normaliser: Normaliser) -> Batch:
    """Normalises sampled transitions."""
    flat = flat_view(transitions)
    observations = normaliser.normalise_observations(flat["observations"])
    next_observations = normaliser.normalise_observations(flat["next_observations"])
    rewards = normaliser.normalise_rewards(flat["rewards"])
    return Batch(observations, flat["actions"], next_observations, rewards, flat["discounts"], weights)


def ring_spans(position: int, capacity: int, transitions: Transitions) -> Iterator[tuple[int, Transitions]]:
    """Splits what enters a ring at `position` where it wraps. Yields each span, after its first slot."""
    while len(transitions):
        yield position, transitions[: capacity - position]
        position, transitions = 0, transitions[capacity - position :]


@dataclass(slots=True)
class Ring:
    """The counters of a ring buffer. Environments take turns, so a transition's successor is `envs` slots later."""

    config: AgentConfig
    position: int = 0
    filled: int = 0
    written: int = 0  # This counts all transitions ever, so that a copy on a device can catch up.
    loads: int = 0  # This counts the times that the contents were replaced, after which such a copy starts again.

    def advance(self, count: int) -> None:
        self.position = (self.position + count) % self.config.capacity
        self.filled = min(self.config.capacity, self.filled + count)
        self.written += count

    def clear(self) -> int:
        """Returns how many slots were in use."""
        filled, self.position, self.filled = self.filled, 0, 0
        return filled

    def move_to(self, position: int, filled: int, written: int) -> None:
        """Sets the counters for loaded transitions, which replace all earlier ones."""
        self.position, self.filled, self.written = position, filled, written
        self.loads += 1

    def slot_of(self, transition_number: int) -> int:
        """Transitions are numbered from zero in the order that they were written."""
        return (self.position - (self.written - transition_number)) % self.config.capacity
