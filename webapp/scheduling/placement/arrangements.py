"""The arrangements that are worth predicting.

Each role's best few devices are tried in every combination, and like hosts count once. So a pool of a thousand
devices costs little more than one of ten, and a small pool is searched whole.
"""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence

from triga.core.placement_constraints import FUSED, MAX_INSTANCES, Pin
from triga.webapp.scheduling.feasibility import matches_pin
from triga.webapp.scheduling.placement import memory
from triga.webapp.scheduling.placement.candidates import CandidateTargets
from triga.webapp.scheduling.placement.throughput_model import acting
from triga.webapp.scheduling.placement.types import Arrangement, ProfiledPool, Target, Workload

SHORTLIST = 4
_WORTH_A_TEAM = 5e-3  # seconds of one update
Actors = tuple[tuple[Target, int], ...]


class Arranger:
    def __init__(self, workload: Workload, pool: ProfiledPool, most_cores: float, shortlist: int = SHORTLIST) -> None:
        self._workload, self._spec, self._shapes = workload, workload.spec, workload.shapes
        self._candidates = CandidateTargets(workload, pool.devices)
        self._most_cores = most_cores
        self._shortlist = shortlist
        self._lines: dict[Pin, list[Target]] = {}

    def all(self) -> Iterator[Arrangement]:
        """Raises BadInput where a pin cannot be met."""
        spec = self._spec
        fused = [] if spec.must_split else self._candidates.find(FUSED, "auto")
        for spot in self._best(fused, FUSED):
            threads = self._threads(spot)[-1 if spec.resources.cores else 0 :]  # cores that are asked for are used
            yield from (Arrangement((spot,), each) for each in threads)
        if FUSED in spec.constraints:
            self._candidates.require(FUSED, spec.constraints[FUSED].pin)
        elif not fused or self._workload.may_add_instances:
            yield from self._splits(insists=not fused)

    def _splits(self, insists: bool) -> Iterator[Arrangement]:
        roles = dict.fromkeys(("learner", "actor", *self._spec.constraints))
        if self._shapes.is_on_policy:
            roles.pop("replay", None)
        for role in roles:
            for pin in set(self._pins(role)):
                if not (self._candidates.require if insists else self._candidates.find)(role, pin):
                    return
        for learners in self._learners():
            lead, stores = learners[0], list(self._replays(learners))
            evaluator = self._spread("evaluator", self._pins("evaluator"), lead)[0] if "evaluator" in roles else None
            for threads in self._threads(lead) if len(learners) == 1 else [1]:
                crews = self._actors(lead, threads)
                for number, (replays, trees) in enumerate(stores):
                    # Moving the replay changes little of how many actors are wanted.
                    for actors in crews if not number or self._shortlist > SHORTLIST else _ends(crews):
                        yield Arrangement(learners, threads, actors, replays, trees, evaluator)

    def _pins(self, role: str) -> Sequence[Pin]:
        wish = self._spec.constraint_for(role)
        return wish.instance_pins or [wish.pin]

    def _threads(self, spot: Target) -> list[int]:
        return [1, *(count for count in spot.costs.speedups if count <= min(spot.profiled.cores, self._most_cores))]

    def _best(self, spots: list[Target], role: str, count: int = 0) -> list[Target]:
        """The fastest that differ, or where energy counts, half of those and as many of the most frugal."""
        orders, cost = [spots], self._candidates.cost_function(role)
        if self._spec.objective == "energy":
            orders.append(
                sorted(spots, key=lambda it: cost(it) * (it.costs.watts or it.profiled.rated_watts or math.inf))
            )
        chosen: dict[object, Target] = {}
        for order in orders:
            enough = len(chosen) + math.ceil((count or self._shortlist) / len(orders))
            for spot in order:
                site = spot.profiled
                chosen.setdefault((id(spot.costs), site.cores, site.memory >> 30, site.rated_watts), spot)
                if len(chosen) >= enough:
                    break
        return list(chosen.values())

    def _spread(
        self, role: str, pins: Sequence[Pin], lead: Target | None, taken: Sequence[Target] = ()
    ) -> list[Target]:
        """A device for each pin: one that this role has used least, then the lead's host, then the fastest."""
        chosen = list(taken)
        for pin in pins:
            used = Counter(spot.profiled.device.id for spot in chosen)
            host = lead and lead.profiled.host
            spots = self._candidates.find(role, pin)
            spots = _off_boards_of([*chosen, *([lead] if lead else ())], spots) or spots
            chosen.append(min(spots, key=lambda it: (used[it.profiled.device.id], it.profiled.host != host)))
        return chosen

    def _learners(self) -> Iterator[tuple[Target, ...]]:
        first, *others = self._pins("learner")
        leads = self._best(spots := self._candidates.find("learner", first), "learner")
        for lead in leads:
            yield tuple(self._spread("learner", others, lead, [lead]))
        may_span = not (
            self._spec.constraint_for("learner").instance_pins or self._spec.uses_plugins or self._spec.is_asynchronous
        )
        if may_span and leads[0].costs.alone.learn > _WORTH_A_TEAM:
            devices = list({spot.profiled.device.id: spot for spot in reversed(spots[:64])}.values())
            devices.sort(key=lambda it: (it.costs.alone.learn, it.profiled.host != leads[0].profiled.host))
            yield from (tuple(devices[:size]) for size in (2, 4) if size <= len(devices))

    def _replays(self, learners: tuple[Target, ...]) -> Iterator[tuple[tuple[Target, ...], tuple[Target, ...]]]:
        """Shards, and their trees where those are apart."""
        spec, lead, wish = self._spec, learners[0], self._spec.constraint_for("replay")
        if self._shapes.is_on_policy:
            yield (), ()
            return
        spots, named = self._candidates.find("replay", wish.pin), spec.constraints.keys() & {"replay", "sum_tree"}
        spots = _off_boards_of(learners, spots)
        is_apart = len(learners) > 1 or lead.costs.alone.learn_with_replay is None
        is_apart |= bool(
            (board := lead.profiled.device.board) and board.refusal_reason(self._shapes.fpga_requirements)
        )  # it has no tree
        if not is_apart and all(_allows(self._workload, role, lead) for role in named):
            yield (), ()
        if wish.instance_pins:
            choices = [tuple(self._spread("replay", wish.instance_pins, lead))]
        else:
            near = self._best([spot for spot in spots if spot.profiled.host == lead.profiled.host], "replay")
            far = self._best(spots, "replay", max(1, self._shortlist // 4))
            choices = [(spot,) for spot in {(it.profiled.device.id, it.backend): it for it in (*near, *far)}.values()]
            choices += self._shards(spots, lead)
        for shards in choices:
            for trees in self._trees(shards, lead):
                yield shards, trees

    def _shards(self, spots: list[Target], lead: Target) -> list[tuple[Target, ...]]:
        """Where one replay could not keep up with the learner."""
        learning = self._shapes.updates_per_step * lead.costs.alone.learn
        if (
            not spots
            or (count := math.ceil(self._candidates.cost_function("replay")(spots[0]) / max(learning, 1e-9))) < 2
        ):
            return []
        return [(spots[0],) * min(count, MAX_INSTANCES["replay"], max(2, int(spots[0].profiled.cores)))]

    def _trees(self, shards: tuple[Target, ...], lead: Target) -> list[tuple[Target, ...]]:
        if not self._shapes.is_prioritized:
            return [()]
        wish = self._spec.constraint_for("sum_tree")
        can_keep = all(
            it.profiled.device.kind == "cpu" or it.profiled.costs.keys() & {"opencl", "fpga"} for it in shards
        )
        together = can_keep and all(_allows(self._workload, "sum_tree", shard) for shard in shards)
        if wish.instance_pins or len(shards) > 1:
            pins = wish.instance_pins or [wish.pin] * len(shards)
            return [()] if together else [tuple(self._spread("sum_tree", pins, lead))]
        best = self._best(_off_boards_of((lead, *shards), self._candidates.find("sum_tree", wish.pin)), "sum_tree", 1)[
            :1
        ]
        apart = [(tree,) for tree in best if not together or tree.profiled.device.id != shards[0].profiled.device.id]
        return [(), *apart] if together else [*apart]

    def _actors(self, lead: Target, threads: int) -> list[Actors]:
        wish, shapes = self._spec.constraint_for("actor"), self._shapes
        crews: dict[object, Actors] = {}
        for first in dict.fromkeys((lead.profiled.host, "")):  # the learner's host first, or the fastest first
            if wish.instance_pins:
                groups = [
                    self._fill(self._line(pin, first), it, lead, threads)
                    for pin, it in Counter(wish.instance_pins).items()
                ]
                options = [tuple(itertools.chain(*groups))]
            else:
                line = self._line(wish.pin, first)
                learning = shapes.updates_per_step * lead.costs.alone.learn / lead.costs.speedups.get(threads, 1)
                counts = self._counts(line, learning)
                options = [self._fill(line, count, lead, threads) for count in counts]
            crews |= {tuple((it.profiled.device.id, it.backend, count) for it, count in crew): crew for crew in options}
        return list(crews.values())

    def _counts(self, line: list[Target], learning: float) -> list[int]:
        """Around as many as the learner can keep up with, or as the cores can hold."""
        if not self._workload.may_add_instances:
            return [1]
        wall, busy = (max(each, 1e-12) for each in acting(line[0].costs.alone, self._workload))
        cores = min(self._most_cores, sum(spot.profiled.cores for spot in line))
        room = sum(_room_on(spot) for spot in line) - 2 * (line[0].profiled.device.kind == "cpu")
        most = min(self._shapes.envs if self._shapes.is_on_policy else MAX_INSTANCES["actor"], max(1, room))
        by_learner = math.inf if self._shapes.takes_turns else wall / max(learning + 1e-6, wall / 1000)
        enough = min(most, math.ceil(min(by_learner, max(1, cores) * wall / busy)))
        counts = {1, enough // 4, enough // 2, enough - 1, enough, enough + 1, math.ceil(1.25 * enough)}
        return sorted(count for count in counts if 1 <= count <= most)

    def _line(self, pin: Pin, first: str) -> list[Target]:
        """The best spot of each host that may take actors, in the order of filling."""
        if pin not in self._lines:
            hosts = {spot.profiled.host: spot for spot in reversed(self._candidates.find("actor", pin))}
            self._lines[pin] = sorted(hosts.values(), key=self._candidates.cost_function("actor"))
        line = self._lines[pin]
        own = [spot for spot in line if spot.profiled.host == first]
        return own + [spot for spot in line[: MAX_INSTANCES["actor"]] if spot.profiled.host != first]

    def _fill(self, line: list[Target], count: int, lead: Target, threads: int) -> Actors:
        """Each host takes as many as its cores keep busy. Any more share the cores of the first."""
        crew, left = [], count
        for spot in line:
            wall, busy = (max(each, 1e-12) for each in acting(spot.costs.alone, self._workload))
            is_leads = spot.profiled.host == lead.profiled.host
            cores = spot.profiled.cores - threads * (is_leads and not self._shapes.takes_turns)
            room = _room_on(spot, kept=2 * is_leads)
            if (taken := min(left, room, int(max(cores, 0.5) * wall / busy + 0.1))) > 0:
                crew.append((spot, taken))
                if not (left := left - taken):
                    return tuple(crew)
        crew = crew or [(line[0], 0)]
        return tuple(
            (spot, taken + left // len(crew) + (at < left % len(crew))) for at, (spot, taken) in enumerate(crew)
        )


def _room_on(spot: Target, kept: int = 0) -> int:
    """For actors. Each takes a quarter of an accelerator, and one quarter is left for a learner."""
    by_memory = spot.profiled.memory // memory.PART_BYTES - kept
    return by_memory if spot.profiled.device.kind == "cpu" else min(1 if spot.profiled.device.board else 3, by_memory)


def _off_boards_of(holders: Sequence[Target], spots: list[Target]) -> list[Target]:
    held = {it.profiled.device.id for it in holders if it.profiled.device.board}
    return [spot for spot in spots if spot.profiled.device.id not in held] if held else spots


def _ends(crews: list[Actors]) -> list[Actors]:
    """The smallest, and the two largest."""
    ordered = sorted(crews, key=lambda crew: sum(count for _, count in crew))
    return ordered[:1] + ordered[1:][-2:]


def _allows(workload: Workload, role: str, holder: Target) -> bool:
    """Whether this role may stay inside the one that is on `holder`."""
    wish = workload.spec.constraints.get(role)
    if not wish:
        return True
    is_there = wish.pin == "auto" or matches_pin(holder.profiled.device, wish.pin)
    return is_there and not wish.instance_pins and wish.backend in ("auto", holder.backend)
