import math
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.webapp.scheduling.factories import GB, PROJECTS, host, profiled_device, request_for, workload
from triga.core.errors import BadInput
from triga.core.protocol import BackendCosts, LinkSpeed, PrimitiveTimes, RoleStatistics, RunStatistics
from triga.webapp.scheduling.fair_share.scheduler import schedule_fair_share
from triga.webapp.scheduling.jobs import Allocation, Grant, PendingJob, SchedulerInput
from triga.webapp.scheduling.placement import diagram
from triga.webapp.scheduling.placement.composer import compose
from triga.webapp.scheduling.placement.types import LinkSpeeds, ProfiledPool
from triga.webapp.scheduling.resources import ResourceRequest, Resources

FREE_LINK = LinkSpeed(latency=0, bandwidth=1e15)


def best(devices, links=None, max_cores=math.inf, **spec):
    return compose(workload(**spec), ProfiledPool(devices, links or LinkSpeeds()), max_cores).placements[0]


def count_roles(placement):
    return dict(Counter(f"{placed.role} {placed.device}" for placed in placement.roles if not placed.is_spare))


def test_pearls_worked_example():
    """The table has the ms to update, insert, sample and learn, alone and then shared. PEARL's actors cost nothing."""
    table = {
        "cpu": (0.002, 0.0013, 0.03, 0.6, 0.002, 0.0001, 0.3, 0.6),
        "gpu1": (0.001, 0.0006, 0.5, 0.2, 0.002, 0.0006, 0.6, 0.6),
        "gpu2": (0.001, 0.0008, 0.4, 0.3, 0.001, 0.0012, 0.53, 0.53),
        "fpga": (0.0015, 0.00102, 0.1, 0.5, 0.0015, 0.0013, 0.2, 0.5),
    }
    devices = []
    for key, row in table.items():
        names = ("priority_update", "insert", "sample", "learn")
        alone, shared = (
            PrimitiveTimes(**{name: ms / 1000 for name, ms in zip(names, row[start:], strict=False)})
            for start in (0, 4)
        )
        costs = {"torch": BackendCosts(alone=alone, shared=shared)}
        devices.append(profiled_device(f"pearl/{key}", cores=64)._replace(costs=costs))
    pool, example = (
        ProfiledPool(devices, LinkSpeeds(network=FREE_LINK, shared_memory=FREE_LINK)),
        workload(placement={"actor": "cpu"}),
    )
    found = compose(example, pool, prefetch=False, shown=16).placements
    times = {
        tuple(
            placed.device[6:] for role in ("replay", "learner") for placed in placement.roles if placed.role == role
        ): round(1000 / placement.steps_per_second, 6)
        for placement in found
    }
    assert list(times.items())[:3] == [(("cpu", "gpu1"), 0.23), (("fpga", "gpu1"), 0.3), (("cpu", "gpu2"), 0.33)]
    assert (times["cpu", "cpu"], times["fpga", "fpga"], times["gpu1", "gpu1"]) == (0.9, 0.7, 1.2)
    assert 1000 / compose(example, pool).placements[0].steps_per_second == pytest.approx(
        0.2
    )  # prefetching hides the rest


def test_a_run_is_split_only_where_that_pays():
    assert count_roles(best([profiled_device("a/cpu", cores=2)])) == {"learner a/cpu": 1, "actor a/cpu": 1}
    assert best([profiled_device("a/cpu", cores=1)]).is_fused
    assert best([profiled_device("a/cpu")], max_cores=1).is_fused
    assert best([profiled_device("a/cpu", env=1e-6)]).is_fused
    assert best([profiled_device("a/cpu")], placement="fused").is_fused
    short = compose(workload(steps=20_000), ProfiledPool([profiled_device("a/cpu")]))
    assert short.placements[0].is_fused
    assert short.passed_over[0].steps_per_second > 1.5 * short.placements[0].steps_per_second


def test_cores_go_to_the_part_that_costs_most():
    assert count_roles(best([profiled_device("a/cpu", env=3e-4)])) == {"learner a/cpu": 1, "actor a/cpu": 3}
    wide = best([profiled_device("a/cpu", env=1e-6, learn=1e-2, speedups={2: 1.9, 4: 3.5})])
    assert (wide.is_fused, wide.roles[0].threads, wide.cores) == (True, 4, 4)
    waiting = best([profiled_device("a/cpu", env=5e-3, learn=2e-4, waits=True, cores=2)])
    assert 20 <= count_roles(waiting)["actor a/cpu"] <= 32


