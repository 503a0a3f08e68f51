"""`triga train`: runs a worker's training code in this process or, for several seeds, in runners."""

import contextlib
import signal
import sys
import tempfile
from pathlib import Path
from typing import Any

from triga.cli import terminal
from triga.cli.terminal import stderr
from triga.cli.training.in_process import start_watchdog, train
from triga.cli.training.parallel_seeds import ParallelSeeds
from triga.console import progress_bars
from triga.core import spec_sources
from triga.core.checkpoints import local_weights_path
from triga.core.errors import BadInput
from triga.core.protocol import Job, ModuleSnapshot
from triga.local_training import experiment_folder
from triga.local_training.display import TerminalDisplay
from triga.local_training.experiment import LocalExperiment, modules_in_env_id, with_concurrent_runs
from triga.local_training.experiment_folder import ExperimentFolder
from triga.local_training.placement import choose_placement, find_devices, limit_threads
from triga.local_training.reporter import SeedReporter
from triga.local_training.run_inputs import SeedInputs
from triga.workers.daemon.devices import merging
from triga.workers.envs.user_code import imports, module_snapshots
from triga.workers.plugins.algorithms import parse_local_spec
from triga.workers.training.progress import StopRequest


def run(
    path: Path,
    overrides: list[str],
    modules: list[str],
    threads: int,
    max_parallel: int | None,
    out: Path | None,
    resume: bool,
    allow_changes: bool,
    as_json: bool,
) -> int:
    if allow_changes and not resume:
        raise BadInput.at("--allow-changes", "It has an effect only with --resume.")
    spec = parse_local_spec(spec_sources.read_file(path, overrides))
    # Importing a module may change the working directory, so every path is made absolute first.
    started_in = Path.cwd()
    out = out.absolute() if out else None
    weights_source = None if spec.init_from is None else local_weights_path(spec.init_from).absolute()
    modules = [module_snapshots.absolute_module(module) for module in modules] + modules_in_env_id(spec.env)

    bars = progress_bars(stderr)
    display = TerminalDisplay(stderr, bars)
    threads = limit_threads(threads, "--threads", display)
    placement = choose_placement(spec, find_devices(spec, threads), modules, threads)
    cores_per_seed = max(threads, spec.env_processes)
    seeds_that_fit = max(1, min(placement.device.cores or 1, merging.usable_cores() // cores_per_seed))
    parallel_seeds = min(len(spec.seeds), max_parallel or seeds_that_fit)

    with contextlib.ExitStack() as stack:
        stack.enter_context(contextlib.redirect_stdout(sys.stderr))  # An environment's prints stay out of the results.
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="triga-")))
        start_watchdog(spec.resources.stall_seconds)
        snapshot = _import_and_snapshot(modules, spec.env, scratch)
        inputs = SeedInputs.from_spec(spec, snapshot.digest if snapshot else None)
        parent = started_in / experiment_folder.DEFAULT_PARENT
        folder = stack.enter_context(experiment_folder.claim(inputs, spec.seeds, out, parent, resume))
        claimed = ExperimentFolder(folder, spec, snapshot, scratch)
        claimed.require_same_experiment(resume, allow_changes)
        experiment = LocalExperiment(spec, placement, claimed, display, resume, weights_source, snapshot)
        jobs, reporters = experiment.jobs, experiment.reporters

        stop, signals = _stop_on_signal()
        stack.enter_context(bars)
        if parallel_seeds > 1 and not (placement.is_batched or placement.assignments):
            with contextlib.chdir(started_in):
                jobs = _train_in_parallel(jobs, parallel_seeds, modules, reporters, stop)
        experiment.train(jobs, dict.fromkeys(spec.seeds, stop), train)
    return _report_results([reporter.result for reporter in reporters.values()], folder, signals, as_json)


def _import_and_snapshot(modules: list[str], env: str, store: Path) -> ModuleSnapshot | None:
    """Whatever is imported later, here or by a seed that starts later, comes from the snapshot."""
    imports.import_modules(modules)
    snapshot = imports.take_snapshot(env, store)
    if snapshot:
        imports.import_modules([], snapshot.folder)
    return snapshot


def _train_in_parallel(
    jobs: list[Job], concurrency: int, modules: list[str], reporters: dict[int, SeedReporter], stop: StopRequest
) -> list[Job]:
    """Returns the jobs that were not trained."""
    parallel = ParallelSeeds(modules, reporters, stop)
    parallel.run(with_concurrent_runs(jobs, concurrency), concurrency)
    remaining = [job for job in jobs if job.seed not in parallel.results]
    if remaining and parallel.results and not stop.requested:
        stderr.print("The environment refused to run side by side, so the other seeds go one by one.", style="yellow")
    return remaining


def _report_results(results: list[dict[str, Any]], folder: Path, signals: list[int], as_json: bool) -> int:
    """Prints the results, and returns the exit status."""
    statuses = {result["status"] for result in results}
    if "stopped" in statuses:
        stderr.print("Stopped. The same command with --resume continues from the checkpoint.")
    if folder.exists():
        stderr.print(f"Saved in {folder}")
    terminal.print_results(results, as_json, out=str(folder))
    if signals and "stopped" in statuses and "failed" not in statuses:
        return 128 + signals[0]
    return 0 if statuses == {"finished"} else 1


def _stop_on_signal() -> tuple[StopRequest, list[int]]:
    """Returns a request that the first signal sets, and a list of the signals received.

    A second Ctrl-C exits at once. A second SIGTERM does not, since batch schedulers repeat it.
    """
    stop = StopRequest()
    received: list[int] = []

    def handle(number: int, frame: object) -> None:
        if number == signal.SIGINT and stop.requested:
            raise KeyboardInterrupt
        received.append(number)
        stop.requested = True

    signal.signal(signal.SIGINT, handle)
    signal.signal(signal.SIGTERM, handle)
    return stop, received
