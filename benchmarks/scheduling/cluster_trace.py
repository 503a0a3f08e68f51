"""Measures how fairly the scheduler shares and how long a pass takes, on Alibaba's cluster-trace-gpu-v2023."""

import csv
import os
import time
from pathlib import Path

import numpy as np

from benchmarks import common
from benchmarks.scheduling import controller_pass
from triga.webapp.scheduling.fair_share.scheduler import schedule_fair_share, schedule_fifo
from triga.webapp.scheduling.fair_share.simulator import SimulatedJob, SimulationResult, simulate
from triga.webapp.scheduling.jobs import Allocation, PendingJob, SchedulerInput
from triga.webapp.scheduling.resources import MILLI, PoolDevice, PoolHost, ProjectLimits, ResourceRequest, Resources

FOLDER_VARIABLE = "TRIGA_CLUSTER_TRACE"
CONTENDED_HOSTS = slice(0, None, 140)
WAITING, ROUNDS, PASS_SECONDS = 5000, 5, 1.0
_SAMPLE_TIMES = 2000  # The simulated pool's use is sampled at this many times.


def run() -> bool:
    if not os.environ.get(FOLDER_VARIABLE):
        print(f"\nThe scheduler: skipped. Set {FOLDER_VARIABLE} to the folder of the trace's two CSV files.")
        return True
    nodes = _read_csv("openb_node_list_all_node.csv")
    pods = _read_csv("openb_pod_list_default.csv")
    qos_classes = sorted({pod["qos"] for pod in pods})
    projects = {number: ProjectLimits(name) for number, name in enumerate(qos_classes)}
    hosts = _build_hosts(nodes)
    verdicts = [
        _time_passes(hosts, projects, _build_tasks(pods, hosts, qos_classes)),
        controller_pass.run(hosts, WAITING, PASS_SECONDS),
    ]

    hosts = _build_hosts(nodes[CONTENDED_HOSTS])
    tasks = _build_tasks([pod for pod in pods if pod["scheduled_time"]], hosts, qos_classes)
    gpus = sum(len(host.accelerators) for host in hosts)
    print(f"\nSimulated: {len(tasks):,} tasks on {len(hosts)} of the hosts, which have {gpus} GPUs")
    print("| Scheduler | Finished | GPUs in use | Wait: mean | median | p99 | longest | Fairness | Preemptions |")
    for name, scheduler in (("Fair share", schedule_fair_share), ("First come, first served", schedule_fifo)):
        print(f"| {name} | {_format_cells(simulate(scheduler, hosts, projects, tasks), tasks, hosts)} |")
    return all(verdicts)


def _read_csv(name: str) -> list[dict[str, str]]:
    with Path(os.environ[FOLDER_VARIABLE], name).open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def _build_hosts(nodes: list[dict[str, str]]) -> list[PoolHost]:
    hosts = []
    for number, node in enumerate(nodes):
        name, cpu_id = node["sn"], 100 * number
        cpu = PoolDevice(cpu_id, f"{name}/cpu", "cpu", int(node["memory_mib"]) * 2**20)
        gpus = [PoolDevice(cpu_id + 1 + index, f"{name}/gpu{index}", "gpu", 1) for index in range(int(node["gpu"]))]
        hosts.append(PoolHost(number, name, int(node["cpu_milli"]), cpu, gpus))
    return hosts


def _build_tasks(pods: list[dict[str, str]], hosts: list[PoolHost], qos_classes: list[str]) -> list[SimulatedJob]:
    cpus = frozenset(host.cpu.id for host in hosts)
    gpus = frozenset(gpu.id for host in hosts for gpu in host.accelerators)
    tasks = []
    for number, pod in enumerate(pods):
        resources = Resources(int(pod["cpu_milli"]), int(pod["memory_mib"]) * 2**20)
        gpu_count = int(pod["num_gpu"])
        if gpu_count:
            resources = resources._replace(kind="gpu", accelerator_count=gpu_count, share=int(pod["gpu_milli"]))
        job = PendingJob(number, qos_classes.index(pod["qos"]), ResourceRequest(resources, gpus if gpu_count else cpus))
        seconds = int(pod["deletion_time"]) - int(pod["scheduled_time"] or pod["creation_time"])
        tasks.append(SimulatedJob(job, int(pod["creation_time"]), max(1, seconds)))
    return tasks