@pytest.mark.parametrize(("cores", "threads"), [(2, 1), (3, 2), (4, 2), (5, 4)])
def test_a_learners_threads_leave_a_core_for_the_actor_beside_them(cores, threads):
    host = profiled_device("a/cpu", env=1e-3, learn=1e-2, speedups={2: 1.9, 4: 3.5}, cores=cores)
    placed = best([host], placement={"actor": {"count": 1}})
    assert placed.roles[0].threads == threads < placed.cores


def test_the_learner_goes_to_the_fast_device_and_the_actors_to_the_cores_unless_the_link_is_slow():
    devices = [
        profiled_device("sim/cpu", 1e-3, 5e-3, cores=16),
        profiled_device("box/cpu", 1e-3, 5e-3, 1),
        profiled_device("box/gpu0", 1e-3, 1e-4, 1),
    ]
    placed = count_roles(best(devices))
    assert placed["learner box/gpu0"] == 1
    assert placed["actor sim/cpu"] >= 8
    assert best(devices, LinkSpeeds(network=LinkSpeed(latency=0.05, bandwidth=1e4))).is_fused


def test_on_policy_actors_share_the_environments_and_take_turns_with_the_learner():
    placement = best([profiled_device("a/cpu", env=1e-3, cores=16)], algorithm="ppo")
    assert count_roles(placement) == {"learner a/cpu": 1, "actor a/cpu": 8}
    assert 1 / placement.steps_per_second == pytest.approx(1e-3 / 8 + 1e-4 * 10 / 64, rel=0.02)
    assert placement.cores == 8


def test_a_slow_update_spans_devices_and_a_slow_replay_is_sharded():
    devices = [
        profiled_device("a/cpu", learn=1),
        profiled_device("a/gpu0", learn=0.1),
        profiled_device("a/gpu1", learn=0.2),
    ]
    data_parallel = best(devices)
    assert [placed.device for placed in data_parallel.roles if placed.role == "learner"][:2] == ["a/gpu0", "a/gpu1"]
    assert data_parallel.steps_per_second > 14
    alone = PrimitiveTimes(learn=1e-4, sample=2.5e-4, env_step=1e-5, env_busy=1e-5)
    slow = profiled_device("a/cpu", cores=8)._replace(costs={"opencl": BackendCosts(alone=alone, shared=alone)})
    assert count_roles(best([slow]))["replay a/cpu"] == 3


def test_energy_picks_the_efficient_device_and_says_that_a_rating_is_an_estimate():
    devices = [profiled_device("a/cpu", 1e-6, 1e-3, watts=10), profiled_device("a/gpu0", 1e-6, 2e-4, watts=300)]
    assert count_roles(best(devices)) == {"fused a/gpu0": 1}
    efficient = best(devices, objective="energy")
    assert (count_roles(efficient), efficient.watts, efficient.is_power_measured) == ({"fused a/cpu": 1}, 10, False)
    assert efficient.experiences_per_joule == pytest.approx(32 / 1.001e-3 / 10)
    measured = devices[0]._replace(costs={"opencl": devices[0].costs["opencl"].model_copy(update={"watts": 7.0})})
    assert (best([measured], objective="energy").watts, best([measured]).is_power_measured) == (7, True)
    with pytest.raises(BadInput, match=r"objective: .*Rate them on the Devices page"):
        best([profiled_device("a/cpu")], objective="energy")


POOL = [
    profiled_device("a/cpu"),
    profiled_device("a/gpu0", backend="torch", labels=frozenset(["big"])),
    profiled_device("b/cpu", memory=2),
    profiled_device("c/cpu", unavailable_reason="draining"),
]


