"""Shows each `learn` on the dashboard when TRIGA_URL and TRIGA_TOKEN are set, and lets Stop there end it."""

import logging
import math
import os
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Self
from weakref import WeakKeyDictionary

import numpy as np
import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback, CallbackList
from stable_baselines3.common.logger import KVWriter, Logger
from stable_baselines3.common.type_aliases import MaybeCallback

from triga.logged_run import ending_for
from triga.point_queue import MAX_METRICS
from triga.sb3.descriptions import describe

if TYPE_CHECKING:
    from triga.background_run import BackgroundRun

_MAX_STEPS = 10**12  # the server's limit. Scripts that never mean to finish ask for more.

logger = logging.getLogger("triga")


class _ModelRun:
    """A model's run on the dashboard, which `learn` with `reset_num_timesteps=False` continues."""

    def __init__(self, run: "BackgroundRun", identity: object) -> None:
        self.run, self.identity = run, identity
        self.step = 0
        self.writer: _DashboardWriter | None = None  # only while the model learns
        self.last_steps: dict[str, int] = {}  # of each metric
        self._has_warned = False

    def log(self, model: BaseAlgorithm, values: dict[str, Any], excluded: dict[str, tuple[str, ...]]) -> None:
        """Takes the numbers that TensorBoard would get. The step is the model's, as `dump` may be given any."""
        self.step = max(self.step, int(model.num_timesteps))
        numbers = {}
        for key, value in values.items():
            if "tensorboard" not in (excluded.get(key) or ()) and _is_number(value) and self._admits(str(key)):
                numbers[str(key)] = value
        self.run.points.add(self.step, numbers, _count_updates(model))

    def _admits(self, metric: str) -> bool:
        if metric in self.last_steps or len(self.last_steps) < MAX_METRICS:
            self.last_steps[metric] = self.step
            return True
        if not self._has_warned:
            logger.warning("The dashboard takes %d metrics of a run. It lacks %r and later ones.", MAX_METRICS, metric)
        self._has_warned = True
        return False


def _count_updates(model: Any) -> int:
    """Counts gradient steps, as Triga's other runs do. PPO's own count is of epochs."""
    if not hasattr(model, "n_epochs"):
        return int(model._n_updates)
    optimiser = model.policy.optimizer
    if steps := optimiser.state.get(optimiser.param_groups[0]["params"][-1], {}).get("step"):
        return int(steps)
    samples = model.n_steps * model.n_envs  # torch's SGD keeps no count, so epochs that target_kl ended count in full.
    return int(model._n_updates * math.ceil(samples / (model.batch_size or samples)))


