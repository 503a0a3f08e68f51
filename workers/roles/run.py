"""One run from start to end. `triga train` and a worker's runner both come through `train`."""

import math
import platform
import random
import time
import traceback
from collections.abc import Callable
from contextlib import ExitStack
from importlib.metadata import version
from typing import Any, Literal

import numpy as np
import psutil

from triga import __version__
from triga.kernels import draws
from triga.kernels.dqn import DqnConfig
from triga.workers import backends
from triga.workers.envs import info
from triga.workers.envs.adapter import Environment
from triga.workers.envs.faults import EnvironmentFault, describe_exception
from triga.workers.problems import BadInput
from triga.workers.protocol import Cause, Ended, Event, Job, Log, Points, Started
from triga.workers.roles.archive import Archive, Diverged
from triga.workers.roles.evaluator import evaluate
from triga.workers.roles.fused import FusedLoop
from triga.workers.roles.progress import Progress, StopRequest

CHECKPOINT_SECONDS = 30.0
_ONE_INSTANCE = "If it allows one instance at a time, set evaluation: {every: 0}, which evaluates only at the end."


def train(job: Job, emit: Callable[[Event], None], stop: StopRequest) -> Ended:
    """Never raises: whatever happens is in the result."""
    run = _Run(job, emit, stop)
    try:
        with run.cleanup:
            run.prepare()
            return run.ended("finished" if run.train() else "stopped")
    except Exception as error:
        cause, reason = _explain(error)
        return run.ended("failed", cause=cause, reason=reason, traceback="".join(traceback.format_exception(error)))


def _explain(error: Exception) -> tuple[Cause, str]:
    if isinstance(error, BadInput):
        return "refused", str(error)
    if isinstance(error, EnvironmentFault):
        return "refused" if error.at_once else "environment", str(error)
    if isinstance(error, Diverged):
        return ("diverged", f"Training diverged: {error}. Lower learning_rate, or scale rewards and observations down.")
    # torch and PyOpenCL each have a class of their own, and neither may be loaded.
    if type(error).__name__.endswith("MemoryError"):
        return "out_of_memory", f"The run ran out of memory: {describe_exception(error)}"
    return "error", describe_exception(error)