def test_pins_are_kept_and_a_placements_own_pins_give_it_back():
    pins = {"actor": {"device": "b/cpu", "count": 2}, "learner": ["big"], "replay": "a/cpu", "evaluator": "auto"}
    placement = best(POOL, placement=pins)
    assert count_roles(placement) == {"learner a/gpu0": 1, "actor b/cpu": 2, "replay a/cpu": 1, "evaluator a/cpu": 1}
    for option in (placement, *compose(workload(), ProfiledPool(POOL)).placements):
        assert count_roles(best(POOL, placement=option.pins)) == count_roles(option)


@pytest.mark.parametrize(
    ("pins", "reason"),
    [
        ({"actor": "a/cpu", "learner": "a/gpu1"}, "placement.learner: There is no device a/gpu1. Did you mean"),
        ({"actor": {"device": ["tiny"], "count": 1}}, "placement.actor: No device carries the labels tiny"),
        (
            {"actor": "a/cpu", "learner": {"device": "gpu0", "backend": "opencl"}},
            "placement.learner: The learner cannot",
        ),
        ({"evaluator": "a/gpu0"}, "placement.evaluator: The evaluator cannot go on a/gpu0. It needs a CPU"),
        ({"actor": "c/cpu", "learner": "a/cpu"}, "placement.actor: The actor needs c/cpu, and c/cpu is draining"),
        ({"actor": {"device": "b/cpu", "count": 30}}, "placement: The hosts that it may use lack the memory"),
        ({"sum_tree": "a/cpu"}, "placement.sum_tree: There is no sum tree without prioritized_replay"),
        ({"actor": {"count": 0}}, "placement: actor.count must be a whole number from 1 to 256"),
        ({"actor": {"on": "a/cpu"}}, "placement: actor has no 'on'"),
        ({"fused": "a/cpu", "actor": "b/cpu"}, "placement: fused is every role in one process"),
    ],
)
def test_an_impossible_pin_is_refused_with_the_reason(pins, reason):
    with pytest.raises(BadInput) as refusal:
        best(POOL, placement=pins)
    assert str(refusal.value).startswith(reason)


@pytest.mark.parametrize(
    ("pins", "reason"), [({"replay": "a/cpu"}, "has no replay"), ({"actor": {"count": 9}}, "is 8")]
)
def test_on_policy_pins_are_checked_too(pins, reason):
    with pytest.raises(BadInput, match=reason):
        workload(algorithm="ppo", placement=pins)


@settings(max_examples=20)
@given(st.integers(0, 10**6), st.sampled_from(["dqn", "ppo"]), st.sampled_from([0.5, 1, 3, math.inf]))
def test_a_choice_fits_its_hosts_and_the_shortlist_loses_little_to_the_whole_search(seed, algorithm, max_cores):
    random, devices = np.random.default_rng(seed), []
    env, learn = 10 ** random.uniform(-5.5, -2.5, 2)
    for name in "abcdefgh":
        on_host = {
            "env": env * random.uniform(1, 2),
            "cores": int(random.integers(1, 9)),
            "memory": random.integers(4, 30),
        }
        devices.append(profiled_device(f"{name}/cpu", learn=learn * random.uniform(1, 2), **on_host))
        gpu = profiled_device(f"{name}/gpu0", learn=learn * random.uniform(0.1, 3), **on_host)
        if random.random() < 0.3:
            devices.append(gpu)
    found = compose(workload(algorithm=algorithm), ProfiledPool(devices), max_cores).placements
    assert [option.steps_per_second for option in found] == sorted(
        (option.steps_per_second for option in found), reverse=True
    )
    whole = compose(workload(algorithm=algorithm), ProfiledPool(devices), max_cores, shortlist=100).placements[0]
    assert found[0].steps_per_second > 0.9 * whole.steps_per_second
    for placement in found:
        assert sum(placed.cores for placed in placement.roles) <= max_cores + 1e-9
        for profiled in devices:
            on_host = [placed for placed in placement.roles if placed.host == profiled.host]
            assert sum(placed.cores for placed in on_host) <= profiled.cores + 1e-9
            assert sum(placed.memory for placed in on_host) <= profiled.memory


