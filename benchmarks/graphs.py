"""The schedulers of task graphs: against the best known plans, and against each other at equal evaluations."""

import json
import os
from pathlib import Path

import numpy as np
from scipy import stats

from benchmarks import common
from triga.webapp.scheduling.task_graphs import graph_file, list_scheduling, random_graphs, types
from triga.webapp.scheduling.task_graphs.schedulers import SCHEDULERS, SearchBudget, load_ddqn
from triga.webapp.scheduling.task_graphs.simulator import DDQN_CHOICE, simulate
from triga.webapp.scheduling.task_graphs.types import TaskGraph

SETTING = "TRIGA_GRAPHS"
GENERATED, SEEDS, PAIRS = 60, 3, 2000
_SEARCHES = {"random": "Random search", "whales": "Whales alone", "worl": "Whales with the DDQN"}


def quality() -> bool:
    if not (traced := _traced()):
        return True
    print("\n| Graph | HEFT | PEFT | WORL-RTGS, 5 s | Best known | Evaluations a second |")
    ratios, is_never_worse = [], True
    for name, (graph, known) in traced.items():
        heft, peft, worl = (SCHEDULERS[each](graph, SearchBudget()) for each in ("heft", "peft", "worl"))
        ratios.append(worl.makespan / known["best_known"])
        is_never_worse &= worl.makespan <= min(heft.makespan, known["heft"])
        rate = f"{worl.evaluations / 5:,.0f}" if worl.makespan > graph.lower_bound else "at its lower bound"
        print(
            f"| {name} | {heft.makespan:g} | {peft.makespan:g} | {worl.makespan:g} | {known['best_known']} | {rate} |"
        )
    claim = f"{stats.gmean(ratios):.4f} times the best known, in geometric mean; the bound is 1.02"
    return common.verdict(is_never_worse, "never worse than HEFT") & common.verdict(stats.gmean(ratios) <= 1.02, claim)


def parts() -> bool:
    """The generated graphs have a seed of their own, which training never had."""
    random = np.random.default_rng(2**40)
    sets = {
        "generated": [random_graphs.generate_graph(random, int(random.integers(20, 150))) for _ in range(GENERATED)]
    }
    sets |= {"traced": [graph for graph, _ in traced.values()]} if (traced := _traced()) else {}
    for name, graphs in sets.items():
        hefts = [list_scheduling.heft(graph) for graph in graphs]
        alone = [
            simulate(it, plan.order, DDQN_CHOICE, load_ddqn()).makespan / plan.makespan
            for it, plan in zip(graphs, hefts, strict=True)
        ]
        print(f"\nOn {len(graphs)} {name} graphs, over HEFT's makespan. The DDQN's one plan: {stats.gmean(alone):.3f}")
        print(f"| Evaluations | {' | '.join(_SEARCHES.values())} | With the DDQN over without, 95% |")
        for count in (100, 1000, 10_000, 100_000):
            logs = {
                it: np.log(
                    [_makespan(graph, it, count) / plan.makespan for graph, plan in zip(graphs, hefts, strict=True)]
                )
                for it in _SEARCHES
            }
            gains = logs["worl"] - logs["whales"]
            low, high = np.exp(stats.t.interval(0.95, len(gains) - 1, gains.mean(), stats.sem(gains)))
            means = " | ".join(f"{np.exp(it.mean()):.3f}" for it in logs.values())
            print(f"| {count:,} | {means} | {low:.3f} to {high:.3f} |")
        for kind, is_near in (("a good plan and changes of it", True), ("two random plans", False)):
            found = [_correlation(graph, random, is_near) for graph in graphs]
            print(f"  Pearson's r of plan distance with finish time gap, for {kind}: {common.spread(found, '.2f')}")
    return True


def _makespan(graph: TaskGraph, scheduler: str, evaluations: int) -> float:
    budgets = (
        SearchBudget(evaluations=evaluations, seed=seed) for seed in range(SEEDS if evaluations < 100_000 else 1)
    )
    return float(stats.gmean([SCHEDULERS[scheduler](graph, budget).makespan for budget in budgets]))


def _correlation(graph: TaskGraph, random: np.random.Generator, is_near: bool) -> float:
    good, pairs = list_scheduling.heft(graph), []

    def changed(share: float) -> types.GraphPlan:
        anywhere = (random.random(graph.costs.shape) * np.isfinite(graph.costs)).argmax(1)
        return simulate(graph, good.order, np.where(random.random(len(anywhere)) < share, anywhere, good.devices))

    for _ in range(PAIRS):
        first, second = (good, changed(random.random())) if is_near else (changed(1), changed(1))
        pairs.append((types.plan_distance(first, second), abs(first.makespan - second.makespan)))
    return float(np.corrcoef(np.transpose(pairs))[0, 1])


def _traced() -> dict[str, tuple[TaskGraph, dict[str, float]]]:
    if not os.environ.get(SETTING):
        print(f"\nThe traced graphs: skipped. Set {SETTING} to their folder.")
        return {}
    folder = Path(os.environ[SETTING])
    known = json.loads((folder / "references.json").read_text())
    return {
        name: (graph_file.read_graph((folder / name).read_bytes()).graph, figures) for name, figures in known.items()
    }
