"""One run from start to end, with the fused loop. lead/ and a3c/ change what their runs do otherwise."""

import math
import os
import platform
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import psutil

from triga import __version__
from triga.core import checkpoints
from triga.core.board_inventory import EMULATOR
from triga.core.error_text import EnvError
from triga.core.errors import BadInput, Diverged
from triga.core.protocol import Ended, Event, Job, Log, Points, Started
from triga.kernels.config import AgentConfig
from triga.kernels.interfaces import StateDict
from triga.workers.backends import autotuning, selection
from triga.workers.envs import info, loading
from triga.workers.envs.adapter import EnvAdapter
from triga.workers.envs.wrapper_stack import ineffective_wrappers, wrapper_notes
from triga.workers.policies.evaluation import EvaluationResult, evaluate
from triga.workers.training import env_setup, error_classification, saved_spaces
from triga.workers.training.checkpointer import Checkpointable, Checkpointer
from triga.workers.training.diagnostics import Diagnostics
from triga.workers.training.drivers.fused import FusedLoop
from triga.workers.training.plans import fraction_done
from triga.workers.training.progress import Progress, StopRequest

if TYPE_CHECKING:
    from triga.kernels.opencl.batched import BatchSlot

_SHORTEST_STRETCH = 1.0  # seconds of training between two checkpoints


class Loop(Protocol):
    def advance(self, until: int, stop: StopRequest, deadline: float) -> None: ...


