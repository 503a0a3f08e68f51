"""Enumerates the arrangements that are worth a prediction.

Each role's best few targets are tried in every combination, and identical hosts count once. So a pool of a thousand
devices costs little more than one of ten, and a small pool is searched completely.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from triga.core.placement_constraints import FUSED, MAX_INSTANCES, Pin
from triga.webapp.scheduling.feasibility import matches_pin
from triga.webapp.scheduling.placement.candidates import CandidateTargets
from triga.webapp.scheduling.placement.resource_requests import REMOTE_ROLE_BYTES
from triga.webapp.scheduling.placement.throughput_model import ActingTime, acting_time
from triga.webapp.scheduling.placement.types import Arrangement, ProfiledPool, RoleInstances, Target, Workload

SHORTLIST = 4  # targets for each role
_MIN_DATA_PARALLEL_SECONDS = 5e-3  # A quicker update is not shared among learners.
_LEARNER_SLOTS = 2  # A learner is counted as the memory of this many actors.
_MAX_ACTORS_PER_GPU = 3  # Each takes a quarter, and one quarter is left for a learner.

_Actors = tuple[RoleInstances, ...]


class _ReplayOption(NamedTuple):
    shards: tuple[Target, ...] = ()
    sum_trees: tuple[Target, ...] = ()


class ArrangementEnumerator:
    def __init__(self, workload: Workload, pool: ProfiledPool, max_cores: float, shortlist: int) -> None:
        self._workload, self._spec, self._shapes = workload, workload.spec, workload.shapes
        self._candidates = CandidateTargets(workload, pool.devices)
        self._max_cores = max_cores
        self._shortlist = shortlist
        self._actor_targets: dict[Pin, list[Target]] = {}

    def arrangements(self) -> Iterator[Arrangement]:
        """Raises BadInput if a pin cannot be met."""
        spec = self._spec
        fused = [] if spec.must_split else self._candidates.find(FUSED, "auto")
        for target in self._best(fused, FUSED):
            counts = self._thread_counts(target)
            if spec.resources.cores:  # Cores that the spec asks for are used.
                counts = counts[-1:]
            yield from (Arrangement((target,), threads) for threads in counts)
        if FUSED in spec.constraints:
            self._candidates.require(FUSED, spec.constraints[FUSED].pin)
        elif not fused or self._workload.may_add_instances:
            yield from self._split_arrangements(is_required=not fused)

    def _split_arrangements(self, is_required: bool) -> Iterator[Arrangement]:
        roles = dict.fromkeys(("learner", "actor", *self._spec.constraints))
        if self._shapes.is_on_policy:
            roles.pop("replay", None)
        find = self._candidates.require if is_required else self._candidates.find
        if not all(find(role, pin) for role in roles for pin in set(self._pins(role))):
            return
        evaluator_pins = self._pins("evaluator") if "evaluator" in roles else ()
        for learners in self._learner_options():
            coordinator, replay_options = learners[0], list(self._replay_options(learners))
            evaluator = self._spread("evaluator", evaluator_pins, coordinator)[0] if evaluator_pins else None
            for threads in self._thread_counts(coordinator) if len(learners) == 1 else [1]:
                actor_options = self._actor_options(coordinator, threads)
                for index, (shards, sum_trees) in enumerate(replay_options):
                    # Moving the replay hardly changes how many actors are best, so later options try only the extremes.
                    tries_all = index == 0 or self._shortlist > SHORTLIST
                    for actors in actor_options if tries_all else _smallest_and_two_largest(actor_options):
                        yield Arrangement(learners, threads, actors, shards, sum_trees, evaluator)

    def _pins(self, role: str) -> Sequence[Pin]:
        constraint = self._spec.constraint_for(role)
        return constraint.instance_pins or [constraint.pin]

    def _thread_counts(self, target: Target) -> list[int]:
        return [1, *(count for count in target.costs.speedups if count <= min(target.profiled.cores, self._max_cores))]

    def _best(self, targets: list[Target], role: str, count: int = 0) -> list[Target]:
        """Returns the fastest targets, with identical ones once. For energy, half are the most efficient instead."""
        cost = self._candidates.cost_function(role)

        def energy(target: Target) -> float:
            return cost(target) * (target.costs.watts or target.profiled.rated_watts or math.inf)

        rankings = [targets, sorted(targets, key=energy)] if self._spec.objective == "energy" else [targets]
        chosen: dict[object, Target] = {}
        for ranking in rankings:
            enough = len(chosen) + math.ceil((count or self._shortlist) / len(rankings))
            for target in ranking:
                profiled = target.profiled
                key = id(target.costs), profiled.cores, profiled.memory // 2**30, profiled.rated_watts
                chosen.setdefault(key, target)
                if len(chosen) >= enough:
                    break
        return list(chosen.values())

    def _spread(self, role: str, pins: Sequence[Pin], coordinator: Target) -> tuple[Target, ...]:
        """Chooses a target for each pin: the least used by this role, then on the coordinator's host, then fastest."""
        chosen = [coordinator] if role == "learner" else []
        for pin in pins:
            uses = Counter(target.device.id for target in chosen)
            targets = self._candidates.find(role, pin)
            targets = _without_boards_of([*chosen, coordinator], targets) or targets
            chosen.append(min(targets, key=lambda target: (uses[target.device.id], target.host != coordinator.host)))
        return tuple(chosen)

    def _learner_options(self) -> Iterator[tuple[Target, ...]]:
        spec = self._spec
        first_pin, *other_pins = self._pins("learner")
        targets = self._candidates.find("learner", first_pin)
        coordinators = self._best(targets, "learner")
        for coordinator in coordinators:
            yield self._spread("learner", other_pins, coordinator)
        # A plug-in's samples may depend on each other, so only a pin splits its batch.
        if spec.constraint_for("learner").instance_pins or spec.has_plugin_network or spec.is_asynchronous:
            return
        if spec.has_hindsight:  # Several learners need a replay that is a role of its own.
            return
        if spec.settings.reason_for_one_learner:
            return
        fastest = coordinators[0]
        if fastest.costs.alone.learn > _MIN_DATA_PARALLEL_SECONDS:
            per_device = list({target.device.id: target for target in reversed(targets[:64])}.values())
            per_device.sort(key=lambda target: (target.costs.alone.learn, target.host != fastest.host))
            yield from (tuple(per_device[:size]) for size in (2, 4) if size <= len(per_device))

    def _replay_options(self, learners: tuple[Target, ...]) -> Iterator[_ReplayOption]:
        if self._shapes.is_on_policy:
            yield _ReplayOption()
            return
        coordinator, constraint = learners[0], self._spec.constraint_for("replay")
        if len(learners) == 1 and self._can_keep_replay(coordinator):
            yield _ReplayOption()
        if self._spec.has_hindsight:
            return
        if constraint.instance_pins:
            options = [self._spread("replay", constraint.instance_pins, coordinator)]
        else:
            targets = _without_boards_of(learners, self._candidates.find("replay", constraint.pin))
            local = self._best([target for target in targets if target.host == coordinator.host], "replay")
            anywhere = self._best(targets, "replay", max(1, self._shortlist // 4))
            distinct = {target.key: target for target in (*local, *anywhere)}
            options = [(target,) for target in distinct.values()]
            options += self._sharded_options(targets, coordinator)
        for shards in options:
            for sum_trees in self._sum_tree_options(shards, coordinator):
                yield _ReplayOption(shards, sum_trees)

    def _can_keep_replay(self, learner: Target) -> bool:
        board = learner.device.board
        if board and board.refusal_reason(self._shapes.fpga_requirements):  # Its bitstream has no sum tree.
            return False
        is_allowed = self._may_run_inside("replay", learner) and self._may_run_inside("sum_tree", learner)
        return is_allowed and learner.costs.alone.learn_with_replay is not None

    def _may_run_inside(self, role: str, owner: Target) -> bool:
        """Returns whether the spec lets this role stay in the process of the role on `owner`."""
        constraint = self._spec.constraints.get(role)
        if not constraint:
            return True
        is_pinned_there = constraint.pin == "auto" or matches_pin(owner.device, constraint.pin)
        return is_pinned_there and not constraint.instance_pins and constraint.backend in ("auto", owner.backend)

    def _sharded_options(self, targets: list[Target], learner: Target) -> list[tuple[Target, ...]]:
        """Offers shards if one replay could not keep up with the learner."""
        if not targets:
            return []
        fastest, learning = targets[0], self._shapes.updates_per_step * learner.costs.alone.learn
        count = math.ceil(self._candidates.cost_function("replay")(fastest) / max(learning, 1e-9))
        shards = (fastest,) * min(count, MAX_INSTANCES["replay"], max(2, int(fastest.profiled.cores)))
        return [shards] if count > 1 else []

    def _sum_tree_options(self, shards: tuple[Target, ...], coordinator: Target) -> list[tuple[Target, ...]]:
        """An empty option leaves each tree inside its shard."""
        if not self._shapes.is_prioritized:
            return [()]
        constraint = self._spec.constraint_for("sum_tree")
        can_stay = all(
            (shard.device.kind == "cpu" or shard.profiled.costs.keys() & {"opencl", "fpga"})
            and self._may_run_inside("sum_tree", shard)
            for shard in shards
        )
        if constraint.instance_pins or len(shards) > 1:
            pins = constraint.instance_pins or [constraint.pin] * len(shards)
            return [()] if can_stay else [self._spread("sum_tree", pins, coordinator)]
        targets = _without_boards_of((coordinator, *shards), self._candidates.find("sum_tree", constraint.pin))
        options: list[tuple[Target, ...]] = [()] if can_stay else []
        if targets and not (can_stay and targets[0].device.id == shards[0].device.id):
            options.append((targets[0],))
        return options

    def _actor_options(self, learner: Target, threads: int) -> list[_Actors]:
        constraint, costs = self._spec.constraint_for("actor"), learner.costs
        options: list[_Actors] = []
        for first_host in (learner.host, None):  # Fill the learner's host first, or the fastest host.
            if constraint.instance_pins:
                actors: _Actors = ()
                for pin, count in Counter(constraint.instance_pins).items():
                    actors += self._fill_hosts(self._in_filling_order(pin, first_host), count, learner, threads)
                options.append(actors)
            else:
                targets = self._in_filling_order(constraint.pin, first_host)
                learning = self._shapes.updates_per_step * costs.alone.learn / costs.speedups.get(threads, 1)
                counts = self._actor_counts(targets, learning)
                options += [self._fill_hosts(targets, count, learner, threads) for count in counts]
        distinct = {tuple((target.key, size) for _, target, size in actors): actors for actors in options}
        return list(distinct.values())

    def _actor_counts(self, targets: list[Target], learning: float) -> list[int]:
        """Returns counts near the most actors that the learner can keep up with, or that the cores can run.

        `learning` is the learner's seconds for each environment step.
        """
        if not self._workload.may_add_instances:
            return [1]
        wall, cpu = self._acting_time(targets[0])
        cores = min(self._max_cores, sum(target.profiled.cores for target in targets))
        slots = sum(_actor_slots(target) for target in targets)
        if targets[0].device.kind == "cpu":
            slots -= _LEARNER_SLOTS
        limit = min(self._shapes.envs if self._shapes.is_on_policy else MAX_INSTANCES["actor"], max(1, slots))
        learner_limit = math.inf if self._shapes.takes_turns else wall / max(learning + 1e-6, wall / 1000)
        enough = min(limit, math.ceil(min(learner_limit, max(1, cores) * wall / cpu)))
        counts = {1, enough // 4, enough // 2, enough - 1, enough, enough + 1, math.ceil(1.25 * enough)}
        return sorted(count for count in counts if 1 <= count <= limit)

    def _in_filling_order(self, pin: Pin, first_host: str | None) -> list[Target]:
        """Returns the best target on each host that may take actors, with `first_host` and then the fastest first."""
        if pin not in self._actor_targets:
            per_host = {target.host: target for target in reversed(self._candidates.find("actor", pin))}
            self._actor_targets[pin] = sorted(per_host.values(), key=self._candidates.cost_function("actor"))
        targets = self._actor_targets[pin]
        first = [target for target in targets if target.host == first_host]
        return first + [target for target in targets[: MAX_INSTANCES["actor"]] if target.host != first_host]

    def _fill_hosts(self, targets: list[Target], count: int, learner: Target, threads: int) -> _Actors:
        """Each host takes as many actors as keep its cores busy. Any that are left are shared evenly among them."""
        filled, left = [], count
        for target in targets:
            wall, cpu = self._acting_time(target)
            has_learner, cores = target.host == learner.host, target.profiled.cores
            if has_learner and not self._shapes.takes_turns:
                cores -= threads
            slots = _actor_slots(target, reserved=_LEARNER_SLOTS if has_learner else 0)
            size = min(left, slots, int(max(cores, 0.5) * wall / cpu + 0.1))
            if size > 0:
                filled.append(RoleInstances("actor", target, size))
                left -= size
                if not left:
                    return tuple(filled)
        filled = filled or [RoleInstances("actor", targets[0], 0)]
        extra, remainder = divmod(left, len(filled))
        extras = [extra + 1] * remainder + [extra] * (len(filled) - remainder)
        return tuple(actors._replace(size=actors.size + more) for actors, more in zip(filled, extras, strict=True))

    def _acting_time(self, target: Target) -> ActingTime:
        wall, cpu = acting_time(target.costs.alone, self._workload)
        return ActingTime(max(wall, 1e-12), max(cpu, 1e-12))


def _actor_slots(target: Target, reserved: int = 0) -> int:
    """Returns how many actors the target has the memory and the share of an accelerator for."""
    by_memory = target.profiled.memory // REMOTE_ROLE_BYTES - reserved
    if target.device.kind == "cpu":
        return by_memory
    return min(1 if target.device.board else _MAX_ACTORS_PER_GPU, by_memory)


def _without_boards_of(holders: Sequence[Target], targets: list[Target]) -> list[Target]:
    """Leaves out the FPGA boards that the holders are on, since a board serves one process."""
    held = {holder.device.id for holder in holders if holder.device.board}
    return [target for target in targets if target.device.id not in held] if held else targets


def _smallest_and_two_largest(options: list[_Actors]) -> list[_Actors]:
    ordered = sorted(options, key=lambda option: sum(actors.size for actors in option))
    return ordered[:1] + ordered[1:][-2:]
