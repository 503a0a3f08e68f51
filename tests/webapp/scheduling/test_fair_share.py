"""Dominant resource fairness, backfill and preemption."""

from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.webapp.scheduling.factories import PROJECTS, host, request_for
from triga.webapp.scheduling.fair_share.scheduler import schedule_fair_share, schedule_fifo
from triga.webapp.scheduling.fair_share.simulator import SimulatedJob, simulate
from triga.webapp.scheduling.jobs import Allocation, Grant, PendingJob, SchedulerInput
from triga.webapp.scheduling.resources import MILLI, NO_QUOTA, ProjectLimits

ONE_HOST = [host(1)]


def decide(hosts, pending, allocations=(), projects=PROJECTS):
    return schedule_fair_share(SchedulerInput(hosts, projects, allocations, pending))


def started_by_project(hosts, requests, projects=PROJECTS):
    queue = [
        PendingJob(100 * project + n, project, request) for project, request in enumerate(requests) for n in range(20)
    ]
    return Counter(run // 100 for run in decide(hosts, queue, projects=projects).start)


def allocation(run, project=0, cores=1, seconds=3600, **fields):
    return Allocation(
        run, project, request_for(ONE_HOST, cores).resources, Grant(1, (10,)), age_seconds=seconds, **fields
    )


def test_the_worked_example_of_dominant_resource_fairness():
    hosts = [host(1, cores=9, memory=18)]
    assert started_by_project(hosts, [request_for(hosts, 1, 4), request_for(hosts, 3, 1)]) == {0: 3, 1: 2}


def test_weights_and_quotas():
    hosts = [host(1, cores=12)]
    weighted = {0: ProjectLimits("a", 2), 1: ProjectLimits("b")}
    assert started_by_project(hosts, [request_for(hosts)] * 2, weighted) == {0: 8, 1: 4}
    limited = weighted | {0: ProjectLimits("a", 2, NO_QUOTA._replace(cores=3 * MILLI))}
    assert started_by_project(hosts, [request_for(hosts)] * 2, limited) == {0: 3, 1: 9}
    waits = decide(hosts, [PendingJob(n, 0, request_for(hosts, 2)) for n in range(2)], projects=limited).wait
    assert waits[1] == ("Waiting for other runs of a to end: it is at its quota.", 1)


def test_priority_orders_a_project_and_gains_nothing_over_another():
    queue = [
        PendingJob(run, project, request_for(ONE_HOST, 2), priority)
        for run, project, priority in ((1, 0, 0), (2, 0, 9), (3, 0, 5), (4, 1, -9))
    ]
    decisions = decide(ONE_HOST, queue)
    assert set(decisions.start) == {2, 4}
    assert {run: wait.position for run, wait in decisions.wait.items()} == {3: 1, 1: 2}


def test_small_runs_share_a_gpu_and_only_its_free_memory_is_offered():
    def started(others):
        hosts = [host(1, cores=8, gpus=1, gigabytes_of_others=others)]
        return decide(hosts, [PendingJob(n, 0, request_for(hosts, gpus=1, share=0.25, gpu_memory=3)) for n in range(6)])

    assert [len(started(others).start) for others in (0, 9, 14)] == [4, 2, 0]
    assert started(14).wait[0].reason == "Waiting for programs outside the pool to free memory on lab1/gpu0."


def test_an_allocation_is_all_or_nothing():
    hosts = [host(1, gpus=1), host(2, gpus=2)]
    decisions = decide(hosts, [PendingJob(n, 0, request_for(hosts, gpus=gpus)) for n, gpus in enumerate((2, 2, 1))])
    assert {run: grant.devices for run, grant in decisions.start.items()} == {0: (21, 22), 2: (11,)}


@pytest.mark.parametrize(
    ("hosts", "cores", "wait"),
    [
        (ONE_HOST, 4, ("Waiting for 4 cores and 1 GB on lab1.", 1)),
        (
            ONE_HOST,
            5,
            ("It can never start: it needs 5 cores and 1 GB, and no host that suits it offers so much.", None),
        ),
        ([host(1, unavailable_reason="disabled")], 1, ("Waiting for lab1/cpu to be enabled.", None)),
        ([host(1, unavailable_reason="offline")], 1, ("Waiting for lab1/cpu to come online.", None)),
        (
            [host(1, unavailable_reason="quarantined")],
            1,
            ("Waiting for lab1/cpu to be released from quarantine.", None),
        ),
    ],
)
def test_a_waiting_run_says_what_for(hosts, cores, wait):
    assert decide(hosts, [PendingJob(2, 0, request_for(hosts, cores))], [allocation(1)]).wait[2] == wait


def test_a_higher_priority_preempts_the_youngest_and_no_more():
    full = [allocation(n, seconds=100 - n) for n in range(4)]
    urgent = PendingJob(9, 0, request_for(ONE_HOST), priority=1)
    assert list(decide(ONE_HOST, [urgent], full).preempt) == [3]
    assert not decide(ONE_HOST, [urgent._replace(priority=0)], full).preempt
    full[3] = full[3]._replace(is_stopping=True)
    again = decide(ONE_HOST, [urgent._replace(awaits_preemption=True)], full)
    assert (again.preempt, again.awaiting_preemption) == ({}, {9})


def test_a_project_gets_its_share_back_from_runs_that_have_had_a_minute():
    newcomers = [PendingJob(10 + n, 1, request_for(ONE_HOST)) for n in range(4)]
    assert len(decide(ONE_HOST, newcomers, [allocation(n) for n in range(4)]).preempt) == 2
    assert not decide(ONE_HOST, newcomers, [allocation(n, seconds=5) for n in range(4)]).preempt


@pytest.mark.parametrize("project", [0, 1])
def test_backfill_fills_the_gaps_and_never_starves_a_large_run(project):
    first, large = (
        SimulatedJob(PendingJob(0, 0, request_for(ONE_HOST)), 0, 1000),
        SimulatedJob(PendingJob(1, 0, request_for(ONE_HOST, 4)), 1, 100),
    )
    stream = [SimulatedJob(PendingJob(2 + n, project, request_for(ONE_HOST)), 2 + 100 * n, 250) for n in range(100)]
    result = simulate(schedule_fair_share, ONE_HOST, PROJECTS, [first, large, *stream])
    assert result.finished[2] == 252
    assert result.finished[1] < 1500
    assert simulate(schedule_fifo, ONE_HOST, PROJECTS, [first, large, *stream]).finished[2] > 1000


def test_a_poorer_projects_small_runs_do_not_starve_a_large_one_and_still_get_their_turns():
    hosts = [host(1), host(2, cores=2)]
    held, large = (
        SimulatedJob(PendingJob(0, 0, request_for(hosts, 2)), 0, 10**6),
        SimulatedJob(PendingJob(2, 0, request_for(hosts, 4)), 2, 200),
    )
    stream = [
        SimulatedJob(PendingJob(n + 3 if n else 1, 1, request_for(hosts, 0.5)), 1 + 200 * n, 250) for n in range(100)
    ]
    result = simulate(schedule_fair_share, hosts, PROJECTS, [held, large, *stream])
    assert result.finished[2] < 3000
    assert max(result.finished[entry.job.run] - entry.arrival for entry in stream) < 600


def test_nothing_is_preempted_for_a_quota_where_no_host_would_then_fit_the_job():
    projects = {0: ProjectLimits("a"), 1: ProjectLimits("b", 1, NO_QUOTA._replace(cores=4 * MILLI))}
    large = PendingJob(9, 1, request_for(ONE_HOST, 4), priority=1)
    assert not decide(ONE_HOST, [large], [allocation(1, seconds=1), allocation(2, project=1)], projects).preempt
    assert list(decide(ONE_HOST, [large], [allocation(2, project=1)], projects).preempt) == [2]


POOL = [host(1, 4, 8, gpus=2), host(2, 2, 16, gpus=1)]
REQUESTS = st.builds(
    request_for,
    st.just(POOL),
    st.sampled_from([0.5, 1, 2, 4]),
    st.integers(1, 8),
    st.integers(0, 2),
    st.sampled_from([0.3, 1]),
    st.integers(1, 16),
)


@given(
    st.lists(
        st.tuples(st.integers(0, 2), REQUESTS, st.integers(0, 2), st.integers(0, 500), st.integers(1, 900)), max_size=25
    )
)
def test_every_run_does_all_its_work_and_nothing_is_ever_given_twice(rows):
    trace = [SimulatedJob(PendingJob(run, *row[:3]), *row[3:]) for run, row in enumerate(rows)]
    projects = PROJECTS | {2: ProjectLimits("c", 3, NO_QUOTA._replace(cores=4 * MILLI))}
    result = simulate(schedule_fair_share, POOL, projects, trace, checkpoint_seconds=0)
    worked = Counter()
    for span in result.spans:
        worked[span.allocation.run] += span.end - span.start
        held = Counter()
        for other in (overlap.allocation for overlap in result.spans if overlap.start <= span.start < overlap.end):
            held["cores", other.grant.host] += other.resources.cores
            held["memory", other.grant.host] += other.resources.memory
            held["quota", other.project] += other.resources.cores
            for device in other.grant.devices:
                held["share", device] += other.resources.share
                held["on card", device] += other.resources.accelerator_memory
        assert held["quota", 2] <= 4 * MILLI
        for pool_host in POOL:
            assert held["cores", pool_host.id] <= pool_host.cores
            assert held["memory", pool_host.id] <= pool_host.cpu.memory
            assert all(
                held["share", device.id] <= MILLI and held["on card", device.id] <= device.memory
                for device in pool_host.accelerators
            )
    assert result.preemptions <= 4 * len(trace)
    assert worked == {entry.job.run: entry.work_seconds for entry in trace}


def test_a_board_is_a_resource_like_any_other_and_has_its_quota():
    hosts = [host(1, gpus=3)]
    hosts[0].accelerators[:] = [device._replace(kind="fpga") for device in hosts[0].accelerators]
    on_gpu = request_for(hosts, gpus=1)
    board = on_gpu._replace(resources=on_gpu.resources._replace(kind="fpga"))
    projects = {
        0: ProjectLimits("a", 9, NO_QUOTA._replace(fpgas=MILLI)),
        1: ProjectLimits("b", 1, NO_QUOTA._replace(gpus=0)),
    }
    assert started_by_project(hosts, [board, board], projects) == {0: 1, 1: 2}


@pytest.mark.parametrize("gigabytes_of_others", [0, 1])
def test_a_split_run_whose_roles_together_exceed_one_gpu_says_that_it_can_never_start(gigabytes_of_others):
    hosts = [host(1, gpus=1, gigabytes_of_others=gigabytes_of_others)]
    role = request_for(hosts, gpus=1, share=0.75)
    needs = "2 cores, 2 GB and 150% of 1 GPU with 2 GB free"
    reason = f"It can never start: it needs {needs}, and no host that suits it offers so much."
    assert decide(hosts, [PendingJob(1, 0, role, other_requests=(role,))]).wait == {1: (reason, None)}
