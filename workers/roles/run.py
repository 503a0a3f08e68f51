"""One run from start to end. `triga train` and a worker's runner both come through `train`."""

import math
import os
import platform
import random
import time
import traceback
from collections.abc import Callable
from contextlib import ExitStack
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal

import numpy as np
import psutil

from triga import __version__
from triga.kernels import draws
from triga.kernels.config import Config, World
from triga.workers import backends, files
from triga.workers.envs import info, native
from triga.workers.envs.adapter import Environment
from triga.workers.envs.faults import EnvironmentFault, describe_exception
from triga.workers.policy import Policy, config_for
from triga.workers.problems import BadInput, Diverged
from triga.workers.protocol import Cause, Ended, Event, Job, Log, Points, Started
from triga.workers.roles.archive import Archive
from triga.workers.roles.evaluator import evaluate
from triga.workers.roles.fused import FusedLoop
from triga.workers.roles.instances import Instances
from triga.workers.roles.progress import Progress, StopRequest
from triga.workers.spec import Spec

_SHORTEST_STRETCH = 1.0  # seconds of training between two checkpoints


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
    if files.is_disk_full(error):
        return "disk_full", f"Its host's disk is full: {error}"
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
        self.instances = instances = Instances(spec, self.cleanup, self._warn)
        if spec.settings.action_masks:
            instances.find_masks()
        env = instances.first
        self.config = config = config_for(spec, env.spaces, env.gymnasium.observation_space, job.seed)
        _require_memory(config)
        self._describe(env)

        backend, reason = backends.choose("opencl" if spec.native_env is True else spec.backend, config, job.device)
        world, world_reason = _world(spec, env, backend.name)
        self.envs = instances.for_training(config, in_kernel=bool(world))
        address = job.device.addresses[backend.name]
        threads = self._threads(backend, address, in_kernel=bool(world))
        began = time.perf_counter()
        self.agent = backend.agent(config, address, threads, world)
        self.emit(Log(line=f"Prepared the {backend.name} back end in {time.perf_counter() - began:.2f} s."))

        self.archive = Archive(job.folder, spec, env, config, self.agent, bool(world), self.emit)
        if restored := job.resume and self.archive.restore():
            self.progress = restored
        elif job.resume:
            self._warn(f"{job.folder} has no checkpoint to resume from, so this run starts afresh.")
        if not restored and spec.init_from is not None:
            self.archive.start_from(job.initial_weights or _local_file(spec.init_from))
        self.loop = FusedLoop(spec, job.seed, self.agent, self.envs, self.progress)
        if not self.archive.restored_episodes:
            self.loop.begin()
        versions = {"triga": __version__, "python": platform.python_version(), **backend.versions()}
        self.emit(
            Started(
                backend=backend.name,
                device=f"{job.device.name} ({job.device.drivers[backend.name]})",
                reason=reason,
                native_env=bool(world),
                native_env_reason=world_reason,
                threads=threads,
                step=self.progress.step,
                versions=versions | {name: version(name) for name in ("gymnasium", "numpy")},
            )
        )

    def train(self) -> bool:
        """False if it was stopped first. A failure keeps all that can be kept."""
        progress, total = self.progress, self.spec.total_steps
        first_step = progress.step
        self._checkpoint_due = time.perf_counter() + self.spec.checkpoint_seconds
        try:
            while progress.evaluated_at < total and not self.stop.requested:
                if not progress.owed_updates and self._evaluation_due():
                    self._evaluate()
                else:
                    self._advance(progress.step if progress.owed_updates else self._next_pause())
        except (EnvironmentFault, BadInput) as fault:
            if progress.step == first_step and not self.stop.requested:
                raise
            # This raises Diverged where the network, and not the environment, is to blame.
            progress.updates = self.agent.updates
            self.archive.save_checkpoint(progress, with_large_replay=True)
            if self.stop.requested:  # Ctrl-C reaches a simulator's own processes too
                return False
            if isinstance(fault, BadInput) or fault.at_once:
                raise EnvironmentFault(str(fault), at_once=False) from fault
            raise
        finally:
            self.archive.save_best()
        finished = progress.evaluated_at == total
        self.archive.save_checkpoint(progress, with_large_replay=not finished)
        if finished:
            self.archive.save_policy(progress)
            if not progress.updates:
                self._warn("The run made no update, so it learnt nothing. See learning_starts and train_freq.")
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

    def _advance(self, until: int) -> None:
        """Train up to a pause and log it, with any checkpoints that fall due on the way."""
        progress = self.progress
        while True:
            if time.perf_counter() > self._checkpoint_due:
                self.archive.save_checkpoint(progress, with_large_replay=False)
                self._checkpoint_due = time.perf_counter() + self.spec.checkpoint_seconds
            began = time.perf_counter()
            self.loop.advance(until, self.stop, deadline=max(self._checkpoint_due, began + _SHORTEST_STRETCH))
            if is_over := self.stop.requested or (progress.step >= until and not progress.owed_updates):
                self._log(progress.seconds + time.perf_counter() - began)
            progress.seconds += time.perf_counter() - began
            if is_over:
                return

    def _evaluation_due(self) -> bool:
        spec, step = self.spec, self.progress.step
        if step >= spec.steps:  # the last round may run a little past it
            return step == spec.total_steps
        return step // spec.evaluation_interval > self.progress.evaluated_at // spec.evaluation_interval

    def _next_pause(self) -> int:
        """Points fall on fixed steps, so that a seed's curves repeat exactly."""
        spec, step = self.spec, self.progress.step
        pauses = [
            spec.total_steps,
            *((step // every + 1) * every for every in (spec.log_interval, spec.evaluation_interval)),
        ]
        if step < spec.log_interval and not spec.log_every:
            pauses.append(max(32, 2 ** step.bit_length()))  # a slow environment shows its first points early
        return min(pauses)

    def _log(self, seconds: float) -> None:
        progress = self.progress
        statistics = {f"train/{name}": value for name, value in self.agent.take_statistics().items()}
        if progress.step > progress.logged_at:
            progress.logged_at = progress.step
            self._emit_points(
                seconds,
                {
                    **progress.rollout_means(),
                    **statistics,
                    **self.spec.settings.schedules(self.loop.share_done()),
                    "time/fps": progress.step / seconds,
                    **(self.envs.infos.take() if self.envs else {}),
                },
            )
        if self.envs and self.envs.infos.overflowed:
            self._warn(f"info holds more than {info.MAX_KEYS} numbers. Only the first {info.MAX_KEYS} are charted.")
        if self.envs and self.envs.infos.has_masks and self.spec.settings.action_masks and not self.config.masked:
            self._warn("info has an action_mask that is not used: that needs discrete actions, and one from reset too.")
        for name, value in statistics.items():
            if not math.isfinite(value):
                raise Diverged(f"{name} became {'NaN' if math.isnan(value) else 'infinite'} by step {progress.step:,}")

    def _evaluate(self) -> None:
        progress = self.progress
        seed = draws.bits(self.job.seed, draws.Stream.EVALUATION, progress.step, 0)
        episodes = self.spec.evaluation.episodes
        env, weights = self.instances.for_evaluation(), self.archive.policy(progress)
        policy = Policy(self.config, weights, env.gymnasium.observation_space, env.gymnasium.action_space)
        scores = evaluate(policy, env, episodes, seed, progress.longest_episode, self.stop)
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
            self.archive.note_best(weights, progress)

    def _emit_points(self, seconds: float, values: dict[str, float]) -> None:
        progress = self.progress
        self.emit(
            Points(step=progress.step, updates=progress.updates, seconds=seconds, time=time.time(), values=values)
        )

    def _describe(self, env: Environment) -> None:
        if self.config.masked:
            self.emit(Log(line=f"Actions are masked by {env.spaces.masks}. action_masks: false turns that off."))
        if env.spaces.pixels and not self.config.extractor:
            self._warn("The observations are images, and go flattened into a dense network. See features_extractor.")

    def _threads(self, backend: backends.Backend, address: str, in_kernel: bool) -> int:
        settings, offered = self.spec.settings, self.job.threads
        per_call = settings.updates_after(settings.steps_per_round) * settings.n_envs / settings.steps_per_round
        threads = backend.threads(self.config, address, offered, 1 if in_kernel else per_call)
        if threads < offered:
            self._warn(f"The kernel uses {threads} of {offered} threads: more need wider networks, and PoCL on Linux.")
        return threads

    def _warn(self, line: str | None) -> None:
        if line and line not in self._warned:
            self._warned.add(line)
            self.emit(Log(line=line, warning=True))


def _world(spec: Spec, env: Environment, backend: str) -> tuple[World | None, str]:
    """The environment inside the kernel, if it is to be used, and the reason either way."""
    if spec.native_env is False or spec.env_processes:
        return None, "The spec asks for Gymnasium's."
    world = native.world_of(env) if backend == "opencl" else f"The back end is {backend}."
    if isinstance(world, World):
        return world, "The kernel has this very environment. Evaluation is on Gymnasium's."
    if spec.native_env is True:
        raise BadInput.at("native_env", world)
    return None, world


def _local_file(init_from: int | str) -> Path:
    if isinstance(init_from, int):
        raise BadInput.at("init_from", "A run's number means something only to a server. Give its folder or file.")
    return Path(os.path.expanduser(init_from))  # noqa: PTH111 - pathlib's raises for an unknown user


def _require_memory(config: Config) -> None:
    needed, total = config.replay_bytes + config.working_bytes, psutil.virtual_memory().total
    if needed > total:
        raise BadInput.at(
            "hyperparameters",
            f"The replay and the network need about {needed / 1e9:,.1f} GB, and this host has {total / 1e9:,.1f} GB. "
            "Lower buffer_size, batch_size or net_arch.",
        )
