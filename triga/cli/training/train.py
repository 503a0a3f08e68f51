"""`triga train`: a worker's training code, in this process or, for several seeds, in runners."""

import contextlib
import importlib.util
import signal
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from triga.cli import terminal
from triga.cli.local import fpga, host_pool
from triga.cli.terminal import stderr
from triga.cli.training import experiment_folder, seed_folder, spec_warnings
from triga.cli.training.experiment_folder import ExperimentFolder
from triga.cli.training.in_process import start_watchdog, train
from triga.cli.training.parallel_seeds import ParallelSeeds
from triga.cli.training.reporter import SeedReporter
from triga.cli.training.run_inputs import SeedInputs
from triga.core.board_inventory import EMULATOR
from triga.core.errors import BadInput
from triga.core.protocol import (
    DeviceInfo,
    Ended,
    Job,
    LinkSettings,
    ModuleSnapshot,
    RoleAssignment,
    Topology,
    new_secret,
)
from triga.core.spec import Spec
from triga.workers.backends.fpga import emulator
from triga.workers.daemon.devices import detections, discovery
from triga.workers.daemon.runners.local_roles import LocalRoles
from triga.workers.envs.user_code import imports, module_snapshots
from triga.workers.plugins.algorithms import parse_local_spec
from triga.workers.training.batched_runs import BatchedJob, train_batch
from triga.workers.training.progress import StopRequest
from triga.workers.training.trainer import local_weights_path

_MOST_SHOWN = 100  # seeds, of which the others say only how they failed


def run(
    path: Path,
    overrides: list[str],
    modules: list[str],
    threads: int,
    at_once: int | None,
    out: Path | None,
    resume: bool,
    allow_changes: bool,
    as_json: bool,
) -> int:
    if allow_changes and not resume:
        raise BadInput.at("--allow-changes", "It has an effect only with --resume.")
    spec = parse_local_spec(terminal.read_spec(path, overrides))
    # Importing a module may change the working directory, so every path is made absolute first.
    started_in, out = Path.cwd(), out.absolute() if out else None
    source = None if spec.init_from is None else local_weights_path(spec.init_from).absolute()
    modules = [module_snapshots.absolute_module(module) for module in modules] + _module_named_by(spec.env)
    if threads > (cores := detections.usable_cores()):
        stderr.print(f"--threads {threads} is lowered to {cores}, the cores that this process may use.", style="yellow")
        threads = cores
    uses_kernel = any(spec.constraint_for(role).backend != "torch" for role in ("learner", *spec.constraints))
    fpga.enable_emulator_for(spec)
    may_use_gpu = bool(spec.pins) or spec.must_split
    devices = discovery.find_devices(with_opencl=uses_kernel, threads=threads, with_gpus=may_use_gpu)
    device, seats = _place(spec, devices, modules, threads)
    is_together = not seats and _goes_together(spec, device, modules)
    threads = 1 if is_together else threads
    at_once = min(len(spec.seeds), at_once or max(1, min(device.cores or 1, cores // max(threads, spec.env_processes))))

    with contextlib.ExitStack() as stack:
        stack.enter_context(contextlib.redirect_stdout(sys.stderr))  # an environment's prints stay out of the results
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="triga-")))
        start_watchdog(spec.resources.stall_seconds)
        snapshot = _import_and_keep(modules, spec.env, scratch)
        given = SeedInputs.from_spec(spec, snapshot.digest if snapshot else None)
        parent = started_in / experiment_folder.DEFAULT_PARENT
        folder = stack.enter_context(experiment_folder.claim(given, spec.seeds, out, parent, resume))
        experiment = ExperimentFolder(folder, spec, snapshot, scratch)
        experiment.require_own(resume, allow_changes)
        has_begun = bool(seed_folder.seed_folders_in(folder))
        spec_warnings.check_before_training(spec, has_begun)
        jobs = [
            Job(
                spec=spec,
                seed=seed,
                device=device,
                folder=folder / f"seed-{seed}",
                resume=resume,
                threads=threads,
                initial_weights=experiment.starting_weights(seed, source),
                code=snapshot,
                is_launch=not has_begun,
            )
            for seed in spec.seeds
        ]

        stop, signals = _stop_on_signal()
        bars = stack.enter_context(terminal.progress_bars())
        watchers = {
            job.seed: SeedReporter(
                spec,
                job.seed,
                experiment.seed_folder(job.seed, job.initial_weights),
                bars,
                at >= _MOST_SHOWN,
                bool(seats),
            )
            for at, job in enumerate(jobs)
        }

        def train_one(job: Job) -> Ended:
            watcher = watchers[job.seed]
            return _train_split(job, seats, devices, modules, watcher, stop) if seats else train(job, watcher, stop)

        if is_together:
            train_batch([BatchedJob(job, watchers[job.seed], stop) for job in _sharing(jobs, len(jobs))])
            if refused := next((it.result for it in watchers.values() if it.result["cause"] == "refused"), None):
                raise BadInput.at("", refused["reason"])
        else:
            if at_once > 1 and not seats:
                with contextlib.chdir(started_in):
                    jobs = _train_side_by_side(jobs, at_once, modules, watchers, stop)
            _train_one_by_one(jobs, watchers, stop, train_one)
    results = [watcher.result for watcher in watchers.values()]

    statuses = {result["status"] for result in results}
    if "stopped" in statuses:
        stderr.print("Stopped. The same command with --resume goes on from the checkpoint.")
    if folder.exists():
        stderr.print(f"Saved in {folder}")
    terminal.print_results(results, as_json, out=str(folder))
    if signals and "stopped" in statuses and "failed" not in statuses:
        return 128 + signals[0]
    return 0 if statuses == {"finished"} else 1