def _time_passes(hosts: list[PoolHost], projects: dict[int, ProjectLimits], tasks: list[SimulatedJob]) -> bool:
    """Times a pass on an empty pool, and on one that a project has filled, where the others' runs must preempt."""
    queue = [task.job for task in tasks]
    filling_jobs = [job._replace(run=len(queue) + index, project=0) for index, job in enumerate(2 * queue)]
    grants = schedule_fair_share(SchedulerInput(hosts, projects, [], filling_jobs)).start
    allocations = [
        Allocation(job.run, 0, job.request.resources, grants[job.run], age_seconds=3600)
        for job in filling_jobs
        if job.run in grants
    ]
    print(f"\nOne pass with {len(hosts):,} hosts and {WAITING:,} waiting runs; median (range) of {ROUNDS}")
    verdicts = []
    for running in ([], allocations):
        seconds = []
        for _ in range(ROUNDS):
            began = time.perf_counter()
            decisions = schedule_fair_share(SchedulerInput(hosts, projects, running, queue[:WAITING]))
            seconds.append(time.perf_counter() - began)
        work = f"{len(running):,} running, {len(decisions.start):,} started, {len(decisions.preempt):,} preempted"
        claim = f"{work}: {common.spread(seconds, '.2f')} s; the limit is {PASS_SECONDS:g}"
        verdicts.append(common.verdict(max(seconds) < PASS_SECONDS, claim))
    return all(verdicts)


def _format_cells(simulation: SimulationResult, tasks: list[SimulatedJob], hosts: list[PoolHost]) -> str:
    """GPU use and fairness are taken over the weeks in which the middle 90% of the tasks arrive."""
    finished = [task for task in tasks if task.job.run in simulation.finished]
    waits = np.array([simulation.finished[task.job.run] - task.arrival - task.work_seconds for task in finished]) / 3600
    times = np.linspace(*np.percentile([task.arrival for task in tasks], [5, 95]), _SAMPLE_TIMES)
    capacity = [
        sum(host.cores for host in hosts),
        sum(host.cpu.memory for host in hosts),
        MILLI * sum(len(host.accelerators) for host in hosts),
    ]
    # These are shares of the capacity, by project, time and resource (cores, memory and GPUs).
    shape = (1 + max(task.job.project for task in tasks), _SAMPLE_TIMES, 3)
    held, requested = np.zeros(shape), np.zeros(shape)
    for allocation, start, end in simulation.spans:
        first, last = times.searchsorted([start, end])
        held[allocation.project, first:last] += np.divide(allocation.resources.totals[:3], capacity)
    for task in finished:
        first, last = times.searchsorted([task.arrival, simulation.finished[task.job.run]])
        requested[task.job.project, first:last] += np.divide(task.job.request.resources.totals[:3], capacity)
    dominant_held, dominant_requested = held.max(2), requested.max(2)
    fairness = np.mean([_jain_index(dominant_held[:, at], dominant_requested[:, at]) for at in range(_SAMPLE_TIMES)])
    gpu_use = held[..., 2].sum(0).mean()
    hours = " | ".join(f"{wait:,.1f} h" for wait in (waits.mean(), *np.percentile(waits, [50, 99, 100])))
    return f"{len(finished):,} | {gpu_use:.0%} | {hours} | {fairness:.2f} | {simulation.preemptions:,}"


def _jain_index(held: np.ndarray, requested: np.ndarray) -> float:
    """Returns Jain's fairness index of each project's dominant share over its entitlement.

    A project is entitled to what it requests, up to an equal share of what the others leave.
    """
    is_active = requested > 0
    held, requested = held[is_active], requested[is_active]
    remaining = 1.0
    entitlements = np.zeros(len(requested))
    for rank, project in enumerate(requested.argsort()):
        entitlements[project] = min(requested[project], remaining / (len(requested) - rank))
        remaining -= entitlements[project]
    served = np.minimum(1, held / entitlements)
    if not served.any():
        return 1.0
    return float(served.sum() ** 2 / (len(served) * (served**2).sum()))
