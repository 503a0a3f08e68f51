"""Runs one job from start to end: it prepares, evaluates, logs and checkpoints, while a driver advances training."""

import math
import platform
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from triga import __version__
from triga.core import checkpoints
from triga.core.board_inventory import EMULATOR
from triga.core.errors import BadInput, Diverged
from triga.core.protocol import Ended, Event, Job, Started
from triga.kernels.interfaces import StateDict
from triga.workers.backends.interface import package_version
from triga.workers.envs import info_metrics
from triga.workers.envs.errors import EnvError
from triga.workers.envs.wrapper_stack import ineffective_wrappers
from triga.workers.policies.evaluation import EvaluationResult, evaluate
from triga.workers.training import env_setup, log_and_eval_steps, preflight, saved_spaces
from triga.workers.training.checkpointer import Checkpointer
from triga.workers.training.curriculum import Curriculum
from triga.workers.training.diagnostics import Diagnostics
from triga.workers.training.drivers.base import DriverContext, DriverFactory
from triga.workers.training.error_classification import EndingFields, classify_error
from triga.workers.training.plans import fraction_done
from triga.workers.training.progress import Progress, StopRequest
from triga.workers.training.run_log import RunLog
from triga.workers.training.stopping import EarlyStop, StoppingRules, exploration_warning

if TYPE_CHECKING:
    from triga.workers.training.coordinator.remote_evaluator import RemoteEvaluator

_MIN_SECONDS_BETWEEN_CHECKPOINTS = 1.0
_MIN_SECONDS_PER_ADVANCE = 0.1  # When the time is up, the updates that are still owed are done in such slices.
_FRESH_EPISODES_OFFSET = 2**48  # No run reaches this step.


