"""`triga.train`: trains in the caller's process, with the code that the command and a worker use."""

import contextlib
import os
import re
import tempfile
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from triga.core import spec_sources
from triga.core.checkpoints import local_weights_path
from triga.core.errors import BadInput, Problem, shorten
from triga.core.experiment_names import without_automatic_name
from triga.core.protocol import Points
from triga.core.spec import Spec
from triga.core.spec_sources import SpecSource
from triga.local_training import env_sources, experiment_folder, process_state, seed_folder
from triga.local_training.display import Display
from triga.local_training.env_sources import EnvSource
from triga.local_training.experiment import LocalExperiment, modules_in_env_id
from triga.local_training.experiment_folder import ExperimentFolder
from triga.local_training.placement import LocalPlacement, choose_placement, find_devices, limit_threads
from triga.local_training.python_display import in_python_terms, log, open_display
from triga.local_training.results import Point, TrainedRun, Training, TrainingFailed
from triga.local_training.run_inputs import SeedInputs
from triga.workers.daemon.devices import merging
from triga.workers.envs.user_code import env_factories
from triga.workers.plugins.algorithms import parse_local_spec
from triga.workers.training.jobs import run_job
from triga.workers.training.progress import StopRequest

Callback = Callable[[Point], object]
_UNCHECKED_CODE = (
    "The code of env is not stored, so resume cannot tell whether it has changed. The earlier weights, points and "
    "results are kept. To train an edited environment from the start, give another folder as out."
)


def train(
    spec: SpecSource,
    env: EnvSource | None = None,
    *,
    callback: Callback | None = None,
    out: str | os.PathLike[str] | None = None,
    resume: bool = False,
    allow_changes: bool = False,
    threads: int = 1,
    progress: bool = True,
) -> Training:
    """Trains a spec's seeds in this process, and returns the policy, the result and the metrics.

    `spec` is a mapping or a file. `env` replaces the spec's, and is an id, an instance or a function that makes one.
    `callback` gets each logged Point, and finishes that run by returning False. Ctrl-C stops training, and returns what
    was trained so far. Files are kept only in `out`, from which `resume` continues.

    Raises BadInput if the input is refused, and TrainingFailed if a run fails.
    """
    _check_options(callback, out, resume, allow_changes, threads)
    resolved = _resolve(spec, env)
    folder = None if out is None else Path(out).expanduser().absolute()
    control = _Control(resolved.seeds, callback)
    with contextlib.ExitStack() as stack:
        stack.enter_context(_refusals_in_python_terms())
        stack.enter_context(process_state.take_turn(on_wait=_say_waiting))
        stack.enter_context(process_state.preserve(may_use_gpu=bool(resolved.pins) or resolved.must_split))
        display = stack.enter_context(open_display(progress))
        if resolved.resources.stall_seconds:
            display.say("resources.stall_seconds has no effect here. The command `triga train` applies it.", "yellow")
        weights = None if resolved.init_from is None else local_weights_path(resolved.init_from).absolute()
        placement = _place(resolved, env, int(threads), display)
        factory = stack.enter_context(env_sources.open_factory(env, resolved, lambda text: display.say(text, "yellow")))
        stack.enter_context(env_factories.provide(resolved.env, factory))
        claimed = stack.enter_context(_claim_folder(resolved, folder, resume, allow_changes))
        if resume and not isinstance(env, str | None) and seed_folder.seed_folders_in(claimed.path):
            display.say(_UNCHECKED_CODE, "yellow")
        experiment = LocalExperiment(resolved, placement, claimed, display, resume, weights, on_points=control.report)
        jobs = [job.model_copy(update={"skips_last_checkpoint": out is None}) for job in experiment.jobs]
        with process_state.on_interrupt(control.interrupt):
            experiment.train(jobs, control.stops, run_job)
        if control.error:
            raise control.error
        runs = {job.seed: TrainedRun.read(job.folder, experiment.reporters[job.seed].result) for job in jobs}
        _raise_if_failed(experiment, runs)
        if not runs[resolved.seeds[0]].policy:  # It was interrupted while it started.
            raise KeyboardInterrupt
        training = Training.from_runs(runs)
        if training.interrupted:
            advice = " The same call with resume=True continues it." if out else ""
            display.say(f"Training was interrupted, and this is what it had reached.{advice}", "yellow")
        return training


