"""Runs the parts of `make bench`, and fails if any misses its target."""

import argparse
import sys
from functools import partial

from benchmarks import common
from benchmarks.compiler import compilation, generated_updates, plugin, release_workloads
from benchmarks.compiler.options import Options
from benchmarks.sb3 import speed as sb3_speed
from benchmarks.sb3 import upstream_tests
from benchmarks.scheduling import cluster_trace, composer, fpga_affinity, task_graphs
from benchmarks.server import dashboard, load, pages, studies
from benchmarks.training import (
    checkpoints,
    feature_speed,
    fpga_estimates,
    link,
    memory,
    pixels,
    priorities,
    solving,
    speed,
    split_runs,
    threads,
    updates,
)

PARTS = {
    **{name: partial(speed.run, name) for name in speed.TARGETS},
    "updates": updates.run,
    "threads": threads.run,
    "priorities": priorities.run,
    "memory": memory.run,
    "checkpoints": checkpoints.run,
    "solving": solving.run,
    "pong": pixels.run_pong,
    "a3c": pixels.run_a3c,
    "emulators": pixels.run_emulators,
    "dashboard": dashboard.run,
    "opening": pages.run_opening,
    "left-open": pages.run_left_open,
    "videos": pages.run_videos,
    "scheduling": cluster_trace.run,
    "affinity": fpga_affinity.run,
    "fpga-estimates": fpga_estimates.run,
    "graphs": task_graphs.run_quality,
    "graph-parts": task_graphs.run_ablation,
    "pipeline": studies.run_pipeline,
    "short-trials": studies.run_short_trials,
    "load": load.run,
    "load-postgresql": load.run_on_postgresql,
    "split": split_runs.run_two_cores,
    "link": link.run,
    "actors": split_runs.run_many_actors,
    "composing": composer.run_large_pool,
    "placements": composer.run_placements,
    "sb3-tests": upstream_tests.run,
}
PARTS_WITH_OPTIONS = {
    "generated-updates": generated_updates.run,
    "release-workloads": release_workloads.run,
    "plugin": plugin.run,
    "compilation": compilation.run,
    "sb3": sb3_speed.run,
    "features": feature_speed.run,
}

all_names = [*PARTS, *PARTS_WITH_OPTIONS]
parser = argparse.ArgumentParser(prog="make bench ARGS=")
parser.add_argument("parts", nargs="*", help=f"any of {', '.join(all_names)}; all by default")
group = parser.add_argument_group(f"options of {', '.join(PARTS_WITH_OPTIONS)}")
group.add_argument("--repeats", type=int, default=3, help="how often each comparison is made; 3 by default")
group.add_argument("--only", nargs="+", default=[], metavar="CASE", help="the algorithms or workloads to measure")
group.add_argument("--fraction", type=float, default=1, help="the fraction of each workload's steps; 1 by default")
arguments = parser.parse_args()
names = arguments.parts or all_names
unknown = set(names) - set(all_names)
if unknown:
    parser.error(f"unknown part: {', '.join(unknown)}")
if arguments.repeats < 1:
    parser.error("--repeats must be at least 1")
if not 0 < arguments.fraction <= 1:
    parser.error("--fraction must be above 0, and at most 1")
options = Options(arguments.repeats, arguments.only, arguments.fraction)
sys.stdout.reconfigure(line_buffering=True)
print(f"{len(common.cores())} cores")
verdicts = [PARTS_WITH_OPTIONS[name](options) if name in PARTS_WITH_OPTIONS else PARTS[name]() for name in names]
sys.exit(0 if all(verdicts) else 1)