class Trainer:
    """Trains one run. `emit` receives its events, and `stop` interrupts it or has it finish early.

    For example: `ended = Trainer(job, emit, stop, FusedDriver).run()`.
    """

    def __init__(
        self, job: Job, emit: Callable[[Event], None], stop: StopRequest, create_driver: DriverFactory
    ) -> None:
        self._job = job
        self._spec = job.spec
        self._log = RunLog(emit)
        self._stop = stop
        self._create_driver = create_driver
        self._progress = Progress()
        self._early_stop: EarlyStop | None = None

    def run(self) -> Ended:
        """Prepare and train. It never raises: an error is reported in the result."""
        try:
            with ExitStack() as cleanup:
                self._prepare(cleanup)
                is_finished = self._train()
                return self._ended({"state": "finished" if is_finished else "stopped"})
        except Exception as error:
            if self._stop.requested and isinstance(error, InterruptedError):
                return self._ended({"state": "stopped"})  # A signal also reaches the process that compiles a kernel.
            return self._ended(classify_error(error, self._job.device))

    # Preparing

    def _prepare(self, cleanup: ExitStack) -> None:
        job = self._job
        self._open_environment(cleanup)
        env, config = self._instances.first, self._config
        if not job.topology:
            preflight.require_memory(config, job.concurrent_runs)
        preflight.describe_environment(env, config, self._log)
        self._diagnostics = Diagnostics(config)

        began = time.perf_counter()
        self._driver = self._create_driver(DriverContext(job, config, self._instances, self._log, self._stop, cleanup))
        self._setup = setup = self._driver.setup
        self._log.info(f"Prepared the {setup.choice.backend.name} back end in {time.perf_counter() - began:.2f} s.")

        self._checkpointer = Checkpointer(job, env, config, setup.agent, setup.agent_has_envs, self._log)
        self._restore()
        self._curriculum = (
            Curriculum(job.spec, self._progress, self._driver, self._log) if job.spec.curriculum else None
        )
        self._driver.start(self._progress, self._checkpointer.restored_episodes)
        self._log.emit(self._started())

    def _open_environment(self, cleanup: ExitStack) -> None:
        job, spec = self._job, self._spec
        resumed_spaces = initial_spaces = None
        if job.resume:
            resumed_spaces = saved_spaces.read_first(checkpoints.checkpoints_in(job.folder))
        if not resumed_spaces and spec.init_from is not None:
            initial_spaces = saved_spaces.read_init_from(self._initial_weights(spec.init_from), job.seed)
        self._instances, self._config = env_setup.open_environment(
            spec,
            job.seed,
            cleanup,
            self._log.warn,
            continues=resumed_spaces,
            starts_from=initial_spaces,
            checks_levels=job.is_launch,
        )
        if job.is_launch:
            errors = ineffective_wrappers.find_errors(spec, self._instances.first)
            if errors:
                raise BadInput(*errors)

    def _restore(self) -> None:
        """Resume from the newest checkpoint, or else load the weights of `init_from`."""
        job, init_from = self._job, self._spec.init_from
        restored = self._checkpointer.restore(job.last_step) if job.resume else None
        if restored:
            self._progress = restored
        elif job.resume:
            self._log.warn(f"{job.folder} has no checkpoint to resume from, so this run starts afresh.")
        if not restored and init_from is not None:
            self._checkpointer.load_initial_weights(self._initial_weights(init_from))
        if job.only_evaluates:
            self._progress.evaluated_at = min(self._progress.evaluated_at, self._progress.step - 1)

    def _initial_weights(self, init_from: int | str) -> Path:
        return self._job.initial_weights or checkpoints.local_weights_path(init_from)

    def _started(self) -> Started:
        job, setup = self._job, self._setup
        backend = setup.choice.backend
        versions = {"triga": __version__, "python": platform.python_version(), **backend.versions()}
        libraries = ["gymnasium", "numpy", "ale-py"] if self._instances.first.atari else ["gymnasium", "numpy"]
        assignments = job.topology.assignments if job.topology else []
        return Started(
            backend=backend.name,
            device=f"{job.device.name} ({job.device.drivers[backend.name]})",
            reason=setup.choice.reason,
            native_env=setup.uses_compiled_env,
            native_env_reason=setup.compiled_env_reason,
            threads=setup.threads,
            step=self._progress.step,
            replay_lost_at=self._progress.replay_lost_at,
            emulated=job.device.key == EMULATOR or any(assignment.is_emulated for assignment in assignments),
            versions=versions | {name: package_version(name) for name in libraries},
        )

    # Training

    def _train(self) -> bool:
        """Train and save the run's files. Returns False if the run stopped before its end."""
        progress, checkpointer = self._progress, self._checkpointer
        first_step = progress.step
        self._rules = StoppingRules(self._job, progress)
        self._checkpoint_due = time.perf_counter() + self._spec.checkpoint_seconds
        try:
            self._train_and_evaluate()
        except (EnvError, BadInput) as error:
            if progress.step == first_step and not self._stop.requested:
                raise
            # Saving raises Diverged if the network, and not the environment, caused the error.
            progress.updates = self._setup.agent.updates
            self._save_checkpoint()
            if self._stop.requested:  # Ctrl-C also reaches a simulator's own processes, which then fail.
                return False
            if isinstance(error, BadInput) or error.at_startup:
                raise EnvError(str(error), at_startup=False) from error
            raise
        finally:
            checkpointer.save_best()
        is_finished = progress.evaluated_at == (progress.step if self._early_stop else self._spec.total_steps)
        progress.stopping.has_finished |= is_finished
        # In a population, other trials may go on from the checkpoint of a run that finished before its halt.
        if not (is_finished and self._job.skips_last_checkpoint and not self._job.halt_at):
            self._save_checkpoint()
        if is_finished:
            checkpointer.save_policy(progress)
            if self._early_stop:
                self._log.info(self._explain(self._early_stop))
                self._log.warn(exploration_warning(self._spec, progress, self._early_stop))
            if self._curriculum:
                self._curriculum.warn_if_incomplete()
            if not progress.updates:
                self._log.warn("The run made no update, so it learnt nothing. See learning_starts and train_freq.")
        return is_finished

    def _train_and_evaluate(self) -> None:
        job, progress = self._job, self._progress
        self._check_early_stop()
        while self._should_continue() and (progress.owed_updates or progress.step < self._last_step):
            if progress.owed_updates:
                self._advance(progress.step)
            elif log_and_eval_steps.is_evaluation_due(job, progress):
                self._evaluate()
            else:
                self._advance(log_and_eval_steps.next_pause(job, progress.step))
            self._check_early_stop()
        self._driver.finish(evaluates_next=self._should_continue())
        if self._should_continue():
            self._evaluate()
        if self._setup.remote_evaluator:
            self._setup.remote_evaluator.wait_after_stop()

    @property
    def _last_step(self) -> int:
        return self._progress.step if self._early_stop else self._job.last_step

    def _check_early_stop(self) -> None:
        """Once the caller or a rule of the spec asks for it, the current step becomes the run's last."""
        progress, evaluator = self._progress, self._setup.remote_evaluator
        awaits_evaluation = evaluator and evaluator.is_busy and progress.evaluated_at == progress.step
        if self._early_stop or awaits_evaluation or not 0 < progress.step < self._spec.total_steps:
            return
        reason = self._stop.finish_reason
        self._early_stop = EarlyStop("callback", reason) if reason else self._rules.early_stop()

    def _explain(self, early_stop: EarlyStop) -> str:
        return f"Stopped early at step {self._progress.step:,}. {early_stop.reason}"

    def _should_continue(self) -> bool:
        """A job ends with the evaluation of its last step, or with a stop."""
        return self._progress.evaluated_at < self._last_step and not self._stop.requested

    def _advance(self, until: int) -> None:
        """Train up to the step `until` or the time limit, and log it, saving any checkpoints that fall due."""
        progress, curriculum, is_done = self._progress, self._curriculum, False
        while not is_done:
            self._checkpoint_if_due()
            began = time.perf_counter()
            deadline = min(
                max(self._checkpoint_due, began + _MIN_SECONDS_BETWEEN_CHECKPOINTS),
                began + max(self._rules.seconds_left(), _MIN_SECONDS_PER_ADVANCE),
            )
            self._driver.advance(min(until, curriculum.next_pause) if curriculum else until, deadline)
            if curriculum and progress.step < self._spec.total_steps:
                curriculum.move_on_if_due()
            if progress.step > progress.logged_at and not self._rules.seconds_left():
                until = progress.step
            is_done = self._stop.requested or (progress.step >= until and not progress.owed_updates)
            if is_done:
                self._log_metrics(progress.seconds + time.perf_counter() - began)
            progress.seconds += time.perf_counter() - began

    def _checkpoint_if_due(self) -> None:
        """A checkpoint waits for any remote evaluation, which a restart from it would leave out of the curve."""
        evaluator = self._setup.remote_evaluator
        if time.perf_counter() > self._checkpoint_due and not (evaluator and evaluator.is_busy):
            self._save_checkpoint()
            self._checkpoint_due = time.perf_counter() + self._spec.checkpoint_seconds

    def _save_checkpoint(self) -> None:
        self._rules.count_time()
        self._checkpointer.save_checkpoint(self._progress)

    def _ended(self, ending: EndingFields) -> Ended:
        job, progress = self._job, self._progress
        is_stopped = ending["state"] == "stopped"
        if is_stopped:
            ending["reason"] = self._stop.reason
        elif ending["state"] == "finished" and self._early_stop:
            ending["cause"], ending["reason"] = self._early_stop.cause, self._explain(self._early_stop)
        has_halted = is_stopped and bool(job.halt_at) and progress.evaluated_at >= job.last_step
        return Ended(
            **ending,
            steps=progress.step,
            updates=progress.updates,
            train_seconds=progress.seconds,
            eval_mean=progress.eval_mean if ending["state"] == "finished" else None,
            halt_mean=progress.eval_mean if has_halted else None,
        )

    # Logging

    def _log_metrics(self, seconds: float) -> None:
        """`seconds` is the run's training time so far. Raises Diverged if a training statistic is not finite."""
        progress = self._progress
        statistics = {f"train/{name}": value for name, value in self._setup.agent.take_statistics().items()}
        if progress.step > progress.logged_at:
            progress.logged_at = progress.step
            fraction = fraction_done(self._spec, progress)
            metrics = {
                **progress.rollout_means(),
                **statistics,
                **self._spec.settings.scheduled_metrics(fraction, self._spec.steps),
                "time/fps": progress.step / seconds,
                **self._setup.infos.take_means(),
                **self._driver.take_metrics(seconds),
                **(self._curriculum.metrics() if self._curriculum else {}),
            }
            self._log.points(progress, seconds, metrics, self._rules.seconds_left())
            for warning in self._diagnostics.check(metrics, fraction):
                self._log.warn(f"At step {progress.step:,}: {warning}")
        self._warn_of_unused_values()
        for name, value in statistics.items():
            if not math.isfinite(value):
                raise Diverged(f"{name} became {'NaN' if math.isnan(value) else 'infinite'} by step {progress.step:,}")

    def _warn_of_unused_values(self) -> None:
        infos, warn = self._setup.infos, self._log.warn
        warn(self._instances.first.precision_warning())
        if infos.overflowed:
            limit = info_metrics.MAX_KEYS
            warn(f"info holds more than {limit} numbers. Only the first {limit} are charted.")
        if infos.has_masks and self._spec.settings.action_masks and not self._config.masked:
            warn("info has an action_mask that is not used: that needs discrete actions, and one from reset too.")

    # Evaluating

    def _evaluate(self) -> None:
        if self._setup.remote_evaluator:
            self._evaluate_remotely(self._setup.remote_evaluator)
            return
        progress = self._progress
        env, weights = self._instances.open_for_evaluation(), self._checkpointer.policy_weights(progress)
        episodes, seed_step = self._spec.evaluation.episodes, self._evaluation_seed_step()
        if result := evaluate(self._config, weights, env, episodes, seed_step, progress.longest_episode, self._stop):
            self._record_evaluation(weights, progress, result)

    def _evaluate_remotely(self, evaluator: "RemoteEvaluator") -> None:
        """Training goes on meanwhile, so only the last evaluation, or one that overruns the next, is waited for.

        If an evaluation may end the run, it is waited for too, so that the final policy is the one that was evaluated.
        """
        progress = self._progress
        evaluator.wait()
        if evaluator.is_busy:  # A stop came first.
            return
        self._checkpoint_if_due()
        weights = self._checkpointer.policy_weights(progress)
        record = partial(self._record_evaluation, weights, replace(progress))
        evaluator.submit(weights, self._evaluation_seed_step(), progress.longest_episode, record)
        if progress.step < self._last_step and not self._rules.settings.needs_evaluations:
            progress.evaluated_at = progress.step
        else:
            evaluator.wait()

    def _evaluation_seed_step(self) -> int:
        """This step and the run's seed choose an evaluation's episodes.

        A job that only evaluates gets other episodes than those on which its policy was selected.
        """
        step = self._progress.step
        return step + _FRESH_EPISODES_OFFSET if self._job.only_evaluates else step

    def _record_evaluation(self, weights: StateDict, evaluated: Progress, result: EvaluationResult) -> None:
        """`evaluated` is the run's progress when it had those weights."""
        progress, metrics = self._progress, result.metrics
        progress.evaluated_at = evaluated.step
        if result.cut_at:
            self._log.warn(
                f"Evaluation was cut short after {result.cut_at:,} steps of an episode that did not end. "
                "Set a time limit with env_kwargs: {max_episode_steps: 1000}."
            )
        self._log.warn(result.warning)
        if "eval/success_rate" in metrics:
            progress.evaluation_reports_success = True
        elif progress.successes or progress.evaluation_reports_success:
            metrics["eval/success_rate"] = 0.0  # Some environments report only their successes.
        progress.eval_mean = evaluated.eval_mean = metrics["eval/mean_reward"]
        self._log.points(evaluated, evaluated.seconds, metrics)
        self._rules.record_evaluation(progress.eval_mean, not self._curriculum or self._curriculum.is_on_last_level)
        if evaluated.step == progress.step:
            self._check_early_stop()
        is_final = self._early_stop and evaluated.step == progress.step
        if self._spec.keeps_policy(evaluated.step) and not is_final:
            self._checkpointer.save_video_policy(weights, evaluated)

        duplicates_final_policy = progress.best_mean is None and evaluated.step >= self._last_step
        comparable_mean = progress.eval_mean if progress.best_is_raw else result.wrapped_mean
        if progress.best_mean is None or comparable_mean >= progress.best_mean:
            progress.best_mean, progress.best_is_raw = progress.eval_mean, True
            if not (duplicates_final_policy and self._job.skips_duplicate_best):
                self._checkpointer.remember_best(weights, evaluated)
