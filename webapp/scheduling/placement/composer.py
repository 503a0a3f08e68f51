"""The composer predicts each arrangement of a run's roles, and chooses the best placement."""

import math
from collections import Counter
from typing import Any, NamedTuple

from triga.core.errors import BadInput
from triga.core.placement_constraints import FUSED
from triga.webapp.scheduling.placement import types
from triga.webapp.scheduling.placement.arrangements import SHORTLIST, ArrangementEnumerator
from triga.webapp.scheduling.placement.resource_requests import allocate_memory
from triga.webapp.scheduling.placement.throughput_model import Prediction, cores_for_threads, predict_throughput

# An option that takes more cores or processes must be better by this factor.
_MEASURED_MARGIN, _ESTIMATED_MARGIN = 1.04, 1.3
# Rough times to start, most of which is compiling.
_START_SECONDS, _THREADS_SECONDS, _SPLIT_SECONDS, _TORCH_SECONDS, _PROCESS_SECONDS = 1.0, 5.0, 6.0, 3.0, 0.6
_NO_MEMORY = "The hosts that it may use lack the memory for so many roles, or for its replay."
_NO_POWER = "No device that could take this run has a measured or rated power. Rate them on the Devices page."


class _Power(NamedTuple):
    watts: float  # It is zero if it is unknown.
    is_measured: bool


class _Option(NamedTuple):
    """An arrangement that fits, with its predictions."""

    arrangement: types.Arrangement
    prediction: Prediction
    memory: list[int]  # for one instance of each of the arrangement's roles
    cores: float
    processes: int
    seconds: float
    power: _Power

    @property
    def is_measured(self) -> bool:
        return all(instances.target.profiled.is_measured for instances in self.arrangement.list_roles())


class _Process(NamedTuple):
    role: str
    target: types.Target
    memory: int
    is_spare: bool = False


def compose(
    workload: types.Workload,
    pool: types.ProfiledPool,
    max_cores: float = math.inf,
    *,
    prefetch: bool = True,
    shortlist: int = SHORTLIST,
    shown: int = 6,
) -> types.Composition:
    """Returns up to `shown` placements, best first. Raises BadInput if none meets the spec."""
    options = _predict_options(workload, pool, max_cores, prefetch, shortlist)
    saves_energy = workload.spec.objective == "energy"
    if saves_energy:
        options = [option for option in options if option.power.watts]
        if not options:
            raise BadInput.at("objective", _NO_POWER)

    def cost(option: _Option, seconds: float) -> float:
        return seconds * option.power.watts if saves_energy else seconds

    def is_wasteful(index: int) -> bool:
        """An option is wasteful if a later one is nearly as good with fewer cores or processes."""
        option = options[index]
        limit = cost(option, option.seconds) * (_MEASURED_MARGIN if option.is_measured else _ESTIMATED_MARGIN)
        return any(
            cost(other, other.seconds) <= limit and (other.cores, other.processes) < (option.cores, option.processes)
            for other in options[index + 1 :]
        )

    options.sort(key=lambda option: (cost(option, option.prediction.step_seconds), option.cores, option.processes))
    best = next(index for index in range(len(options)) if not is_wasteful(index))
    return types.Composition(_distinct(options[best:], workload, shown), _distinct(options[:best], workload, 2))


def pins_for_roles(roles: list[types.PlacedRole]) -> dict[str, Any]:
    """Returns the value of a spec's `placement` that asks for these roles."""
    pins: dict[str, Any] = {}
    for role in dict.fromkeys(placed.role for placed in roles):
        instances = [placed for placed in roles if placed.role == role and not placed.is_spare]
        devices, backends = [placed.device for placed in instances], {placed.backend for placed in instances}
        pins[role] = {"across": devices} if len(set(devices)) > 1 else {"device": devices[0], "count": len(devices)}
        if role == FUSED:
            del pins[role]["count"]
        if len(backends) == 1 and "auto" not in backends:
            pins[role]["backend"] = instances[0].backend
    return pins