class Trainer:
    agent: Checkpointable

    def __init__(
        self, job: Job, emit: Callable[[Event], None], stop: StopRequest, berth: "BatchSlot | None" = None
    ) -> None:
        """With a `berth` it shares its launches with other runs."""
        self.job = job
        self._berth = berth
        self.spec = job.spec
        self.emit = emit
        self.stop = stop
        self.progress = Progress()
        self.cleanup = ExitStack()
        self.infos = info.InfoMeans()
        self._warned: set[str] = set()

    def perform(self) -> Ended:
        """Never raises: whatever happens is in the result."""
        try:
            with self.cleanup:
                self.prepare()
                return self.ended("finished" if self.train() else "stopped")
        except Exception as error:
            return self.ended(**error_classification.classify_error(error, self.job.device))

    def prepare(self) -> None:
        job, spec = self.job, self.spec
        self._open_environment()
        if not job.topology:
            _require_memory(self.config, job.concurrent_runs)
        self._troubles = Diagnostics(self.config)
        self._describe(env := self.instances.first)
        began = time.perf_counter()
        started, in_kernel = self._make_agent(env)
        self.emit(Log(line=f"Prepared the {started.backend} back end in {time.perf_counter() - began:.2f} s."))

        self.archive = Checkpointer(job.folder, spec, env, self.config, self.agent, in_kernel, self.emit)
        if restored := job.resume and self.archive.restore(job.last_step):
            self.progress = restored
        elif job.resume:
            self._warn(f"{job.folder} has no checkpoint to resume from, so this run starts afresh.")
        if not restored and spec.init_from is not None:
            self.archive.load_initial_weights(job.initial_weights or local_weights_path(spec.init_from))
        if job.only_evaluates:
            self.progress.evaluated_at = min(self.progress.evaluated_at, self.progress.step - 1)
        self.loop = self._make_loop()
        resumption = {"step": self.progress.step, "replay_lost_at": self.progress.replay_lost_at}
        self.emit(started.model_copy(update=resumption))

    def _open_environment(self) -> None:
        job, spec = self.job, self.spec
        continues = saved_spaces.read_first(checkpoints.checkpoints_in(job.folder)) if job.resume else None
        starts_from = None
        if not continues and spec.init_from is not None:
            starts_from = saved_spaces.read_init_from(
                job.initial_weights or local_weights_path(spec.init_from), job.seed
            )
        self.instances, self.config = env_setup.open_environment(
            spec, job.seed, self.cleanup, self._warn, continues=continues, starts_from=starts_from
        )
        if job.is_launch and (problems := ineffective_wrappers.find_errors(spec, self.instances.first)):
            raise BadInput(*problems)

    def _make_agent(self, env: EnvAdapter) -> tuple[Started, bool]:
        """Also whether its environments are inside it."""
        job, spec, config = self.job, self.spec, self.config
        choice = self._choose(config)
        world, world_reason = env_setup.choose_compiled_env(spec, env, choice.backend.name)
        self._envs = self.instances.open_for_training(config, in_kernel=bool(world))
        self.infos = self._envs.infos if self._envs else self.infos
        address = job.device.addresses[choice.backend.name]
        threads = self._threads(choice.backend, address, in_kernel=bool(world))
        self.agent = self._fused = choice.backend.create_agent(config, address, threads, world, self._berth)
        self._tell_remarks(self._fused)
        if self._berth:
            choice = choice._replace(reason=f"It is one of {self._berth.runs_in_launch:,} runs that share each launch.")
        return self._started(choice, threads, bool(world), world_reason), bool(world)

    def _choose(self, config: AgentConfig) -> selection.BackendChoice:
        job, spec = self.job, self.spec
        wanted, fastest = spec.fused_backend, job.fastest_backend
        if job.topology:
            wanted, fastest = (
                spec.constraint_for("learner").backend,
                None if job.topology.assignment.backend == "auto" else job.topology.assignment.backend,
            )
        if config.cnn and wanted == "auto" and not fastest:
            rate = spec.settings.updates_per_step
            if choice := autotuning.choose_fastest_backend(config, job.device, job.threads, rate):
                return choice
        return selection.choose_backend("opencl" if self._berth else wanted, config, job.device, fastest)

    def _tell_remarks(self, agent: object) -> None:
        for line in getattr(agent, "remarks", ()):
            self.emit(Log(line=line))

    def _make_loop(self) -> Loop:
        loop = FusedLoop(self.spec, self.job.seed, self._fused, self._envs, self.progress)
        if not self.archive.restored_episodes:
            loop.reset_envs()
        return loop

    def _started(
        self, choice: selection.BackendChoice, threads: int, native_env: bool, native_env_reason: str
    ) -> Started:
        backend, device, cast = choice.backend, self.job.device, self.job.topology
        versions = {"triga": __version__, "python": platform.python_version(), **backend.versions()}
        libraries = ["gymnasium", "numpy", *["ale-py"] * bool(self.instances.first.atari)]
        return Started(
            backend=backend.name,
            device=f"{device.name} ({device.drivers[backend.name]})",
            reason=choice.reason,
            native_env=native_env,
            native_env_reason=native_env_reason,
            threads=threads,
            step=0,
            emulated=device.key == EMULATOR or any(it.is_emulated for it in (cast.assignments if cast else ())),
            versions=versions | {name: selection.package_version(name) for name in libraries},
        )

    def train(self) -> bool:
        """False if it was stopped first. A failure keeps all that can be kept."""
        progress, total = self.progress, self.spec.total_steps
        first_step = progress.step
        self._checkpoint_due = time.perf_counter() + self.spec.checkpoint_seconds
        try:
            while progress.evaluated_at < self._last_step and not self.stop.requested:
                if not progress.owed_updates and self._evaluation_due():
                    self._evaluate()
                else:
                    self._advance(progress.step if progress.owed_updates else self._next_pause())
        except (EnvError, BadInput) as fault:
            if progress.step == first_step and not self.stop.requested:
                raise
            # This raises Diverged where the network, and not the environment, is to blame.
            progress.updates = self.agent.updates
            self.archive.save_checkpoint(progress)
            if self.stop.requested:  # Ctrl-C reaches a simulator's own processes too
                return False
            if isinstance(fault, BadInput) or fault.at_startup:
                raise EnvError(str(fault), at_once=False) from fault
            raise
        else:
            self._before_last_checkpoint()
        finally:
            self.archive.save_best()
        finished = progress.evaluated_at == total
        if not (finished and self.job.skips_last_checkpoint):
            self.archive.save_checkpoint(progress)
        if finished:
            self.archive.save_policy(progress)
            if not progress.updates:
                self._warn("The run made no update, so it learnt nothing. See learning_starts and train_freq.")
        return finished

    def ended(self, state: Any, **failure: Any) -> Ended:
        progress = self.progress
        has_halted = state == "stopped" and bool(self.job.halt_at) and progress.evaluated_at >= self._last_step
        return Ended(
            state=state,
            steps=progress.step,
            updates=progress.updates,
            train_seconds=progress.seconds,
            eval_mean=progress.eval_mean if state == "finished" else None,
            halt_mean=progress.eval_mean if has_halted else None,
            **failure,
        )

    @property
    def _last_step(self) -> int:
        return self.job.last_step

    def _episodes_at(self, step: int) -> int:
        """With the run's seed, it picks an evaluation's episodes. A policy that won on some is not judged on those."""
        return step + (self.job.only_evaluates << 48)

    def _advance(self, until: int) -> None:
        """Train up to a pause and log it, with any checkpoints that fall due on the way."""
        progress = self.progress
        while True:
            self._checkpoint_if_due()
            began = time.perf_counter()
            self.loop.advance(until, self.stop, deadline=max(self._checkpoint_due, began + _SHORTEST_STRETCH))
            if is_over := self.stop.requested or (progress.step >= until and not progress.owed_updates):
                self._log(progress.seconds + time.perf_counter() - began)
            progress.seconds += time.perf_counter() - began
            if is_over:
                return

    def _checkpoint_if_due(self) -> None:
        if time.perf_counter() > self._checkpoint_due:
            self.archive.save_checkpoint(self.progress)
            self._checkpoint_due = time.perf_counter() + self.spec.checkpoint_seconds

    def _before_last_checkpoint(self) -> None:
        pass

    def _evaluation_due(self) -> bool:
        spec, step = self.spec, self.progress.step
        if step >= spec.steps and self._last_step == spec.total_steps:  # the last round may run a little past it
            return step == spec.total_steps
        return (
            step >= self._last_step
            or step // spec.evaluation_interval > self.progress.evaluated_at // spec.evaluation_interval
        )

    def _next_pause(self) -> int:
        """Points fall on fixed steps, so that a seed's curves repeat exactly."""
        spec, step = self.spec, self.progress.step
        pauses = [
            self._last_step,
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
            values = {
                **progress.rollout_means(),
                **statistics,
                **self.spec.settings.schedules(done := fraction_done(self.spec, progress)),
                "time/fps": progress.step / seconds,
                **self._other_metrics(seconds),
            }
            self._emit_points(progress, seconds, values)
            for trouble in self._troubles.check(values, done):
                self._warn(f"At step {progress.step:,}: {trouble}")
        self._warn(self.instances.first.precision_warning())
        if self.infos.overflowed:
            self._warn(f"info holds more than {info.MAX_KEYS} numbers. Only the first {info.MAX_KEYS} are charted.")
        if self.infos.has_masks and self.spec.settings.action_masks and not self.config.masked:
            self._warn("info has an action_mask that is not used: that needs discrete actions, and one from reset too.")
        for name, value in statistics.items():
            if not math.isfinite(value):
                raise Diverged(f"{name} became {'NaN' if math.isnan(value) else 'infinite'} by step {progress.step:,}")

    def _other_metrics(self, seconds: float) -> dict[str, float]:
        return self.infos.take_means()

    def _evaluate(self) -> None:
        progress, episodes = self.progress, self.spec.evaluation.episodes
        env, weights = self.instances.open_for_evaluation(), self.archive.policy_weights(progress)
        if scores := evaluate(
            self.config, weights, env, episodes, self._episodes_at(progress.step), progress.longest_episode, self.stop
        ):
            progress.evaluated_at = progress.step
            self._note_scores(scores, weights, progress)

    def _note_scores(self, scores: EvaluationResult, weights: StateDict, then: Progress) -> None:
        progress = self.progress
        if scores.cut_at:
            self._warn(
                f"Evaluation was cut short after {scores.cut_at:,} steps of an episode that did not end. "
                "Set a time limit with env_kwargs: {max_episode_steps: 1000}."
            )
        self._warn(scores.warning)
        progress.evaluation_reports_success |= "eval/success_rate" in scores.metrics
        if progress.successes or progress.evaluation_reports_success:
            scores.metrics.setdefault("eval/success_rate", 0.0)  # some environments report only their successes
        progress.eval_mean = then.eval_mean = scores.metrics["eval/mean_reward"]
        self._emit_points(then, then.seconds, scores.metrics)
        if self.spec.keeps_policy(then.step):
            self.archive.save_video_policy(weights, then)
        is_only_one = self.job.skips_duplicate_best and progress.best_mean is None and then.step >= self._last_step
        in_units_of_best = progress.eval_mean if progress.best_is_raw else scores.wrapped_mean
        if progress.best_mean is None or in_units_of_best >= progress.best_mean:
            progress.best_mean, progress.best_is_raw = progress.eval_mean, True
            if not is_only_one:  # or its last files have these very weights
                self.archive.remember_best(weights, then)

    def _emit_points(self, at: Progress, seconds: float, values: dict[str, float]) -> None:
        self.emit(Points(step=at.step, updates=at.updates, seconds=seconds, time=time.time(), values=values))

    def _describe(self, env: EnvAdapter) -> None:
        for line in wrapper_notes.notes(env):
            self.emit(Log(line=line))
        for line in wrapper_notes.training_warnings(env):
            self._warn(line)
        if self.config.masked:
            self.emit(Log(line=f"Actions are masked by {env.spaces.masks}. action_masks: false turns that off."))
        if env.atari:
            self.emit(Log(line="The game has the standard preprocessing. Curves show raw scores of whole games."))
        elif loading.observes_atari_screen(env.gym_env):
            self._warn("With wrappers, a game gets the standard preprocessing only if AtariWrapper is the first.")
        if cnn := self.config.cnn:
            planes, height, width, _ = cnn.image
            self.emit(Log(line=f"Pictures of {planes} by {height} by {width} go through the {cnn.name} network."))
        elif env.spaces.pixels and not self.config.extractor:
            self._warn(
                "The observations are images, and go flattened into a dense network. dqn, ppo, a2c and a3c have cnn "
                "for one picture of uint8, of at least 20 pixels a side. For others, see features_extractor."
            )

    def _threads(self, backend: selection.Backend, address: str, in_kernel: bool) -> int:
        offered, per_call = self.job.threads, self.spec.settings.updates_per_step * self.config.envs
        threads = backend.thread_count(self.config, address, offered, 1 if in_kernel else per_call)
        if threads < offered and backend.name != "fpga":
            self._warn(f"The kernel uses {threads} of {offered} threads: more need wider networks, and PoCL on Linux.")
        return threads

    def _warn(self, line: str | None) -> None:
        if line and line not in self._warned:
            self._warned.add(line)
            self.emit(Log(line=line, warning=True))


def local_weights_path(init_from: int | str) -> Path:
    if isinstance(init_from, int):
        raise BadInput.at("init_from", "A run's number means something only to a server. Give its folder or file.")
    return Path(os.path.expanduser(init_from))  # noqa: PTH111 - pathlib's raises for an unknown user


def _require_memory(config: AgentConfig, runs: int) -> None:
    needed, total = runs * (config.replay_bytes + config.working_bytes), psutil.virtual_memory().total
    if needed > total:
        what = "The replay and the network" if runs == 1 else f"The replays and networks of {runs:,} runs at once"
        raise BadInput.at(
            "hyperparameters",
            f"{what} need about {needed / 1e9:,.1f} GB, and this host has {total / 1e9:,.1f} GB. "
            "Lower buffer_size, batch_size or net_arch.",
        )
