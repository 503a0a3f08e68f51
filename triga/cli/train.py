"""`triga train`: a worker's training code, in this process or, for several seeds, in runners."""

import contextlib
import signal
import socket
import sys
import time
from pathlib import Path
from typing import Any

from rich.progress import Progress

from triga.cli import run_folder, terminal
from triga.cli.side_by_side import SideBySide
from triga.cli.terminal import errors
from triga.workers.envs import loading
from triga.workers.host import drivers, survey
from triga.workers.problems import BadInput
from triga.workers.protocol import Device, Ended, Event, Job, Log, Points, Started
from triga.workers.roles.progress import StopRequest
from triga.workers.roles.run import train
from triga.workers.spec import Spec, parse_spec

_PLAIN_PROGRESS_SECONDS = 10.0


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
    device = _device(spec, threads)
    jobs = [
        Job(spec=spec, seed=seed, device=device, folder=folder / f"seed-{seed}", resume=resume, threads=threads)
        for seed in spec.seeds
    ]
    at_once = min(len(jobs), at_once or max(1, min(device.cores or 1, cores // max(threads, spec.env_processes))))
    with contextlib.redirect_stdout(sys.stderr):  # whatever an environment prints stays out of the results
        stop, signals = _stop_on_signal()
        with terminal.progress_bars() as bars:
            watchers = {
                seed: _Watcher(spec, seed, run_folder.SeedFolder(folder, spec, seed), bars) for seed in spec.seeds
            }
            _train_all(jobs, at_once, modules, watchers, stop)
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


def _train_all(
    jobs: list[Job], at_once: int, modules: list[str], watchers: dict[int, "_Watcher"], stop: StopRequest
) -> None:
    if at_once > 1:
        together = SideBySide(modules, stop)
        together.run(jobs, at_once, watchers.__getitem__)
        jobs = [job for job in jobs if job.seed not in together.endings]
        if jobs and together.endings and not stop.requested:
            errors.print(
                "The environment refused to run side by side, so the other seeds go one by one.", style="yellow"
            )
    if jobs:
        loading.import_modules(modules)
    for job in jobs:
        watchers[job.seed](ended := Ended(state="stopped") if stop.requested else train(job, watchers[job.seed], stop))
        if ended.cause == "refused":
            raise BadInput.at("", ended.reason)


def _device(spec: Spec, threads: int) -> Device:
    here = socket.gethostname().split(".")[0]
    keys = {pin.removeprefix(f"{here}/") if isinstance(pin, str) else None for pin in spec.pins} or {"cpu"}
    devices = drivers.find_devices(with_opencl=spec.backend != "torch", threads=threads)
    for device in devices:
        if keys == {device.key}:
            return device
    names = ", ".join(device.key for device in devices)
    raise BadInput.at("placement", f"Without a server this must be auto, or one of this host's devices: {names}.")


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

    def __init__(self, spec: Spec, seed: int, folder: run_folder.SeedFolder, bars: Progress) -> None:
        self.result: dict[str, Any] = {}
        self._folder = folder
        self._spec = spec
        self._seed = seed
        self._bars = bars
        self._task = bars.add_task(f"seed {seed}", total=spec.total_steps, note="", visible=False)
        self._started: Started | None = None
        self._printed = time.time()

    def __call__(self, event: Event) -> None:
        if isinstance(event, Started):
            self._started = event
            self._bars.reset(self._task, completed=event.step, visible=True, note="")
            cores = f", on {event.threads} threads" * (event.threads > 1)
            errors.print(f"seed {self._seed}: {event.backend} on {event.device}{cores}. {event.reason}")
            where = "in the kernel" if event.native_env else "Gymnasium's"
            errors.print(f"seed {self._seed}: the environment is {where}. {event.native_env_reason}", style="dim")
        elif isinstance(event, Ended):
            self._end(event)
        elif isinstance(event, Log):
            errors.print(event.line, style="yellow" if event.warning else "dim")
        elif isinstance(event, Points):
            assert self._started
            self._folder.add(event, self._started.step)
            if "time/fps" in event.values:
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
            "threads": started and started.threads,
            "device_model": started and started.device,
            "versions": started and started.versions,
        }
        self._folder.end(self.result)
        if ended.state == "failed" and ended.cause != "refused":
            if ended.cause != "diverged":
                errors.print(ended.traceback, style="dim")
            errors.print(f"seed {self._seed} failed. {ended.reason}", style="red")

    def _show(self, points: Points) -> None:
        note = f"{points.values['time/fps']:,.0f} steps/s"
        if "rollout/ep_rew_mean" in points.values:
            note += f", return {points.values['rollout/ep_rew_mean']:.4g}"
        self._bars.update(self._task, completed=points.step, note=note)
        if self._bars.disable and points.time - self._printed > _PLAIN_PROGRESS_SECONDS:
            self._printed = points.time
            errors.print(f"seed {self._seed}: {points.step:,}/{self._spec.total_steps:,}, {note}")
