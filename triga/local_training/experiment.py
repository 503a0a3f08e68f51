"""Turns a spec into a job for each seed, and trains those jobs in this process."""

import importlib.util
from collections.abc import Callable, Mapping
from pathlib import Path

from triga.core import spec_review
from triga.core.errors import BadInput
from triga.core.protocol import Ended, Event, Job, LinkSettings, ModuleSnapshot, Topology, new_secret
from triga.core.spec import Spec
from triga.local_training import host_pool, seed_folder
from triga.local_training.display import Display
from triga.local_training.experiment_folder import ExperimentFolder
from triga.local_training.placement import LocalPlacement
from triga.local_training.reporter import PointsListener, SeedReporter
from triga.workers.daemon.runners.local_roles import LocalRoles
from triga.workers.training.batched_runs import BatchedJob, train_batch
from triga.workers.training.progress import StopRequest

Emit = Callable[[Event], None]
RunJob = Callable[[Job, Emit, StopRequest], Ended]
_MAX_SEEDS_SHOWN = 100  # Further seeds print only their failures.


class LocalExperiment:
    """`jobs` and `reporters` have an entry for each seed. A reporter has its seed's result once that has ended."""

    def __init__(
        self,
        spec: Spec,
        placement: LocalPlacement,
        folder: ExperimentFolder,
        display: Display,
        resume: bool,
        weights_source: Path | None,
        code: ModuleSnapshot | None = None,
        on_points: PointsListener = lambda seed, points: None,
    ) -> None:
        self._placement = placement
        has_begun = bool(seed_folder.seed_folders_in(folder.path))
        for warning in review_spec(spec, has_begun):
            display.say(warning, "yellow")
        self.jobs: list[Job] = []
        self.reporters: dict[int, SeedReporter] = {}
        for index, seed in enumerate(spec.seeds):
            weights = folder.starting_weights(seed, weights_source)
            own_folder = folder.seed_folder(seed, weights)
            job = Job(
                spec=spec,
                seed=seed,
                device=placement.device,
                folder=own_folder.path,
                resume=resume,
                threads=placement.threads,
                initial_weights=weights,
                code=code,
                is_launch=not has_begun,
            )
            self.jobs.append(job)
            is_quiet, is_split = index >= _MAX_SEEDS_SHOWN, bool(placement.assignments)
            self.reporters[seed] = SeedReporter(spec, seed, own_folder, display, is_quiet, is_split, on_points)

    def train(self, jobs: list[Job], stops: Mapping[int, StopRequest], run_job: RunJob) -> None:
        """Trains the jobs as one batch, or else one by one. `stops` has each seed's request."""
        if self._placement.is_batched:
            jobs = with_concurrent_runs(jobs, len(jobs))
            train_batch([BatchedJob(job, self.reporters[job.seed], stops[job.seed]) for job in jobs])
            for job in jobs:
                self._raise_if_refused(job)
            return
        for job in jobs:
            report, stop = self.reporters[job.seed], stops[job.seed]
            if stop.requested:
                report(Ended(state="stopped", reason=stop.reason))
            elif self._placement.assignments:
                report(self._train_split(job, report, stop, run_job))
            else:
                report(run_job(job, report, stop))
            self._raise_if_refused(job)

    def _train_split(self, job: Job, emit: Emit, stop: StopRequest, run_job: RunJob) -> Ended:
        """Trains as the coordinator, with each other role in a runner on this host."""
        assignments = self._placement.assignments
        devices = {host_pool.device_name(device): device for device in self._placement.devices}
        learner, link_settings = assignments[0], LinkSettings(secret=new_secret())
        topology = Topology(assignments=assignments, name=learner.name, link_settings=link_settings)
        job = job.model_copy(update={"topology": topology, "device": devices[learner.device]})
        with LocalRoles(job, devices, self._placement.modules, emit, stop) as roles:
            return roles.with_root_cause(run_job(job, roles, roles.stop))

    def _raise_if_refused(self, job: Job) -> None:
        result = self.reporters[job.seed].result
        if result["cause"] == "refused":
            raise BadInput.at("", result["reason"])


def review_spec(spec: Spec, has_begun: bool) -> list[str]:
    """Returns the spec's warnings. Only a new experiment is refused for a setting that has no effect."""
    if not has_begun:
        spec_review.refuse_ineffective_settings(spec)
    ineffective = map(str, spec_review.ineffective_settings(spec))
    return [*ineffective, *spec_review.warnings(spec), *spec_review.local_warnings(spec)]


def modules_in_env_id(env: str) -> list[str]:
    """The module of a `module:Id` is treated like an --env-module. A missing one is reported later, at `env`."""
    module = env.rpartition(":")[0]
    package = module.partition(".")[0]
    return [module] if package.isidentifier() and importlib.util.find_spec(package) else []


def with_concurrent_runs(jobs: list[Job], count: int) -> list[Job]:
    return [job.model_copy(update={"concurrent_runs": count}) for job in jobs]
