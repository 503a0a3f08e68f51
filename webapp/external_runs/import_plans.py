"""Works out which experiments and runs some log files make, and stores nothing."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated, NamedTuple

from pydantic import Field

from triga.core.errors import BadInput, shorten
from triga.core.fields import Section
from triga.core.metric_points import TRAINING_RETURN
from triga.core.spec import MAX_SEEDS
from triga.interop.importers import files as log_files
from triga.interop.importers import grouping, guesses
from triga.interop.importers.counts import OmissionReason, PointCounts
from triga.interop.importers.files import LogFile
from triga.interop.importers.runs import ImportedRun, assemble_run
from triga.webapp.external_runs import details
from triga.webapp.external_runs.details import ExperimentDetails

_MAX_NAME = 120
_MAX_PATH = 1000


class UploadedLog(NamedTuple):
    path: str  # It includes the folders that the sender chose, separated by slashes.
    content: bytes


class ChosenExperiment(ExperimentDetails):
    runs: list[Annotated[list[int], Field(min_length=1)]] = Field(min_length=1)  # Each run lists its files' indices.


class ImportLayout(Section):
    """A grouping as the user corrected it. A file that it does not list is left out."""

    experiments: list[ChosenExperiment]


@dataclass
class PlannedExperiment:
    name: str
    env: str
    algorithm: str
    return_metric: str
    runs: list[ImportedRun]
    notes: list[str]

    @property
    def metrics(self) -> list[str]:
        return sorted({name for run in self.runs for name in run.series})


@dataclass
class ImportPlan:
    files: list[LogFile]
    experiments: list[PlannedExperiment] = field(default_factory=list)
    file_notes: list[str] = field(default_factory=list)

    @property
    def runs(self) -> list[ImportedRun]:
        return [run for experiment in self.experiments for run in experiment.runs]

    @property
    def unused_files(self) -> list[LogFile]:
        used = {file for run in self.runs for file in run.files}
        return [file for file in self.files if file not in used]

    @property
    def counts(self) -> PointCounts:
        total = PointCounts.total([run.counts for run in self.runs] + [file.counts for file in self.unused_files])
        for file in self.unused_files:
            total.leave_out(OmissionReason.FILE_LEFT_OUT, sum(map(len, file.points.values())))
        return total

    @property
    def notes(self) -> list[str]:
        experiment_notes = [note for experiment in self.experiments for note in experiment.notes]
        run_notes = [note for run in self.runs for note in run.notes]
        return list(dict.fromkeys([*self.file_notes, *experiment_notes, *run_notes]))


def propose(uploads: Sequence[UploadedLog], given: ExperimentDetails) -> ImportPlan:
    """Groups the files by what they hold. Runs of different environments or algorithms make separate experiments."""
    plan = _read_files(uploads)
    groups = grouping.group_into_runs([file for file in plan.files if file.points])
    plan.file_notes += groups.notes
    envs = _fill_blanks([guesses.guess_env(files) for files in groups.runs])
    algorithms = _fill_blanks([given.algorithm or guesses.guess_algorithm(files) for files in groups.runs])
    has_several_envs = len(set(envs)) > 1
    has_several_algorithms = len(set(algorithms)) > 1
    runs_by_kind = defaultdict(list)
    for files, env, algorithm in zip(groups.runs, envs, algorithms, strict=True):
        runs_by_kind[env, algorithm].append(assemble_run(files))
    for (env, algorithm), runs in runs_by_kind.items():
        differences = [env if has_several_envs else "", algorithm if has_several_algorithms else ""]
        suffix = "".join(f" {word}" for word in differences if word)[: _MAX_NAME // 2]
        name = (given.name or _default_name(runs))[: _MAX_NAME - len(suffix)] + suffix
        # One environment that was typed cannot stand for the several that the files name.
        own_env = env if has_several_envs and env else given.env
        plan.experiments.append(_plan_experiment(runs, given.model_copy(update={"name": name, "env": own_env})))
    return plan


def arrange(uploads: Sequence[UploadedLog], layout: ImportLayout) -> ImportPlan:
    """Groups the files as the user chose."""
    plan = _read_files(uploads)
    uses = Counter(index for experiment in layout.experiments for indices in experiment.runs for index in indices)
    for index, count in uses.items():
        if count > 1 or not 0 <= index < len(plan.files) or not plan.files[index].points:
            raise BadInput.at("layout", f"File {index} must be among those sent, hold points, and be in one run only.")
    for chosen in layout.experiments:
        runs = [assemble_run([plan.files[index] for index in indices]) for indices in chosen.runs]
        plan.experiments.append(_plan_experiment(runs, chosen))
    return plan


def require_one_experiment(plan: ImportPlan) -> None:
    """The command and the API make one experiment in each call."""
    if len(plan.experiments) == 1:
        return
    has_several_envs = len({guesses.guess_env(run.files) for run in plan.runs} - {""}) > 1
    guess = guesses.guess_env if has_several_envs else guesses.guess_algorithm
    examples = {guess(run.files): run.paths[0] for run in reversed(plan.runs)}
    listed = ", ".join(f"{value} ({path})" for value, path in sorted(examples.items()) if value)
    if has_several_envs:
        message = f"These are runs of different environments: {listed}. Import each apart"
    else:
        message = f"Their folders name different algorithms: {listed}. Import each apart, give the algorithm"
    raise BadInput.at("files", f"{message}, or use the Import page, which makes an experiment of each.")


def _read_files(uploads: Sequence[UploadedLog]) -> ImportPlan:
    if not uploads:
        raise BadInput.at("files", "Choose some files, or a folder that holds them.")
    for upload in uploads:
        if not 0 < len(upload.path) <= _MAX_PATH or "\0" in upload.path:
            raise BadInput.at("paths", f"Each is 1 to {_MAX_PATH:,} characters, with no NUL: {shorten(upload.path)}.")
    plan = ImportPlan([log_files.read(upload.path, upload.content, index) for index, upload in enumerate(uploads)])
    if not any(file.points for file in plan.files):
        others = " Neither does any other file." if len(uploads) > 1 else ""
        raise BadInput.at(uploads[0].path, f"It holds no points.{others}")
    plan.file_notes = [f"{file.path} holds no points, and is skipped." for file in plan.files if not file.points]
    return plan


def _fill_blanks(values: list[str]) -> list[str]:
    """If all the values that are not blank agree, the blank ones get that value too."""
    known = set(values) - {""}
    return list(known) * len(values) if len(known) == 1 else values


def _plan_experiment(runs: list[ImportedRun], given: ExperimentDetails) -> PlannedExperiment:
    if len(runs) > MAX_SEEDS:
        raise BadInput.at("files", f"They hold {len(runs)} runs of one experiment, which may have {MAX_SEEDS}.")
    files = [file for run in runs for file in run.files]
    env, notes = details.resolve_env(guesses.guess_env(files) if given.env is None else given.env)
    for other_env in sorted({file.env for file in files if file.env and file.env.casefold() != env.casefold()}):
        notes.append(f"A monitor names the environment {other_env}, but its run is recorded under {env or 'none'}.")
    if given.env is None and env:
        notes.append(f"The environment is {env}, going by the files' headers or folders.")
    algorithm = guesses.guess_algorithm(files) if given.algorithm is None else given.algorithm
    if given.algorithm is None and algorithm:
        notes.append(f"The algorithm is {algorithm}, going by the name of a folder.")
    metric = _choose_return_metric(runs, given.return_metric, notes)
    return PlannedExperiment(given.name or _default_name(runs), env, algorithm, metric, runs, notes)


def _choose_return_metric(runs: list[ImportedRun], given: str | None, notes: list[str]) -> str:
    """Appends to `notes` if the metric was guessed or some runs lack it."""
    run_counts = Counter(name for run in runs for name in run.series)
    metric = given
    if metric is None:
        commonest = max(details.KNOWN_RETURNS, key=lambda name: run_counts[name])
        metric = commonest if run_counts[commonest] else ""
    metric = details.validate_return_metric(metric, run_counts)
    name = metric or TRAINING_RETURN
    if not run_counts[name]:
        notes.append("No metric has a name that is usual for the return, so there is none until you choose its metric.")
    elif run_counts[name] < len(runs):
        notes.append(f"Only {run_counts[name]} of {len(runs)} runs have the return's metric, {name}.")
    elif metric and given is None:
        notes.append(f"The return's metric is {metric}, going by its name.")
    return metric


def _default_name(runs: list[ImportedRun]) -> str:
    first = runs[0].files[0]
    name = first.folder.parts[0] if first.folder.parts else first.name
    return name.strip()[:_MAX_NAME] or "imported"
