"""Shows the events of one local run, and stores them in its folder."""

from collections.abc import Callable
from typing import Any

from triga.core.protocol import Ended, Event, Log, Points, RunStatistics, Started
from triga.core.spec import Spec
from triga.local_training import seed_folder
from triga.local_training.display import Display

PointsListener = Callable[[int, Points], None]  # It also gets the seed.


class SeedReporter:
    def __init__(
        self,
        spec: Spec,
        seed: int,
        folder: seed_folder.SeedFolder,
        display: Display,
        is_quiet: bool,
        is_split: bool,
        on_points: PointsListener,
    ) -> None:
        self.result: dict[str, Any] = {}
        self.traceback = ""  # that of a failure
        self._on_points = on_points
        self._is_split = is_split
        self._is_quiet = is_quiet
        self._folder = folder
        self._spec = spec
        self._seed = seed
        self._display = display
        self._started: Started | None = None
        self._statistics: RunStatistics | None = None

    def __call__(self, event: Event) -> None:
        if isinstance(event, Started):
            self._started = event
        if self._is_quiet and not isinstance(event, Points | Ended):
            return
        if isinstance(event, Started):
            cores = f", on {event.threads} threads" if event.threads > 1 else ""
            self._display.say(f"seed {self._seed}: {event.backend} on {event.device}{cores}. {event.reason}")
            where = "in the kernel" if event.native_env else "Gymnasium's"
            self._display.say(f"seed {self._seed}: the environment is {where}. {event.native_env_reason}", "dim")
            self._display.show_progress(self._seed, event.step, self._spec.total_steps, "")
        elif isinstance(event, Ended):
            self._record_result(event)
        elif isinstance(event, RunStatistics):
            self._statistics = event
        elif isinstance(event, Log):
            self._display.say(event.line, "yellow" if event.warning else "dim")
        elif isinstance(event, Points):
            assert self._started
            self._folder.add(event, self._started, self._is_split)
            if "time/fps" in event.values and not self._is_quiet:
                self._show_progress(event)
            self._on_points(self._seed, event)

    def _record_result(self, ended: Ended) -> None:
        self._display.end_progress(self._seed)
        self.traceback = ended.traceback
        started = self._started
        self.result = {
            "seed": self._seed,
            "status": ended.state,
            **ended.model_dump(include={"steps", "updates", "train_seconds", "eval_mean", "cause", "reason"}),
            "backend": started.backend if started else None,
            "backend_reason": started.reason if started else None,
            "native_env": bool(started and started.native_env),
            "native_env_reason": started.native_env_reason if started else None,
            "emulated": bool(started and started.emulated),
            "replay_lost_at": started.replay_lost_at if started else None,
            "stages": [stage.model_dump() for stage in self._folder.inputs.stages],
            "threads": started.threads if started else None,
            "device_model": started.device if started else None,
            "versions": started.versions if started else None,
        }
        if self._statistics:
            self.result["roles"] = [role.model_dump() for role in self._statistics.roles]
        self._folder.end(self.result)
        if ended.state == "lost":
            self._display.say(f"seed {self._seed}: {ended.reason} --resume continues from the last checkpoint.", "red")
        if ended.state == "failed" and ended.cause != "refused":
            if ended.cause != "diverged":
                self._display.say(ended.traceback, "dim")
            self._display.say(f"seed {self._seed} failed. {ended.reason}", "red")

    def _show_progress(self, points: Points) -> None:
        note = f"{points.values['time/fps']:,.0f} steps/s"
        if self._started and self._started.emulated:
            note += " on the FPGA emulator"
        if "rollout/ep_rew_mean" in points.values:
            note += f", return {points.values['rollout/ep_rew_mean']:.4g}"
        self._display.show_progress(self._seed, points.step, self._spec.total_steps, note)