def _predict_options(
    workload: types.Workload, pool: types.ProfiledPool, max_cores: float, prefetch: bool, shortlist: int
) -> list[_Option]:
    cpus = {profiled.host: profiled for profiled in pool.devices if profiled.device.kind == "cpu"}
    options, has_enough_boards = [], False
    for arrangement in ArrangementEnumerator(workload, pool, max_cores, shortlist).arrangements():
        roles = arrangement.list_roles()
        if _shares_a_board(roles):
            continue
        has_enough_boards = True
        memory = allocate_memory(roles, workload)
        if not memory:
            continue
        prediction = predict_throughput(arrangement, workload, pool.links, max_cores, prefetch)
        if prediction.cores[arrangement.learners[0].host] < cores_for_threads(arrangement, workload):
            continue
        cores, processes = sum(prediction.cores.values()), sum(instances.size for instances in roles)
        seconds = _start_seconds(arrangement, workload, cores, processes) + workload.steps * prediction.step_seconds
        power = _total_power(roles, prediction, cpus)
        options.append(_Option(arrangement, prediction, memory, cores, processes, seconds, power))
    if not has_enough_boards and workload.spec.fpga_roles:
        raise BadInput.at("placement", "One process holds a board, and there are not enough boards for these roles.")
    if not options:
        raise BadInput.at("placement", _NO_MEMORY)
    return options


def _shares_a_board(roles: list[types.RoleInstances]) -> bool:
    on_boards = [instances for instances in roles if instances.target.device.board]
    return len({instances.target.device.id for instances in on_boards}) < sum(instances.size for instances in on_boards)


def _start_seconds(arrangement: types.Arrangement, workload: types.Workload, cores: float, processes: int) -> float:
    seconds = _START_SECONDS
    if arrangement.threads > 1:
        seconds += _THREADS_SECONDS
    if workload.spec.has_plugin_network or any(target.backend == "torch" for target in arrangement.learners):
        seconds += _TORCH_SECONDS
    if processes > 1:
        seconds += _SPLIT_SECONDS + _PROCESS_SECONDS * processes / max(1, cores)
    by_role = {"learner": arrangement.learners, "replay": arrangement.replays, "sum_tree": arrangement.sum_trees}
    return seconds + max(
        target.reprogram_delay(workload.board_requirements(role)) for role in by_role for target in by_role[role]
    )


def _total_power(
    roles: list[types.RoleInstances], prediction: Prediction, cpus: dict[str, types.ProfiledDevice]
) -> _Power:
    powers = []
    for host, cores in prediction.cores.items():
        measured = next((costs.watts for costs in cpus[host].costs.values() if costs.watts), None)
        powers.append(_Power(cores * (measured or cpus[host].rated_watts or 0), bool(measured)))
    accelerators = {target.device.id: target for _, target, _ in roles if target.device.kind != "cpu"}
    for target in accelerators.values():
        powers.append(_Power(target.costs.watts or target.profiled.rated_watts or 0, bool(target.costs.watts)))
    if not all(power.watts for power in powers):
        return _Power(0, is_measured=False)
    return _Power(sum(power.watts for power in powers), all(power.is_measured for power in powers))


def _distinct(options: list[_Option], workload: types.Workload, limit: int) -> list[types.Placement]:
    """Keeps the best of each layout, so that the runners-up differ by more than their number of actors."""
    best: dict[object, _Option] = {}
    for option in options:
        arrangement = option.arrangement
        targets = tuple(target.key for target in (*arrangement.learners, *arrangement.sum_trees))
        shards = tuple(target.device.id for target in arrangement.replays)
        best.setdefault((targets, arrangement.threads, shards, bool(arrangement.actors)), option)
        if len(best) == limit:
            break
    return [_build_placement(option, workload) for option in best.values()]