@pytest.mark.parametrize(
    ("waiting", "bottleneck", "advice"),
    [((0.7, 0.0), "actor", "more of them"), ((0.0, 0.8), "learner", "faster device"), ((0.9, 0.9), "link", "one host")],
)
def test_a_live_diagram_names_the_measured_bottleneck(waiting, bottleneck, advice):
    placement = best(POOL, placement={"actor": {"device": "b/cpu", "count": 1}, "learner": "a/cpu"})
    statistics = [
        RoleStatistics(name=placed.name, rate=50, waiting=share)
        for placed, share in zip(placement.roles, waiting, strict=True)
    ]
    result = diagram.build_diagram(placement, RunStatistics(steps_per_second=50, staleness=1, roles=statistics))
    assert [(box.device, box.link, box.groups[0].rate) for box in result.boxes] == [
        ("b/cpu", "", "50 steps/s"),
        ("a/cpu", "network", "50 updates/s"),
    ]
    assert result.bottleneck == bottleneck
    assert advice in result.advice


def gang(run, *devices, **fields):
    first, *others = (ResourceRequest(Resources(2000, GB), frozenset([device])) for device in devices)
    return PendingJob(run, 0, first, other_requests=tuple(others), **fields)


def test_a_split_run_reserves_all_of_its_devices_or_none_and_may_preempt_for_them():
    hosts = [host(1, cores=2), host(2, cores=2)]
    busy = [Allocation(1, 0, Resources(1000, GB), Grant(2, (20,)))]
    decisions = schedule_fair_share(
        SchedulerInput(hosts, PROJECTS, busy, [gang(2, 10, 20), PendingJob(3, 0, request_for(hosts, cores=2))])
    )
    assert decisions.start == {3: Grant(1, (10,), frozenset([2]))}
    assert decisions.wait[2].reason == "Waiting for 2 cores and 1 GB on lab2."
    assert list(schedule_fair_share(SchedulerInput(hosts, PROJECTS, busy, [gang(2, 10, 20, priority=1)])).preempt) == [
        1
    ]
    assert list(
        schedule_fair_share(
            SchedulerInput(hosts, PROJECTS, [], [gang(2, 10, 20), PendingJob(3, 0, request_for(hosts))])
        ).start
    ) == [2]


def test_a_split_run_preempts_on_all_of_its_hosts_or_on_none_and_keeps_the_free_capacity():
    hosts = [host(1, cores=2), host(2, cores=2)]
    low, high = (
        Allocation(number, 0, Resources(2000, GB), Grant(number, (10 * number,)), priority=9 * (number - 1))
        for number in (1, 2)
    )
    assert not schedule_fair_share(SchedulerInput(hosts, PROJECTS, [low, high], [gang(3, 10, 20, priority=5)])).preempt
    assert set(
        schedule_fair_share(SchedulerInput(hosts, PROJECTS, [low, high], [gang(3, 10, 20, priority=10)])).preempt
    ) == {1, 2}
    queue = [gang(3, 10, 20, priority=10, awaits_preemption=True), PendingJob(1, 0, request_for(hosts, cores=2))]
    assert not schedule_fair_share(SchedulerInput(hosts, PROJECTS, [high._replace(is_stopping=True)], queue)).start


def test_runs_give_back_what_they_borrowed_and_no_more():
    hosts = [host(1, cores=8, memory=16, gpus=1)]
    guaranteed = Resources(1000, GB)
    spread = [Allocation(run, 0, Resources(2000, 4 * GB), Grant(1, (10,)), guaranteed=guaranteed) for run in range(4)]

    def preempted(running, **needs):
        return schedule_fair_share(
            SchedulerInput(hosts, PROJECTS, running, [PendingJob(9, 0, request_for(hosts, **needs))])
        ).preempt

    assert [len(preempted(spread, cores=cores)) for cores in (1, 2, 4, 5)] == [1, 2, 4, 0]
    assert "idle devices" in preempted(spread[:1], memory=14)[0]
    on_card = Resources(1000, GB, "gpu", 1, 1000, GB)
    assert not preempted([Allocation(0, 0, on_card._replace(cores=2000), Grant(1, (11,)), guaranteed=on_card)], gpus=1)


def test_actors_that_are_pinned_to_a_gpu_are_as_many_as_fit_on_it():
    devices = [profiled_device("a/cpu", env=5e-3, waits=True), profiled_device("a/gpu0", env=5e-3, waits=True)]
    assert count_roles(best(devices, placement={"actor": "gpu0", "learner": "cpu"}))["actor a/gpu0"] == 3
