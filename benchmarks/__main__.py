"""Runs the parts of `make bench`, and fails if any misses its target."""

import argparse
import sys
from functools import partial

from benchmarks import common
from benchmarks.scheduling import cluster_trace, composer, fpga_affinity, task_graphs
from benchmarks.server import dashboard, load, pages, studies
from benchmarks.training import (
    checkpoints,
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
}

parser = argparse.ArgumentParser(prog="make bench ARGS=")
parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; all by default")
names = parser.parse_args().parts or list(PARTS)
unknown = set(names) - set(PARTS)
if unknown:
    parser.error(f"unknown part: {', '.join(unknown)}")
sys.stdout.reconfigure(line_buffering=True)
print(f"{len(common.cores())} cores")
verdicts = [PARTS[name]() for name in names]
sys.exit(0 if all(verdicts) else 1)
