"""`triga train`: a worker's training code, in this process or, for several seeds, in runners."""

import contextlib
import signal
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rich.progress import Progress

from triga.cli import fpga, here, run_folder, terminal
from triga.cli.side_by_side import SideBySide
from triga.cli.terminal import errors
from triga.workers.envs import loading
from triga.workers.fpga import emulator
from triga.workers.fpga.inventory import EMULATOR
from triga.workers.host import drivers, survey
from triga.workers.host.local_parts import LocalParts
from triga.workers.problems import BadInput
from triga.workers.protocol import (
    Cast,
    Device,
    Ended,
    Event,
    Job,
    Log,
    Points,
    Pulse,
    Seat,
    Started,
    Wiring,
    new_secret,
)
from triga.workers.roles.casting import train
from triga.workers.roles.progress import StopRequest
from triga.workers.roles.together import Passage, train_together
from triga.workers.spec import Spec, parse_spec

_PLAIN_PROGRESS_SECONDS = 10.0
_MOST_SHOWN = 100  # seeds, of which the others say only how they failed


def run(
    path: Path,
    overrides: list[str],
    modules: list[str],
    threads: int,
    at_once: int | None,
    out: Path | None,
    resume: bool,
    as_json: bool,
) -> int:
    spec = parse_spec(terminal.read_spec(path, overrides))
    folder = run_folder.choose(spec, out, resume)
    if threads > (cores := survey.usable_cores()):
        errors.print(f"--threads {threads} is lowered to {cores}, the cores that this process may use.", style="yellow")
        threads = cores
    uses_kernel = any(spec.wish(role).backend != "torch" for role in ("learner", *spec.wishes))
    fpga.enable_emulator_for(spec)
    may_use_gpu = bool(spec.pins) or spec.must_split
    devices = drivers.find_devices(with_opencl=uses_kernel, threads=threads, with_gpus=may_use_gpu)
    device, seats = _place(spec, devices, modules, threads)
    is_together = not seats and _goes_together(spec, device, modules)
    threads = 1 if is_together else threads
    jobs = [
        Job(spec=spec, seed=seed, device=device, folder=folder / f"seed-{seed}", resume=resume, threads=threads)
        for seed in spec.seeds
    ]
    at_once = min(len(jobs), at_once or max(1, min(device.cores or 1, cores // max(threads, spec.env_processes))))
    with contextlib.redirect_stdout(sys.stderr):  # whatever an environment prints stays out of the results
        stop, signals = _stop_on_signal()
        with terminal.progress_bars() as bars:
            homes = run_folder.seed_folders(folder, spec)
            watchers = {
                seed: _Watcher(spec, seed, homes[seed], bars, at >= _MOST_SHOWN) for at, seed in enumerate(spec.seeds)
            }

            def train_one(job: Job) -> Ended:
                watcher = watchers[job.seed]
                return _train_split(job, seats, devices, modules, watcher, stop) if seats else train(job, watcher, stop)

            if is_together:
                loading.import_modules(modules)
                train_together([Passage(job, watchers[job.seed], stop) for job in _sharing(jobs, len(jobs))])
                if refused := next((it.result for it in watchers.values() if it.result["cause"] == "refused"), None):
                    raise BadInput.at("", refused["reason"])
            else:
                _train_all(jobs, 1 if seats else at_once, modules, watchers, stop, train_one)
    results = [watcher.result for watcher in watchers.values()]

    statuses = {result["status"] for result in results}
    if "stopped" in statuses:
        errors.print("Stopped. The same command with --resume goes on from the checkpoint.")
    if folder.exists():
        errors.print(f"Saved in {folder}")
    terminal.print_results(results, as_json, out=str(folder))
    if signals and "stopped" in statuses and "failed" not in statuses:
        return 128 + signals[0]
    return 0 if statuses == {"finished"} else 1


def _goes_together(spec: Spec, device: Device, modules: list[str]) -> bool:
    if spec.together != "auto" or not spec.goes_together(len(spec.seeds), device.kind, update_flops=0):
        return spec.together is True and len(spec.seeds) > 1
    traits, _ = here.probe(spec, modules)
    is_possible = traits.is_native and "opencl" in device.addresses
    return is_possible and spec.goes_together(len(spec.seeds), device.kind, traits.shapes.update_flops)


def _sharing(jobs: list[Job], at_once: int) -> list[Job]:
    return [job.model_copy(update={"at_once": at_once}) for job in jobs]


def _train_all(
    jobs: list[Job],
    at_once: int,
    modules: list[str],
    watchers: dict[int, "_Watcher"],
    stop: StopRequest,
    train_one: Callable[[Job], Ended],
) -> None:
    if at_once > 1:
        together = SideBySide(modules, stop)
        together.run(_sharing(jobs, at_once), at_once, watchers.__getitem__)
        jobs = [job for job in jobs if job.seed not in together.endings]
        if jobs and together.endings and not stop.requested:
            errors.print(
                "The environment refused to run side by side, so the other seeds go one by one.", style="yellow"
            )
    if jobs:
        loading.import_modules(modules)
    for job in jobs:
        watchers[job.seed](ended := Ended(state="stopped") if stop.requested else train_one(job))
        if ended.cause == "refused":
            raise BadInput.at("", ended.reason)


def _train_split(
    job: Job, seats: list[Seat], devices: list[Device], modules: list[str], watcher: "_Watcher", stop: StopRequest
) -> Ended:
    by_name = {here.name_of(device): device for device in devices}
    cast = Cast(seats=seats, name=seats[0].name, wiring=Wiring(secret=new_secret()))
    job = job.model_copy(update={"cast": cast, "device": by_name[seats[0].device]})
    with LocalParts(job, by_name, modules, watcher, stop) as parts:
        return parts.explained(train(job, parts, parts.stop))


def _place(spec: Spec, devices: list[Device], modules: list[str], threads: int) -> tuple[Device, list[Seat]]:
    """With no server a run is fused, on the CPU, unless its placement says otherwise."""
    fpgas = sorted((device.key for device in devices if device.board), key=lambda key: key == EMULATOR)
    if spec.roles_on_boards and not fpgas:
        raise BadInput.at("backend", f"This host has no FPGA board. {emulator.obstacle()}".strip())
    keys = {pin.removeprefix(f"{here.HOST}/") if isinstance(pin, str) else None for pin in spec.pins}
    keys = keys or {fpgas[0] if spec.roles_on_boards else "cpu"}
    if not keys <= {device.key for device in devices}:
        names = ", ".join(device.key for device in devices)
        raise BadInput.at("placement", f"Without a server it can name only this host's devices: {names}.")
    if len(keys) == 1 and not spec.must_split:
        return next(device for device in devices if device.key in keys), []
    lead, *others = here.composition(spec, here.probe(spec, modules), devices).placements[0].roles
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


class _Watcher:
    """Shows one run's events, and keeps them in its folder."""

    def __init__(self, spec: Spec, seed: int, folder: run_folder.SeedFolder, bars: Progress, is_quiet: bool) -> None:
        self._is_quiet = is_quiet
        self.result: dict[str, Any] = {}
        self._folder = folder
        self._spec = spec
        self._seed = seed
        self._bars = bars
        self._task = bars.add_task(f"seed {seed}", total=spec.total_steps, note="", visible=False)
        self._started: Started | None = None
        self._pulse: Pulse | None = None
        self._printed = time.time()

    def __call__(self, event: Event) -> None:
        if isinstance(event, Started):
            self._started = event
        if self._is_quiet and not isinstance(event, Points | Ended):
            return
        if isinstance(event, Started):
            self._bars.reset(self._task, completed=event.step, visible=True, note="")
            cores = f", on {event.threads} threads" * (event.threads > 1)
            errors.print(f"seed {self._seed}: {event.backend} on {event.device}{cores}. {event.reason}")
            where = "in the kernel" if event.native_env else "Gymnasium's"
            errors.print(f"seed {self._seed}: the environment is {where}. {event.native_env_reason}", style="dim")
        elif isinstance(event, Ended):
            self._end(event)
        elif isinstance(event, Pulse):
            self._pulse = event
        elif isinstance(event, Log):
            errors.print(event.line, style="yellow" if event.warning else "dim")
        elif isinstance(event, Points):
            assert self._started
            self._folder.add(event, self._started.step)
            if "time/fps" in event.values and not self._is_quiet:
                self._show(event)

    def _end(self, ended: Ended) -> None:
        self._bars.update(self._task, visible=False)
        started = self._started
        self.result = {
            "seed": self._seed,
            "status": ended.state,
            **ended.model_dump(include={"steps", "updates", "train_seconds", "eval_mean", "cause", "reason"}),
            "backend": started and started.backend,
            "backend_reason": started and started.reason,
            "native_env": bool(started and started.native_env),
            "native_env_reason": started and started.native_env_reason,
            "emulated": bool(started and started.emulated),
            "replay_lost_at": started and started.replay_lost_at,
            "threads": started and started.threads,
            "device_model": started and started.device,
            "versions": started and started.versions,
            **({"roles": [gait.model_dump() for gait in self._pulse.roles]} if self._pulse else {}),
        }
        self._folder.end(self.result)
        if ended.state == "lost":
            errors.print(f"seed {self._seed}: {ended.reason} --resume goes on from the last checkpoint.", style="red")
        if ended.state == "failed" and ended.cause != "refused":
            if ended.cause != "diverged":
                errors.print(ended.traceback, style="dim")
            errors.print(f"seed {self._seed} failed. {ended.reason}", style="red")

    def _show(self, points: Points) -> None:
        note = f"{points.values['time/fps']:,.0f} steps/s"
        note += " on the FPGA emulator" * bool(self._started and self._started.emulated)
        if "rollout/ep_rew_mean" in points.values:
            note += f", return {points.values['rollout/ep_rew_mean']:.4g}"
        self._bars.update(self._task, completed=points.step, note=note)
        if self._bars.disable and points.time - self._printed > _PLAIN_PROGRESS_SECONDS:
            self._printed = points.time
            errors.print(f"seed {self._seed}: {points.step:,}/{self._spec.total_steps:,}, {note}")
