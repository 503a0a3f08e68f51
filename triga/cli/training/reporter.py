"""Showing the events of one run of `triga train`, and keeping them in its folder."""

import time
from typing import Any

from rich.progress import Progress

from triga.cli.terminal import stderr
from triga.cli.training import seed_folder
from triga.core.protocol import Ended, Event, Log, Points, RunStatistics, Started
from triga.core.spec import Spec

_PLAIN_PROGRESS_SECONDS = 10.0


class SeedReporter:
    def __init__(
        self, spec: Spec, seed: int, folder: seed_folder.SeedFolder, bars: Progress, is_quiet: bool, is_split: bool
    ) -> None:
        self._is_split = is_split
        self._is_quiet = is_quiet
        self.result: dict[str, Any] = {}
        self._folder = folder
        self._spec = spec
        self._seed = seed
        self._bars = bars
        self._task = bars.add_task(f"seed {seed}", total=spec.total_steps, note="", visible=False)
        self._started: Started | None = None
        self._pulse: RunStatistics | None = None
        self._printed = time.time()

    def __call__(self, event: Event) -> None:
        if isinstance(event, Started):
            self._started = event
        if self._is_quiet and not isinstance(event, Points | Ended):
            return
        if isinstance(event, Started):
            self._bars.reset(self._task, completed=event.step, visible=True, note="")
            cores = f", on {event.threads} threads" * (event.threads > 1)
            stderr.print(f"seed {self._seed}: {event.backend} on {event.device}{cores}. {event.reason}")
            where = "in the kernel" if event.native_env else "Gymnasium's"
            stderr.print(f"seed {self._seed}: the environment is {where}. {event.native_env_reason}", style="dim")
        elif isinstance(event, Ended):
            self._end(event)
        elif isinstance(event, RunStatistics):
            self._pulse = event
        elif isinstance(event, Log):
            stderr.print(event.line, style="yellow" if event.warning else "dim")
        elif isinstance(event, Points):
            assert self._started
            self._folder.add(event, self._started, self._is_split)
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
            "stages": [stage.model_dump() for stage in self._folder.inputs.stages],
            "threads": started and started.threads,
            "device_model": started and started.device,
            "versions": started and started.versions,
            **({"roles": [gait.model_dump() for gait in self._pulse.roles]} if self._pulse else {}),
        }
        self._folder.end(self.result)
        if ended.state == "lost":
            stderr.print(f"seed {self._seed}: {ended.reason} --resume goes on from the last checkpoint.", style="red")
        if ended.state == "failed" and ended.cause != "refused":
            if ended.cause != "diverged":
                stderr.print(ended.traceback, style="dim")
            stderr.print(f"seed {self._seed} failed. {ended.reason}", style="red")

    def _show(self, points: Points) -> None:
        note = f"{points.values['time/fps']:,.0f} steps/s"
        note += " on the FPGA emulator" * bool(self._started and self._started.emulated)
        if "rollout/ep_rew_mean" in points.values:
            note += f", return {points.values['rollout/ep_rew_mean']:.4g}"
        self._bars.update(self._task, completed=points.step, note=note)
        if self._bars.disable and points.time - self._printed > _PLAIN_PROGRESS_SECONDS:
            self._printed = points.time
            stderr.print(f"seed {self._seed}: {points.step:,}/{self._spec.total_steps:,}, {note}")
