"""`triga train`: runs a worker's training code in this process or, for several seeds, in runners."""

import contextlib
import importlib.util
import signal
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from triga.cli import terminal
from triga.cli.local import fpga
from triga.cli.terminal import stderr
from triga.cli.training import experiment_folder, seed_folder
from triga.cli.training.experiment_folder import ExperimentFolder
from triga.cli.training.in_process import start_watchdog, train, train_split
from triga.cli.training.local_placement import choose_placement
from triga.cli.training.parallel_seeds import ParallelSeeds
from triga.cli.training.reporter import SeedReporter
from triga.cli.training.run_inputs import SeedInputs
from triga.core import spec_review
from triga.core.checkpoints import local_weights_path
from triga.core.errors import BadInput
from triga.core.protocol import DeviceInfo, Ended, Job, ModuleSnapshot
from triga.core.spec import Spec
from triga.workers.daemon.devices import discovery, merging
from triga.workers.envs.user_code import imports, module_snapshots
from triga.workers.plugins.algorithms import parse_local_spec
from triga.workers.training.batched_runs import BatchedJob, train_batch
from triga.workers.training.progress import StopRequest

_MAX_SEEDS_SHOWN = 100  # Further seeds print only their failures.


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
    spec = parse_local_spec(terminal.read_spec(path, overrides))
    # Importing a module may change the working directory, so every path is made absolute first.
    started_in = Path.cwd()
    out = out.absolute() if out else None
    weights_source = None if spec.init_from is None else local_weights_path(spec.init_from).absolute()
    modules = [module_snapshots.absolute_module(module) for module in modules] + _modules_in_env_id(spec.env)

    cores = merging.usable_cores()
    if threads > cores:
        stderr.print(f"--threads {threads} is lowered to {cores}, the cores that this process may use.", style="yellow")
        threads = cores
    devices = _find_devices(spec, threads)
    device, assignments, is_batched = choose_placement(spec, devices, modules, threads)
    if is_batched:
        threads = 1
    seeds_that_fit = max(1, min(device.cores or 1, cores // max(threads, spec.env_processes)))
    parallel_seeds = min(len(spec.seeds), max_parallel or seeds_that_fit)

    with contextlib.ExitStack() as stack:
        stack.enter_context(contextlib.redirect_stdout(sys.stderr))  # An environment's prints stay out of the results.
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="triga-")))
        start_watchdog(spec.resources.stall_seconds)
        snapshot = _import_and_snapshot(modules, spec.env, scratch)
        inputs = SeedInputs.from_spec(spec, snapshot.digest if snapshot else None)
        parent = started_in / experiment_folder.DEFAULT_PARENT
        folder = stack.enter_context(experiment_folder.claim(inputs, spec.seeds, out, parent, resume))
        experiment = ExperimentFolder(folder, spec, snapshot, scratch)
        experiment.require_same_experiment(resume, allow_changes)
        has_begun = bool(seed_folder.seed_folders_in(folder))
        review_spec(spec, has_begun)
        jobs = [
            Job(
                spec=spec,
                seed=seed,
                device=device,
                folder=folder / f"seed-{seed}",
                resume=resume,
                threads=threads,
                initial_weights=experiment.starting_weights(seed, weights_source),
                code=snapshot,
                is_launch=not has_begun,
            )
            for seed in spec.seeds
        ]

        stop, signals = _stop_on_signal()
        bars = stack.enter_context(terminal.progress_bars())
        reporters = {}
        for index, job in enumerate(jobs):
            own_folder = experiment.seed_folder(job.seed, job.initial_weights)
            is_quiet = index >= _MAX_SEEDS_SHOWN
            reporters[job.seed] = SeedReporter(spec, job.seed, own_folder, bars, is_quiet, is_split=bool(assignments))

        if is_batched:
            _train_batched(jobs, reporters, stop)
        elif assignments:
            _train_one_by_one(jobs, reporters, stop, partial(train_split, assignments, devices, modules))
        else:
            if parallel_seeds > 1:
                with contextlib.chdir(started_in):
                    jobs = _train_in_parallel(jobs, parallel_seeds, modules, reporters, stop)
            _train_one_by_one(jobs, reporters, stop, train)
    return _report_results([reporter.result for reporter in reporters.values()], folder, signals, as_json)


def review_spec(spec: Spec, has_begun: bool) -> None:
    """Prints the spec's warnings. Only a new experiment is refused for a setting that has no effect."""
    if not has_begun:
        spec_review.refuse_ineffective_settings(spec)
    ineffective = map(str, spec_review.ineffective_settings(spec))
    for warning in (*ineffective, *spec_review.warnings(spec), *spec_review.local_warnings(spec)):
        stderr.print(warning, style="yellow")


def _modules_in_env_id(env: str) -> list[str]:
    """The module of a `module:Id` gets a snapshot, like an --env-module. A missing one is reported later, at `env`."""
    module = env.rpartition(":")[0]
    package = module.partition(".")[0]
    return [module] if package.isidentifier() and importlib.util.find_spec(package) else []


def _find_devices(spec: Spec, threads: int) -> list[DeviceInfo]:
    """Loads only the drivers that the spec could use."""
    may_use_opencl = any(spec.constraint_for(role).backend != "torch" for role in ("learner", *spec.constraints))
    may_use_gpu = bool(spec.pins) or spec.must_split
    fpga.enable_emulator_for(spec)
    return discovery.find_devices(with_opencl=may_use_opencl, threads=threads, with_gpus=may_use_gpu)


def _import_and_snapshot(modules: list[str], env: str, store: Path) -> ModuleSnapshot | None:
    """Whatever is imported later, here or by a seed that starts later, comes from the snapshot."""
    imports.import_modules(modules)
    snapshot = imports.take_snapshot(env, store)
    if snapshot:
        imports.import_modules([], snapshot.folder)
    return snapshot


def _with_concurrent_runs(jobs: list[Job], count: int) -> list[Job]:
    return [job.model_copy(update={"concurrent_runs": count}) for job in jobs]


def _train_batched(jobs: list[Job], reporters: dict[int, SeedReporter], stop: StopRequest) -> None:
    train_batch([BatchedJob(job, reporters[job.seed], stop) for job in _with_concurrent_runs(jobs, len(jobs))])
    for reporter in reporters.values():
        if reporter.result["cause"] == "refused":
            raise BadInput.at("", reporter.result["reason"])


def _train_in_parallel(
    jobs: list[Job], concurrency: int, modules: list[str], reporters: dict[int, SeedReporter], stop: StopRequest
) -> list[Job]:
    """Returns the jobs that were not trained."""
    parallel = ParallelSeeds(modules, reporters, stop)
    parallel.run(_with_concurrent_runs(jobs, concurrency), concurrency)
    remaining = [job for job in jobs if job.seed not in parallel.results]
    if remaining and parallel.results and not stop.requested:
        stderr.print("The environment refused to run side by side, so the other seeds go one by one.", style="yellow")
    return remaining


def _train_one_by_one(
    jobs: list[Job],
    reporters: dict[int, SeedReporter],
    stop: StopRequest,
    train_one: Callable[[Job, SeedReporter, StopRequest], Ended],
) -> None:
    for job in jobs:
        report = reporters[job.seed]
        ended = Ended(state="stopped") if stop.requested else train_one(job, report, stop)
        report(ended)
        if ended.cause == "refused":
            raise BadInput.at("", ended.reason)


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
