import argparse
import sys

from benchmarks import (
    checkpoints,
    common,
    composer,
    dashboard,
    fpga,
    graphs,
    load,
    memory,
    pages,
    pixels,
    priorities,
    roles,
    scheduling,
    solving,
    speed,
    studies,
    threads,
    updates,
)

PARTS = {
    **{name: lambda name=name: speed.run(name) for name in speed.TARGETS},
    "updates": updates.run,
    "threads": threads.run,
    "priorities": priorities.run,
    "memory": memory.run,
    "checkpoints": checkpoints.run,
    "solving": solving.run,
    "pong": pixels.pong,
    "a3c": pixels.a3c,
    "emulators": pixels.emulators,
    "dashboard": dashboard.run,
    "opening": pages.opening,
    "left-open": pages.left_open,
    "videos": pages.videos,
    "scheduling": scheduling.run,
    "affinity": fpga.affinity,
    "fpga-estimates": fpga.estimates,
    "graphs": graphs.quality,
    "graph-parts": graphs.parts,
    "pipeline": studies.pipeline,
    "short-trials": studies.short_trials,
    "load": load.run,
    "load-postgresql": load.on_postgresql,
    "split": roles.two_cores,
    "link": roles.link,
    "actors": roles.actors,
    "composing": composer.large_pool,
    "placements": composer.placements,
}

parser = argparse.ArgumentParser(prog="make bench ARGS=")
parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; all by default")
names = parser.parse_args().parts or list(PARTS)
if unknown := set(names) - set(PARTS):
    parser.error(f"unknown part: {', '.join(unknown)}")
sys.stdout.reconfigure(line_buffering=True)
print(f"{len(common.cores())} cores")
results = [PARTS[name]() for name in names]
sys.exit(0 if all(results) else 1)