class _Run:
    def __init__(self, job: Job, emit: Callable[[Event], None], stop: StopRequest) -> None:
        self.job = job
        self.spec = job.spec
        self.emit = emit
        self.stop = stop
        self.progress = Progress()
        self.cleanup = ExitStack()
        self._warned: set[str] = set()

    def prepare(self) -> None:
        job, spec = self.job, self.spec
        # Home-made environments often draw from the global generators.
        random.seed(job.seed)
        np.random.seed(job.seed)
        env = self._open_environment("step")
        config = spec.settings.config(env.spaces, spec.steps, job.seed)
        _require_memory(config)
        self.evaluation_env = self._second_instance(env) if spec.evaluation_interval < spec.steps else env

        backend, reason = backends.choose(spec.backend, config, job.device)
        if backend.name == "opencl" and job.threads > 1:
            self._warn("The OpenCL kernel uses one core; --threads applies to torch.")
        began = time.perf_counter()
        self.agent = backend.agent(config, job.device.addresses[backend.name], job.threads)
        self.emit(Log(line=f"Prepared the {backend.name} back end in {time.perf_counter() - began:.2f} s."))

        self.archive = Archive(job.folder, spec, env.spaces, config, self.agent, self.emit)
        if job.resume:
            self.progress = self.archive.restore() or self.progress
        self.loop = FusedLoop(spec, job.seed, env, self.agent, config.update_flops, self.progress)
        versions = {"triga": __version__, "python": platform.python_version(), **backend.versions()}
        versions |= {name: version(name) for name in ("gymnasium", "numpy")}
        device = f"{job.device.name} ({job.device.drivers[backend.name]})"
        self.emit(
            Started(backend=backend.name, device=device, reason=reason, step=self.progress.step, versions=versions)
        )

    def train(self) -> bool:
        """False if it was stopped first."""
        spec, progress = self.spec, self.progress
        self._logged_step = progress.step
        checkpointed = time.perf_counter()
        while progress.evaluated_at < spec.steps and not self.stop.requested:
            if not progress.owed_updates and progress.evaluated_at < progress.step and self._evaluation_due():
                self._evaluate()
                continue
            began = time.perf_counter()
            if began - checkpointed > CHECKPOINT_SECONDS:
                self.archive.save_checkpoint(progress, with_large_replay=False)
                checkpointed = time.perf_counter()
            self.loop.advance(progress.step if progress.owed_updates else self._next_pause(), self.stop)
            self._log(progress.seconds + time.perf_counter() - began)
            progress.seconds += time.perf_counter() - began
        finished = progress.evaluated_at == spec.steps
        self.archive.save_checkpoint(progress, with_large_replay=not finished)
        if finished:
            self.archive.save_policy(progress)
        return finished

    def ended(self, state: Literal["finished", "stopped", "failed"], **failure: Any) -> Ended:
        progress = self.progress
        return Ended(
            state=state,
            steps=progress.step,
            updates=progress.updates,
            train_seconds=progress.seconds,
            eval_mean=progress.eval_mean if state == "finished" else None,
            **failure,
        )

    def _evaluation_due(self) -> bool:
        return self.progress.step == self.spec.steps or self.progress.step % self.spec.evaluation_interval == 0

    def _next_pause(self) -> int:
        """Points fall on fixed steps, so that a seed's curves repeat exactly."""
        spec, step = self.spec, self.progress.step
        pauses = [spec.steps, *((step // every + 1) * every for every in (spec.log_interval, spec.evaluation_interval))]
        if step < spec.log_interval and not spec.log_every:
            pauses.append(max(32, 2 ** step.bit_length()))  # a slow environment shows its first points early
        return min(pauses)

    def _log(self, seconds: float) -> None:
        progress = self.progress
        statistics = {f"train/{name}": value for name, value in self.agent.take_statistics().items()}
        if progress.step > self._logged_step:
            self._logged_step = progress.step
            self._emit_points(
                seconds,
                {
                    **progress.rollout_means(),
                    "rollout/exploration_rate": self.spec.settings.exploration(progress.step / self.spec.steps),
                    **statistics,
                    "train/learning_rate": self.loop.learning_rate(progress.step),
                    "time/fps": progress.step / seconds,
                    **self.loop.infos.take(),
                },
            )
        if self.loop.infos.overflowed:
            self._warn(f"info holds more than {info.MAX_KEYS} numbers. Only the first {info.MAX_KEYS} are charted.")
        for name, value in statistics.items():
            if not math.isfinite(value):
                raise Diverged(f"{name} became {'NaN' if math.isnan(value) else 'infinite'} by step {progress.step:,}")

    def _evaluate(self) -> None:
        progress = self.progress
        seed = draws.bits(self.job.seed, draws.Stream.EVALUATION, progress.step, 0)
        episodes = self.spec.evaluation.episodes
        scores = evaluate(self.agent, self.evaluation_env, episodes, seed, progress.longest_episode, self.stop)
        if scores is None:
            return
        if scores.cut_at:
            self._warn(
                f"Evaluation was cut short after {scores.cut_at:,} steps of an episode that did not end. "
                "Set a time limit with env_kwargs: {max_episode_steps: 1000}."
            )
        progress.evaluated_at, progress.eval_mean = progress.step, scores.metrics["eval/mean_reward"]
        self._emit_points(progress.seconds, scores.metrics)
        if progress.best_mean is None or progress.eval_mean >= progress.best_mean:
            progress.best_mean = progress.eval_mean
            self.archive.note_best(progress)

    def _emit_points(self, seconds: float, values: dict[str, float]) -> None:
        progress = self.progress
        self.emit(
            Points(step=progress.step, updates=progress.updates, seconds=seconds, time=time.time(), values=values)
        )

    def _open_environment(self, step_label: str) -> Environment:
        env = Environment(self.spec.env, self.spec.env_kwargs, step_label)
        self.cleanup.callback(lambda: self._warn(env.close()))
        return env

    def _second_instance(self, first: Environment) -> Environment:
        try:
            second = self._open_environment("evaluation step")
        except BadInput as error:
            cause = error.problems[0].message
            raise BadInput.at("evaluation", f"Evaluating needs a second instance. {cause} {_ONE_INSTANCE}") from error
        if second.gymnasium.unwrapped is first.gymnasium.unwrapped:
            raise BadInput.at("evaluation", f"{first.id} hands out the same instance each time. {_ONE_INSTANCE}")
        return second

    def _warn(self, line: str | None) -> None:
        if line and line not in self._warned:
            self._warned.add(line)
            self.emit(Log(line=line, warning=True))


def _require_memory(config: DqnConfig) -> None:
    needed, total = config.ring().nbytes + config.working_bytes, psutil.virtual_memory().total
    if needed > total:
        raise BadInput.at(
            "hyperparameters",
            f"The replay and the network need about {needed / 1e9:,.1f} GB, and this host has {total / 1e9:,.1f} GB. "
            "Lower buffer_size, batch_size or net_arch.",
        )
