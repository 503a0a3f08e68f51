from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.webapp.scheduling.factories import PROJECTS, ask, host
from triga.webapp.scheduling.fair_share.scheduler import schedule_fair_share, schedule_fifo
from triga.webapp.scheduling.fair_share.simulator import SimulatedJob, simulate
from triga.webapp.scheduling.resources import (
    MILLI,
    NO_QUOTA,
    Allocation,
    Grant,
    PendingJob,
    ProjectLimits,
    SchedulerInput,
)

ONE = [host(1)]


def decide(hosts, waiting, running=(), projects=PROJECTS):
    return schedule_fair_share(SchedulerInput(hosts, projects, running, waiting))


def started_by_project(hosts, asks, projects=PROJECTS):
    queue = [PendingJob(100 * project + n, project, each) for project, each in enumerate(asks) for n in range(20)]
    return Counter(run // 100 for run in decide(hosts, queue, projects=projects).start)


def running(run, project=0, cores=1, seconds=3600, **fields):
    return Allocation(run, project, ask(ONE, cores).resources, Grant(1, (10,)), age_seconds=seconds, **fields)


def test_the_worked_example_of_dominant_resource_fairness():
    hosts = [host(1, cores=9, memory=18)]
    assert started_by_project(hosts, [ask(hosts, 1, 4), ask(hosts, 3, 1)]) == {0: 3, 1: 2}


def test_weights_and_quotas():
    hosts = [host(1, cores=12)]
    weighted = {0: ProjectLimits("a", 2), 1: ProjectLimits("b")}
    assert started_by_project(hosts, [ask(hosts)] * 2, weighted) == {0: 8, 1: 4}
    limited = weighted | {0: ProjectLimits("a", 2, NO_QUOTA._replace(cores=3 * MILLI))}
    assert started_by_project(hosts, [ask(hosts)] * 2, limited) == {0: 3, 1: 9}
    waits = decide(hosts, [PendingJob(n, 0, ask(hosts, 2)) for n in range(2)], projects=limited).wait
    assert waits[1] == ("Waiting for other runs of a to end: it is at its quota.", 1)


def test_priority_orders_a_project_and_gains_nothing_over_another():
    queue = [
        PendingJob(run, project, ask(ONE, 2), priority)
        for run, project, priority in ((1, 0, 0), (2, 0, 9), (3, 0, 5), (4, 1, -9))
    ]
    decisions = decide(ONE, queue)
    assert set(decisions.start) == {2, 4}
    assert {run: wait.place for run, wait in decisions.wait.items()} == {3: 1, 1: 2}


def test_small_runs_share_a_gpu_and_only_its_free_memory_is_offered():
    def started(others):
        hosts = [host(1, cores=8, gpus=1, others=others)]
        return decide(hosts, [PendingJob(n, 0, ask(hosts, gpus=1, share=0.25, gpu_memory=3)) for n in range(6)])

    assert [len(started(others).start) for others in (0, 9, 14)] == [4, 2, 0]
    assert started(14).wait[0].reason == "Waiting for programs outside the pool to free memory on lab1/gpu0."


def test_a_reservation_is_all_or_nothing():
    hosts = [host(1, gpus=1), host(2, gpus=2)]
    decisions = decide(hosts, [PendingJob(n, 0, ask(hosts, gpus=gpus)) for n, gpus in enumerate((2, 2, 1))])
    assert {run: grant.devices for run, grant in decisions.start.items()} == {0: (21, 22), 2: (11,)}


@pytest.mark.parametrize(
    ("hosts", "cores", "wait"),
    [
        (ONE, 4, ("Waiting for 4 cores and 1 GB on lab1.", 1)),
        (ONE, 5, ("It can never start: it needs 5 cores and 1 GB, and no host that suits it offers so much.", None)),
        ([host(1, obstacle="disabled")], 1, ("Waiting for lab1/cpu to be enabled.", None)),
        ([host(1, obstacle="offline")], 1, ("Waiting for lab1/cpu to come online.", None)),
        ([host(1, obstacle="quarantined")], 1, ("Waiting for lab1/cpu to be released from quarantine.", None)),
    ],
)
def test_a_waiting_run_says_what_for(hosts, cores, wait):
    assert decide(hosts, [PendingJob(2, 0, ask(hosts, cores))], [running(1)]).wait[2] == wait


def test_a_higher_priority_preempts_the_youngest_and_no_more():
    full = [running(n, seconds=100 - n) for n in range(4)]
    urgent = PendingJob(9, 0, ask(ONE), priority=1)
    assert list(decide(ONE, [urgent], full).preempt) == [3]
    assert not decide(ONE, [urgent._replace(priority=0)], full).preempt
    full[3] = full[3]._replace(is_stopping=True)
    again = decide(ONE, [urgent._replace(awaits_preemption=True)], full)
    assert (again.preempt, again.awaiting_preemption) == ({}, {9})


def test_a_project_gets_its_share_back_from_runs_that_have_settled():
    newcomers = [PendingJob(10 + n, 1, ask(ONE)) for n in range(4)]
    assert len(decide(ONE, newcomers, [running(n) for n in range(4)]).preempt) == 2
    assert not decide(ONE, newcomers, [running(n, seconds=5) for n in range(4)]).preempt


@pytest.mark.parametrize("project", [0, 1])
def test_backfill_fills_the_gaps_and_never_starves_a_large_run(project):
    first, large = (
        SimulatedJob(PendingJob(0, 0, ask(ONE)), 0, 1000),
        SimulatedJob(PendingJob(1, 0, ask(ONE, 4)), 1, 100),
    )
    stream = [SimulatedJob(PendingJob(2 + n, project, ask(ONE)), 2 + 100 * n, 250) for n in range(100)]
    history = simulate(schedule_fair_share, ONE, PROJECTS, [first, large, *stream])
    assert history.finished[2] == 252
    assert history.finished[1] < 1500
    assert simulate(schedule_fifo, ONE, PROJECTS, [first, large, *stream]).finished[2] > 1000


def test_a_poorer_projects_small_runs_do_not_starve_a_large_one_and_still_get_their_turns():
    hosts = [host(1), host(2, cores=2)]
    held, large = (
        SimulatedJob(PendingJob(0, 0, ask(hosts, 2)), 0, 10**6),
        SimulatedJob(PendingJob(2, 0, ask(hosts, 4)), 2, 200),
    )
    stream = [SimulatedJob(PendingJob(n + 3 if n else 1, 1, ask(hosts, 0.5)), 1 + 200 * n, 250) for n in range(100)]
    history = simulate(schedule_fair_share, hosts, PROJECTS, [held, large, *stream])
    assert history.finished[2] < 3000
    assert max(history.finished[task.job.run] - task.arrival for task in stream) < 600


def test_nothing_is_preempted_for_a_quota_where_no_host_would_then_have_room():
    projects = {0: ProjectLimits("a"), 1: ProjectLimits("b", 1, NO_QUOTA._replace(cores=4 * MILLI))}
    large = PendingJob(9, 1, ask(ONE, 4), priority=1)
    assert not decide(ONE, [large], [running(1, seconds=1), running(2, project=1)], projects).preempt
    assert list(decide(ONE, [large], [running(2, project=1)], projects).preempt) == [2]


POOL = [host(1, 4, 8, gpus=2), host(2, 2, 16, gpus=1)]
ASKS = st.builds(
    ask,
    st.just(POOL),
    st.sampled_from([0.5, 1, 2, 4]),
    st.integers(1, 8),
    st.integers(0, 2),
    st.sampled_from([0.3, 1]),
    st.integers(1, 16),
)


@given(
    st.lists(
        st.tuples(st.integers(0, 2), ASKS, st.integers(0, 2), st.integers(0, 500), st.integers(1, 900)), max_size=25
    )
)
def test_every_run_does_all_its_work_and_nothing_is_ever_given_twice(drawn):
    tasks = [SimulatedJob(PendingJob(run, *row[:3]), *row[3:]) for run, row in enumerate(drawn)]
    projects = PROJECTS | {2: ProjectLimits("c", 3, NO_QUOTA._replace(cores=4 * MILLI))}
    history = simulate(schedule_fair_share, POOL, projects, tasks, checkpoint_seconds=0)
    worked = Counter()
    for stay in history.spans:
        worked[stay.allocation.run] += stay.end - stay.start
        held = Counter()
        for other in (each.allocation for each in history.spans if each.start <= stay.start < each.end):
            held["cores", other.grant.host] += other.resources.cores
            held["memory", other.grant.host] += other.resources.memory
            held["quota", other.project] += other.resources.cores
            for device in other.grant.devices:
                held["share", device] += other.resources.share
                held["on card", device] += other.resources.accelerator_memory
        assert held["quota", 2] <= 4 * MILLI
        for each in POOL:
            assert held["cores", each.id] <= each.cores
            assert held["memory", each.id] <= each.cpu.memory
            assert all(
                held["share", it.id] <= MILLI and held["on card", it.id] <= it.memory for it in each.accelerators
            )
    assert history.preemptions <= 4 * len(tasks)
    assert worked == {task.job.run: task.work_seconds for task in tasks}


def test_a_board_is_a_resource_like_any_other_and_has_its_quota():
    hosts = [host(1, gpus=3)]
    hosts[0].accelerators[:] = [each._replace(kind="fpga") for each in hosts[0].accelerators]
    board = (on_gpu := ask(hosts, gpus=1))._replace(resources=on_gpu.resources._replace(kind="fpga"))
    projects = {
        0: ProjectLimits("a", 9, NO_QUOTA._replace(fpgas=MILLI)),
        1: ProjectLimits("b", 1, NO_QUOTA._replace(gpus=0)),
    }
    assert started_by_project(hosts, [board, board], projects) == {0: 1, 1: 2}
