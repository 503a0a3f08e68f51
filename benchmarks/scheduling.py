"""The scheduler on Alibaba's cluster-trace-gpu-v2023: how well it shares, and how long a pass takes."""

import csv
import os
import time
from pathlib import Path

import numpy as np

from benchmarks import common, whole_pass
from triga.webapp.scheduling.fair_share.scheduler import schedule_fair_share, schedule_fifo
from triga.webapp.scheduling.fair_share.simulator import SimulatedJob, SimulationResult, simulate
from triga.webapp.scheduling.jobs import Allocation, PendingJob, SchedulerInput
from triga.webapp.scheduling.resources import MILLI, PoolDevice, PoolHost, ProjectLimits, ResourceRequest, Resources

SETTING = "TRIGA_CLUSTER_TRACE"
CONTENDED_HOSTS = slice(0, None, 140)
WAITING, ROUNDS, PASS_SECONDS = 5000, 5, 1.0
_MOMENTS = 2000  # at which the pool is looked at


def run() -> bool:
    if not os.environ.get(SETTING):
        print(f"\nThe scheduler: skipped. Set {SETTING} to the folder of the trace's two CSV files.")
        return True
    nodes, pods = (_rows(name) for name in ("openb_node_list_all_node.csv", "openb_pod_list_default.csv"))
    classes = sorted({pod["qos"] for pod in pods})
    projects = {number: ProjectLimits(name) for number, name in enumerate(classes)}
    holds = _time_passes(hosts := _hosts(nodes), projects, _tasks(pods, hosts, classes))

    holds &= whole_pass.run(hosts, WAITING, PASS_SECONDS)

    hosts = _hosts(nodes[CONTENDED_HOSTS])
    tasks = _tasks([pod for pod in pods if pod["scheduled_time"]], hosts, classes)
    gpus = sum(len(host.accelerators) for host in hosts)
    print(f"\nSimulated: {len(tasks):,} tasks on {len(hosts)} of the hosts, which have {gpus} GPUs")
    print("| Scheduler | Finished | GPUs in use | Wait: mean | median | p99 | longest | Fairness | Preemptions |")
    for name, scheduler in (("Fair share", schedule_fair_share), ("First come, first served", schedule_fifo)):
        print(f"| {name} | {_report(simulate(scheduler, hosts, projects, tasks), tasks, hosts)} |")
    return holds


def _rows(name: str) -> list[dict[str, str]]:
    with Path(os.environ[SETTING], name).open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def _hosts(nodes: list[dict[str, str]]) -> list[PoolHost]:
    return [
        PoolHost(
            number,
            node["sn"],
            int(node["cpu_milli"]),
            PoolDevice(100 * number, f"{node['sn']}/cpu", "cpu", int(node["memory_mib"]) << 20),
            [PoolDevice(100 * number + 1 + i, f"{node['sn']}/gpu{i}", "gpu", 1) for i in range(int(node["gpu"]))],
        )
        for number, node in enumerate(nodes)
    ]


def _tasks(pods: list[dict[str, str]], hosts: list[PoolHost], classes: list[str]) -> list[SimulatedJob]:
    cpus, gpus = (
        frozenset(host.cpu.id for host in hosts),
        frozenset(it.id for host in hosts for it in host.accelerators),
    )
    tasks = []
    for number, pod in enumerate(pods):
        demand, count = Resources(int(pod["cpu_milli"]), int(pod["memory_mib"]) << 20), int(pod["num_gpu"])
        ask = (
            ResourceRequest(demand._replace(kind="gpu", accelerator_count=count, share=int(pod["gpu_milli"])), gpus)
            if count
            else ResourceRequest(demand, cpus)
        )
        seconds = int(pod["deletion_time"]) - int(pod["scheduled_time"] or pod["creation_time"])
        tasks.append(
            SimulatedJob(PendingJob(number, classes.index(pod["qos"]), ask), int(pod["creation_time"]), max(1, seconds))
        )
    return tasks


def _time_passes(hosts: list[PoolHost], projects: dict[int, ProjectLimits], tasks: list[SimulatedJob]) -> bool:
    """One project fills the pool, so that the others' runs look for runs to preempt."""
    queue = [task.job for task in tasks]
    flood = [each._replace(run=len(queue) + n, project=0) for n, each in enumerate(2 * queue)]
    grants = schedule_fair_share(SchedulerInput(hosts, projects, [], flood)).start
    full = [
        Allocation(it.run, 0, it.request.resources, grants[it.run], age_seconds=3600)
        for it in flood
        if it.run in grants
    ]
    print(f"\nOne pass with {len(hosts):,} hosts and {WAITING:,} waiting runs; median (range) of {ROUNDS}")
    verdicts = []
    for running in ([], full):
        seconds = []
        for _ in range(ROUNDS):
            began = time.perf_counter()
            decisions = schedule_fair_share(SchedulerInput(hosts, projects, running, queue[:WAITING]))
            seconds.append(time.perf_counter() - began)
        work = f"{len(running):,} running, {len(decisions.start):,} started, {len(decisions.preempt):,} preempted"
        claim = f"{work}: {common.spread(seconds, '.2f')} s; the limit is {PASS_SECONDS:g}"
        verdicts.append(common.verdict(max(seconds) < PASS_SECONDS, claim))
    return all(verdicts)


def _report(history: SimulationResult, tasks: list[SimulatedJob], hosts: list[PoolHost]) -> str:
    """Use and fairness are taken over the weeks in which 90% of the tasks arrive.

    Fairness is Jain's index of each project's dominant share over what it is due, which is what it asks for, up to
    an equal share of what the others leave.
    """
    done = [task for task in tasks if task.job.run in history.finished]
    waits = np.array([history.finished[task.job.run] - task.arrival - task.work_seconds for task in done]) / 3600
    moments = np.linspace(*np.percentile([task.arrival for task in tasks], [5, 95]), _MOMENTS)
    total = [
        sum(h.cores for h in hosts),
        sum(h.cpu.memory for h in hosts),
        MILLI * sum(len(h.accelerators) for h in hosts),
    ]
    held, asked = np.zeros((2, 1 + max(task.job.project for task in tasks), _MOMENTS, 3))
    for running, start, end in history.spans:
        held[running.project, slice(*moments.searchsorted([start, end]))] += np.divide(
            running.resources.totals[:3], total
        )
    for task in done:
        waiting = task.job
        present = slice(*moments.searchsorted([task.arrival, history.finished[waiting.run]]))
        asked[waiting.project, present] += np.divide(waiting.request.resources.totals[:3], total)
    fairness = np.mean([_jain(got, wanted) for got, wanted in zip(held.max(2).T, asked.max(2).T, strict=True)])
    hours = " | ".join(f"{each:,.1f} h" for each in (waits.mean(), *np.percentile(waits, [50, 99, 100])))
    return f"{len(done):,} | {held[..., 2].sum(0).mean():.0%} | {hours} | {fairness:.2f} | {history.preemptions:,}"


def _jain(got: np.ndarray, wanted: np.ndarray) -> float:
    got, wanted = got[wanted > 0], wanted[wanted > 0]
    left, due = 1.0, np.zeros(len(wanted))
    for rank, project in enumerate(wanted.argsort()):
        due[project] = min(wanted[project], left / (len(wanted) - rank))
        left -= due[project]
    served = np.minimum(1, got / due)
    return float(served.sum() ** 2 / (len(served) * (served**2).sum())) if served.any() else 1.0
