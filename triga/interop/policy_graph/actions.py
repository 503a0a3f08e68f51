"""The end of a policy's graph, which turns the actor's outputs into the environment's own actions."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from triga.core.spaces import SpaceDescription, named_leaves
from triga.interop.policy_graph.nodes import DOUBLE, Constant, Node, clip, columns, node
from triga.interop.policy_graph.stored_actor import ActingSettings


class ActionPart(NamedTuple):
    name: str  # "action", followed by the keys that lead to this part of a Dict or Tuple
    space: SpaceDescription
    values: Node  # [batch, size], as int64 for discrete actions and float64 for a Box

    @property
    def size(self) -> int:
        return math.prod(self.space["shape"])


def build_actions(
    outputs: Node, mask: Node | None, settings: ActingSettings, space: SpaceDescription
) -> list[ActionPart]:
    """The outputs are the scores of every discrete part's options, and then the values of every Box."""
    leaves = named_leaves(space, "action")
    options = sum(sum(_choices(part)) for _, part in leaves)
    scores = outputs
    if mask:
        has_box = any(part["kind"] == "Box" for _, part in leaves)
        scores = node("Where", mask, columns(outputs, 0, options) if has_box else outputs, -math.inf)
        scores.named("allowed", "Rule out the options that the mask forbids.")
    parts, first_option, first_value = [], 0, options
    for name, part in leaves:
        if part["kind"] == "Box":
            size = math.prod(part["shape"])
            values = _box_action(columns(outputs, first_value, size), settings, part)
            first_value += size
        else:
            values = _discrete_action(scores, first_option, part)
            first_option += sum(_choices(part))
        parts.append(ActionPart(name, part, values))
    return parts


def _choices(space: SpaceDescription) -> list[int]:
    """The number of options of each choice."""
    if space["kind"] == "MultiBinary":
        return [2] * math.prod(space["shape"])
    return list(np.ravel(space.get("n", ())).tolist())


def _discrete_action(scores: Node, first_option: int, space: SpaceDescription) -> Node:
    choices = _choices(space)
    spans = zip(itertools.accumulate(choices, initial=first_option), choices, strict=False)
    best = node("Concat", *(node("ArgMax", columns(scores, first, count), axis=1) for first, count in spans), axis=1)
    starts = np.ravel(space.get("start", 0)).astype(np.int64)
    action = best + Constant(starts, "action_start") if starts.any() else best
    return action.named("action", "Take the option with the highest score.")


def _box_action(x: Node, settings: ActingSettings, space: SpaceDescription) -> Node:
    """Scales and clips the actions in float64, as workers/envs/encoding/actions.py does."""
    bounds = [np.array(space[bound], object).astype(float) for bound in ("low", "high")]
    low, high = (np.broadcast_to(bound, space["shape"]).ravel() for bound in bounds)
    if settings.mean_limit:
        x = clip(x, settings.mean_limit)
    x = node("Cast", node("Tanh", x) if settings.squashed else x, to=DOUBLE)
    if settings.squashed:
        x = x * Constant((high - low) / 2, "action_scale") + Constant((low + high) / 2, "action_centre")
    x = node("Min", node("Max", x, Constant(low, "action_low")), Constant(high, "action_high"))
    action = x if np.dtype(space["dtype"]).kind == "f" else node("Round", x)
    return action.named("action", f"{'Squash and scale' if settings.squashed else 'Clip'} the action to its bounds.")