def _build_placement(option: _Option, workload: types.Workload) -> types.Placement:
    steps_per_second, roles = 1 / option.prediction.step_seconds, _place_roles(option, workload)
    experiences_per_second = steps_per_second * workload.shapes.updates_per_step * workload.shapes.batch
    watts, stop = option.power.watts, workload.spec.stop
    seconds_cut = max(0.0, workload.steps / steps_per_second - stop.time) if stop and stop.time else 0.0
    return types.Placement(
        roles=roles,
        steps_per_second=steps_per_second,
        bottleneck=option.prediction.bottleneck,
        seconds=option.seconds - seconds_cut,
        cores=option.cores,
        is_measured=option.is_measured,
        is_emulated=any(role.is_emulated for role in roles),
        watts=watts or None,
        is_power_measured=option.power.is_measured,
        experiences_per_joule=experiences_per_second / watts if watts else None,
        pins=pins_for_roles(roles),
    )


def _place_roles(option: _Option, workload: types.Workload) -> list[types.PlacedRole]:
    prediction, processes = option.prediction, []
    for (role, target, size), memory in zip(option.arrangement.list_roles(), option.memory, strict=True):
        processes += [_Process(role, target, memory)] * size
    processes += _spare_actors(processes, prediction, workload)
    per_host, per_role = Counter(process.target.host for process in processes), Counter[str]()
    loads = {**prediction.loads, FUSED: sum(prediction.loads.values()), "sum_tree": prediction.loads.get("replay", 0)}
    placed: list[types.PlacedRole] = []
    for role, target, memory, is_spare in processes:
        per_role[role] += 1
        instance = types.PlacedRole(
            role=role,
            number=per_role[role],
            device=target.device.name,
            kind=target.device.kind,
            backend=target.backend if _fixes_backend(role, target, workload) else "auto",
            cores=math.floor(1000 * prediction.cores[target.host] / per_host[target.host]) / 1000,
            threads=1 if placed else option.arrangement.threads,  # Only the coordinator has more than one.
            is_spare=is_spare,
            memory=memory,
            busy=0 if is_spare else min(1.0, loads.get(role, 0) / prediction.step_seconds),
        )
        placed.append(instance)
    for host, cores in prediction.cores.items():  # Each host's first role gets what rounding left over.
        first, *others = (index for index, role in enumerate(placed) if role.host == host)
        rest = sum(placed[index].cores for index in others)
        placed[first] = placed[first].model_copy(update={"cores": round(cores - rest, 3)})
    return placed


def _fixes_backend(role: str, target: types.Target, workload: types.Workload) -> bool:
    """Returns whether the placement names the role's back end, or leaves the choice to its runner."""
    spec, profiled = workload.spec, target.profiled
    if role == "evaluator" or (role in ("replay", "sum_tree") and not workload.shapes.is_prioritized):
        return False
    required = spec.fused_backend if role == FUSED else spec.constraint_for(role).backend
    # Where opencl was ruled out, the runner finds that again, and so can say why it trains on torch.
    is_fallback = "opencl" in target.device.backends and "opencl" not in profiled.costs
    if is_fallback and required == "auto" and role in (FUSED, "learner", "actor"):
        return False
    # With only an estimate, the runner may still find that a CPU's default back end cannot run the spec.
    is_default = target.device.kind == "cpu" and target.backend == next(iter(profiled.costs))
    return required == target.backend or profiled.is_measured or not is_default


def _spare_actors(processes: list[_Process], prediction: Prediction, workload: types.Workload) -> list[_Process]:
    """Adds parked actors, so that every core of the learner's host could move to acting."""
    if workload.spec.constraint_for("actor").instance_pins or workload.shapes.takes_turns:
        return []
    host = processes[0].target.host
    on_host = [process for process in processes if process.target.host == host]
    actors = [process for process in on_host if process.role == "actor"]
    if not actors or not workload.may_add_instances or actors[0].target.device.board:
        return []
    free_memory = actors[0].target.profiled.memory - sum(process.memory for process in on_host)
    count = min(free_memory // actors[0].memory, int(prediction.cores[host]) - len(actors))
    return [actors[0]._replace(is_spare=True)] * count