def _module_named_by(env: str) -> list[str]:
    """That of a `module:Id`, whose source is kept like an --env-module's. A missing one is reported with `env`."""
    module = env.rpartition(":")[0]
    package = module.partition(".")[0]
    return [module] if package.isidentifier() and importlib.util.find_spec(package) else []


def _goes_together(spec: Spec, device: DeviceInfo, modules: list[str]) -> bool:
    if spec.together != "auto" or not spec.should_batch_runs(len(spec.seeds), device.kind, update_flops=0):
        return spec.together is True and len(spec.seeds) > 1
    traits, _ = host_pool.probe(spec, modules)
    is_possible = traits.is_native and "opencl" in device.addresses
    return is_possible and spec.should_batch_runs(len(spec.seeds), device.kind, traits.shapes.update_flops)


def _sharing(jobs: list[Job], at_once: int) -> list[Job]:
    return [job.model_copy(update={"concurrent_runs": at_once}) for job in jobs]


def _import_and_keep(modules: list[str], env: str, store: Path) -> ModuleSnapshot | None:
    """Whatever is imported later, here or by a seed that starts later, comes from the snapshot."""
    imports.import_modules(modules)
    snapshot = imports.take_snapshot(env, store)
    if snapshot:
        imports.import_modules([], snapshot.folder)
    return snapshot


def _train_side_by_side(
    jobs: list[Job], at_once: int, modules: list[str], watchers: dict[int, SeedReporter], stop: StopRequest
) -> list[Job]:
    """Returns the jobs that are left."""
    together = ParallelSeeds(modules, stop)
    together.run(_sharing(jobs, at_once), at_once, watchers.__getitem__)
    left = [job for job in jobs if job.seed not in together.endings]
    if left and together.endings and not stop.requested:
        stderr.print("The environment refused to run side by side, so the other seeds go one by one.", style="yellow")
    return left


def _train_one_by_one(
    jobs: list[Job], watchers: dict[int, SeedReporter], stop: StopRequest, train_one: Callable[[Job], Ended]
) -> None:
    for job in jobs:
        watchers[job.seed](ended := Ended(state="stopped") if stop.requested else train_one(job))
        if ended.cause == "refused":
            raise BadInput.at("", ended.reason)


def _train_split(
    job: Job,
    seats: list[RoleAssignment],
    devices: list[DeviceInfo],
    modules: list[str],
    watcher: SeedReporter,
    stop: StopRequest,
) -> Ended:
    by_name = {host_pool.device_name(device): device for device in devices}
    cast = Topology(assignments=seats, name=seats[0].name, link_settings=LinkSettings(secret=new_secret()))
    job = job.model_copy(update={"topology": cast, "device": by_name[seats[0].device]})
    with LocalRoles(job, by_name, modules, watcher, stop) as parts:
        return parts.with_root_cause(train(job, parts, parts.stop))


def _place(
    spec: Spec, devices: list[DeviceInfo], modules: list[str], threads: int
) -> tuple[DeviceInfo, list[RoleAssignment]]:
    """With no server a run is fused, on the CPU, unless its placement says otherwise."""
    fpgas = sorted((device.key for device in devices if device.board), key=lambda key: key == EMULATOR)
    if spec.fpga_roles and not fpgas:
        raise BadInput.at("backend", f"This host has no FPGA board. {emulator.unavailable_reason()}".strip())
    keys = {pin.removeprefix(f"{host_pool.HOST}/") if isinstance(pin, str) else None for pin in spec.pins}
    keys = keys or {fpgas[0] if spec.fpga_roles else "cpu"}
    if not keys <= {device.key for device in devices}:
        names = ", ".join(device.key for device in devices)
        raise BadInput.at("placement", f"Without a server it can name only this host's devices: {names}.")
    if len(keys) == 1 and not spec.must_split:
        return next(device for device in devices if device.key in keys), []
    lead, *others = host_pool.rank_placements(spec, host_pool.probe(spec, modules), devices).placements[0].roles
    return devices[0], [lead.model_copy(update={"threads": threads}), *others]


def _stop_on_signal() -> tuple[StopRequest, list[int]]:
    """The first asks for a checkpoint. A second Ctrl-C ends at once; schedulers repeat SIGTERM, so that waits."""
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