class _Control:
    """Calls the user's function at each point, and holds the requests that stop the runs."""

    def __init__(self, seeds: list[int], callback: Callback | None) -> None:
        self.stops = {seed: StopRequest() for seed in seeds}
        self.error: BaseException | None = None  # What the callback raised. The runs save a checkpoint first.
        self._callback = callback
        self._lock = threading.Lock()  # Batched runs report from a thread each.

    def report(self, seed: int, points: Points) -> None:
        with self._lock:
            if self._callback is None or self.error:
                return
            try:
                answer = self._callback(Point(seed, points.step, points.updates, points.seconds, dict(points.values)))
            except KeyboardInterrupt:
                self.interrupt()
            except BaseException as error:
                self.error = error
                self.interrupt(f"The callback raised {type(error).__name__}.")
            else:
                if answer is False or answer is np.False_:
                    self.stops[seed].finish_early("The callback returned False.")

    def interrupt(self, reason: str = "It was interrupted.") -> None:
        for stop in self.stops.values():
            stop.reason, stop.requested = reason, True


def _check_options(callback: object, out: object, resume: bool, allow_changes: bool, threads: object) -> None:
    if callback is not None and not callable(callback):
        raise BadInput.at("callback", f"Must be a function that takes a point, not {shorten(callback)}.")
    if not isinstance(out, str | os.PathLike | None):
        raise BadInput.at("out", f"Must be the path of a folder, not {shorten(out)}.")
    if resume and out is None:
        raise BadInput.at("resume", "It needs out, the folder to resume from.")
    if allow_changes and not resume:
        raise BadInput.at("allow_changes", "It has an effect only with resume=True.")
    if not (isinstance(threads, int | np.integer) and threads >= 1):
        raise BadInput.at("threads", f"Must be a whole number of at least 1, not {shorten(threads)}.")


def _resolve(source: SpecSource, env: EnvSource | None) -> Spec:
    document = without_automatic_name(spec_sources.read(source))
    if env is not None and isinstance(document, dict):
        document["env"] = env_sources.name_of(env, document.get("env"))
    return parse_local_spec(document)


def _place(spec: Spec, env: EnvSource | None, threads: int, display: Display) -> LocalPlacement:
    # A process loads its drivers once, so they are set up for as many threads as a later call may ask for.
    devices = find_devices(spec, merging.usable_cores())
    threads = limit_threads(threads, "threads", display)
    can_probe = isinstance(env, str | None)
    return choose_placement(spec, devices, modules_in_env_id(spec.env), threads, can_probe)


@contextlib.contextmanager
def _claim_folder(spec: Spec, out: Path | None, resume: bool, allow_changes: bool) -> Iterator[ExperimentFolder]:
    with tempfile.TemporaryDirectory(prefix="triga-") as name:
        scratch = Path(name)
        with experiment_folder.claim(SeedInputs.from_spec(spec, None), spec.seeds, out, scratch, resume) as path:
            folder = ExperimentFolder(path, spec, None, scratch, is_code_recorded=False)
            folder.require_same_experiment(resume, allow_changes)
            yield folder


def _raise_if_failed(experiment: LocalExperiment, runs: dict[int, TrainedRun]) -> None:
    failed = [seed for seed, run in runs.items() if run.result["status"] in ("failed", "lost")]
    if not failed:
        return
    others = f" Of {len(runs):,} seeds, {len(failed):,} failed." if len(runs) > 1 else ""
    error = TrainingFailed(f"Seed {failed[0]} failed. {runs[failed[0]].result['reason']}{others}", runs)
    if runs[failed[0]].result["cause"] != "diverged":
        error.add_note(experiment.reporters[failed[0]].traceback)
    raise error


def _say_waiting() -> None:
    log.warning("Another thread is in triga.train, so this call waits for that one to end.")


@contextlib.contextmanager
def _refusals_in_python_terms() -> Iterator[None]:
    try:
        yield
    except BadInput as refusal:
        refusal.problems = tuple(map(_python_problem, refusal.problems))
        refusal.args = BadInput(*refusal.problems).args
        raise


def _python_problem(problem: Problem) -> Problem:
    """A run reports its refusal as text, which begins with the field."""
    field, message = problem
    if not field and (match := re.fullmatch(r"([a-z_.-]+): (.*)", message, re.DOTALL)):
        field, message = match.groups()
    return Problem(field.removeprefix("--"), in_python_terms(message))