def _is_number(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.size == 1 and value.dtype.kind in "biuf"
    if isinstance(value, torch.Tensor):
        return value.numel() == 1 and not value.is_complex()
    return isinstance(value, int | float | np.integer | np.floating | np.bool_)


# They are kept outside the models, which users copy and pickle.
_runs: "WeakKeyDictionary[BaseAlgorithm, _ModelRun]" = WeakKeyDictionary()


class _DashboardWriter(KVWriter):
    """One of the outputs of a model's logger, for the time of one `learn`."""

    def __init__(self, model: BaseAlgorithm | None = None) -> None:
        self._model = model
        self._logger: Logger | None = None

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """A callback may copy the model with its logger. The copy writes nothing."""
        return _DashboardWriter, ()

    def write(self, key_values: dict[str, Any], key_excluded: dict[str, tuple[str, ...]], step: int = 0) -> None:
        if self._model is not None:
            _runs[self._model].log(self._model, key_values, key_excluded)

    def close(self) -> None:
        """The run ends with `learn`, and not with the logger."""

    def move_to(self, new_logger: Logger | None) -> None:
        """Replaces the lists of outputs, because loggers can share one."""
        if self._logger is not None:
            self._logger.output_formats = [output for output in self._logger.output_formats if output is not self]
        if new_logger is not None:
            new_logger.output_formats = [*new_logger.output_formats, self]
        self._logger = new_logger


class _StopFromDashboard(CallbackList):
    """Wraps the user's callback. It skips CallbackList's own work on each step, which would take a microsecond."""

    def __init__(self, callback: BaseCallback, run: "BackgroundRun") -> None:
        super().__init__([callback])
        self.model = callback.model
        self._callback, self._run = callback, run

    def update_locals(self, locals_: dict[str, Any]) -> None:
        self._callback.update_locals(locals_)

    def on_step(self) -> bool:
        return self._callback.on_step() and not self._run.is_stopped


class DashboardReporting(BaseAlgorithm):
    """Goes before every class that defines `learn` among a class's bases."""

    def learn(self, total_timesteps: int, *args: Any, **kwargs: Any) -> Self:
        """Trains as Stable-Baselines3's `learn` does, with the same arguments."""
        try:
            super().learn(total_timesteps, *args, **kwargs)  # type: ignore[safe-super]
        except BaseException as error:
            self._end_report(error)
            raise
        self._end_report(None)
        return self

    def set_logger(self, logger: Logger) -> None:
        super().set_logger(logger)
        if (report := _runs.get(self)) and report.writer:
            report.writer.move_to(logger)

    def _setup_learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        reset_num_timesteps: bool = True,
        tb_log_name: str = "run",
        progress_bar: bool = False,
    ) -> tuple[int, BaseCallback]:
        total, callback = super()._setup_learn(
            total_timesteps, callback, reset_num_timesteps, tb_log_name, progress_bar
        )
        url, token = os.environ.get("TRIGA_URL"), os.environ.get("TRIGA_TOKEN")
        if not (url and token):
            return total, callback
        run = self._begin_report(url, token, int(min(max(total, 1), _MAX_STEPS)), not reset_num_timesteps, tb_log_name)
        return total, _StopFromDashboard(callback, run)

    @contextmanager
    def _outside_training_time(self) -> Iterator[None]:
        """Leaves this time out of the logger's speed and the dashboard's."""
        began, report = time.time_ns(), _runs.get(self)
        if report:
            report.run.points.count_time(False)
        try:
            yield
        finally:
            self.start_time += time.time_ns() - began
            if report:
                report.run.points.count_time(report.writer is not None)

    def _begin_report(self, url: str, token: str, steps: int, continues: bool, log_name: str) -> "BackgroundRun":
        from triga.background_run import BackgroundRun, Server  # It imports httpx, which takes time.

        self._end_report(None)  # in case `_setup_learn` was called without `learn`
        server, description = Server(url, token, os.environ.get("TRIGA_PROJECT", "")), describe(self, log_name)
        identity = (server, description, os.getpid())
        report = _runs.get(self)
        if not (report and continues and report.identity == identity and self.num_timesteps >= report.step):
            run = BackgroundRun(server, description | {"steps": steps}, prints_url=self.verbose > 0)
            report = _runs[self] = _ModelRun(run, identity)
        report.writer = _DashboardWriter(self)
        report.writer.move_to(self.logger)
        host = socket.gethostname()

        def training() -> dict[str, Any]:
            backend, reason = getattr(self, "backend", "torch"), getattr(self, "backend_reason", None) or ""
            return {"steps": steps, "device": f"{self.device} of {host}", "backend": backend, "backend_reason": reason}

        report.run.points.count_time(True)
        report.run.begin(lambda: (int(self.num_timesteps), _count_updates(self)), training)
        return report.run

    def _end_report(self, error: BaseException | None) -> None:
        report = _runs.get(self)
        if not (report and report.writer):
            return
        report.writer.move_to(None)
        report.writer = None
        not_dumped = self.logger.name_to_value.items()
        values = {key: value for key, value in not_dumped if report.last_steps.get(key) != self.num_timesteps}
        report.log(self, values, self.logger.name_to_excluded)
        status, reason = ending_for(error)
        if error is None and self.num_timesteps < self._total_timesteps:
            reason = f"A callback ended training at step {self.num_timesteps:,}."
        report.run.points.count_time(False)
        report.run.end(status, reason)
