"""Compares the task graph schedulers with the best known plans, and with each other at equal evaluations."""

import json
import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import stats

from benchmarks import common
from triga.webapp.scheduling.task_graphs import graph_file, list_scheduling, random_graphs, types
from triga.webapp.scheduling.task_graphs.schedulers import SCHEDULERS, SearchBudget, load_ddqn
from triga.webapp.scheduling.task_graphs.simulator import DDQN_CHOICE, simulate
from triga.webapp.scheduling.task_graphs.types import TaskGraph

FOLDER_VARIABLE = "TRIGA_GRAPHS"
GENERATED_GRAPHS, SEEDS, PAIRS = 60, 3, 2000
EVALUATION_BUDGETS = (100, 1000, 10_000, 100_000)
_SEARCHES = {"random": "Random search", "whales": "Whales alone", "worl": "Whales with the DDQN"}


class TracedGraph(NamedTuple):
    name: str
    graph: TaskGraph
    references: dict[str, float]  # These are makespans, under "heft" and "best_known".


def run_quality() -> bool:
    traced = _read_traced_graphs()
    if not traced:
        return True
    print("\n| Graph | HEFT | PEFT | WORL-RTGS, 5 s | Best known | Evaluations a second |")
    ratios = []
    is_never_worse = True
    for name, graph, references in traced:
        heft, peft, worl = (SCHEDULERS[scheduler](graph, SearchBudget()) for scheduler in ("heft", "peft", "worl"))
        best_known = references["best_known"]
        ratios.append(worl.makespan / best_known)
        if worl.makespan > min(heft.makespan, references["heft"]):
            is_never_worse = False
        rate = f"{worl.evaluations / 5:,.0f}" if worl.makespan > graph.lower_bound else "at its lower bound"
        print(f"| {name} | {heft.makespan:g} | {peft.makespan:g} | {worl.makespan:g} | {best_known} | {rate} |")
    claim = f"{stats.gmean(ratios):.4f} times the best known, in geometric mean; the bound is 1.02"
    verdicts = [
        common.verdict(is_never_worse, "never worse than HEFT"),
        common.verdict(stats.gmean(ratios) <= 1.02, claim),
    ]
    return all(verdicts)


def run_ablation() -> bool:
    random = np.random.default_rng(2**40)  # The DDQN was never trained on graphs of this seed.
    generated = [random_graphs.generate_graph(random, int(random.integers(20, 150))) for _ in range(GENERATED_GRAPHS)]
    traced = _read_traced_graphs()
    _report_ablation("generated", generated, random)
    if traced:
        _report_ablation("traced", [entry.graph for entry in traced], random)
    return True


def _report_ablation(origin: str, graphs: list[TaskGraph], random: np.random.Generator) -> None:
    heft_plans = [list_scheduling.heft(graph) for graph in graphs]
    heft_makespans = [plan.makespan for plan in heft_plans]
    ddqn_makespans = [
        simulate(graph, plan.order, DDQN_CHOICE, load_ddqn()).makespan
        for graph, plan in zip(graphs, heft_plans, strict=True)
    ]
    ddqn_ratio = stats.gmean(common.ratios(ddqn_makespans, heft_makespans))
    print(f"\nOn {len(graphs)} {origin} graphs, over HEFT's makespan. The DDQN's one plan: {ddqn_ratio:.3f}")
    print(f"| Evaluations | {' | '.join(_SEARCHES.values())} | With the DDQN over without, 95% |")
    for evaluations in EVALUATION_BUDGETS:
        log_ratios = {}
        for search in _SEARCHES:
            makespans = [_mean_makespan(graph, search, evaluations) for graph in graphs]
            log_ratios[search] = np.log(common.ratios(makespans, heft_makespans))
        gains = log_ratios["worl"] - log_ratios["whales"]
        low, high = np.exp(stats.t.interval(0.95, len(gains) - 1, gains.mean(), stats.sem(gains)))
        means = " | ".join(f"{np.exp(log_ratios[search].mean()):.3f}" for search in _SEARCHES)
        print(f"| {evaluations:,} | {means} | {low:.3f} to {high:.3f} |")
    for title, is_near in (("a good plan and changes of it", True), ("two random plans", False)):
        correlations = [_correlation(graph, random, is_near) for graph in graphs]
        print(f"  Pearson's r of plan distance with finish time gap, for {title}: {common.spread(correlations, '.2f')}")


def _mean_makespan(graph: TaskGraph, scheduler: str, evaluations: int) -> float:
    seeds = SEEDS if evaluations < 100_000 else 1
    budgets = [SearchBudget(evaluations=evaluations, seed=seed) for seed in range(seeds)]
    return float(stats.gmean([SCHEDULERS[scheduler](graph, budget).makespan for budget in budgets]))


def _correlation(graph: TaskGraph, random: np.random.Generator, is_near: bool) -> float:
    heft_plan = list_scheduling.heft(graph)

    def perturb(share: float) -> types.GraphPlan:
        """Moves about this share of the tasks of HEFT's plan to random devices that can run them."""
        random_devices = (random.random(graph.costs.shape) * np.isfinite(graph.costs)).argmax(1)
        is_moved = random.random(len(random_devices)) < share
        return simulate(graph, heft_plan.order, np.where(is_moved, random_devices, heft_plan.devices))

    pairs = []
    for _ in range(PAIRS):
        if is_near:
            first, second = heft_plan, perturb(random.random())
        else:
            first, second = perturb(1), perturb(1)
        distance = float((first.devices != second.devices).mean())  # the share of tasks on different devices
        pairs.append((distance, abs(first.makespan - second.makespan)))
    return float(np.corrcoef(np.transpose(pairs))[0, 1])


def _read_traced_graphs() -> list[TracedGraph]:
    if not os.environ.get(FOLDER_VARIABLE):
        print(f"\nThe traced graphs: skipped. Set {FOLDER_VARIABLE} to their folder.")
        return []
    folder = Path(os.environ[FOLDER_VARIABLE])
    references = json.loads((folder / "references.json").read_text())
    return [
        TracedGraph(name, graph_file.read_graph((folder / name).read_bytes()).graph, makespans)
        for name, makespans in references.items()
    ]
