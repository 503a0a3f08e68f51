"""Groups log files into runs: first the files of one kind into sources, then the sources of different kinds."""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from triga.core.errors import BadInput
from triga.core.iterables import group_by
from triga.interop.importers import matching, sources
from triga.interop.importers.files import LogFile, LogKind
from triga.interop.importers.sources import LogSource

_RANKED_MONITOR = re.compile(r"\d+\.monitor\.csv")  # as make_vec_env names them
_DEFAULT_NAMES = {
    LogKind.MONITOR: re.compile(r"(\d+\.)?monitor\.csv"),
    LogKind.PROGRESS: re.compile(r"progress\.csv"),
    LogKind.EVENTS: re.compile(r".*tfevents.*"),
}
_NO_FOLDER = PurePosixPath()
_LOGGING_DELAY_SECONDS = 1.0  # between the end of an episode and the first point that a logger writes about it


@dataclass
class FileGrouping:
    runs: list[list[LogFile]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def group_into_runs(files: Sequence[LogFile]) -> FileGrouping:
    """The files must all have points. Runs come in the order of their first files."""
    grouping = FileGrouping()
    all_sources: list[LogSource] = []
    for (_, kind), similar in group_by(files, lambda file: (file.folder, file.kind)).items():
        groups = _group_vec_envs(similar) if kind == LogKind.MONITOR else _group_resumed_runs(similar, grouping.notes)
        all_sources += map(sources.join, groups)
    all_sources = _without_evaluation_monitors(all_sources, grouping.notes)
    for run in _match_sources(all_sources, grouping.notes):
        grouping.runs.append(sorted((file for source in run for file in source.files), key=lambda file: file.place))
    grouping.runs.sort(key=lambda run: run[0].place)
    grouping.notes += _describe_continuations_elsewhere(all_sources)
    return grouping


def _group_vec_envs(monitors: list[LogFile]) -> Iterator[list[LogFile]]:
    groups: list[list[LogFile]] = []
    for file in sources.in_written_order(monitors):
        if not _RANKED_MONITOR.fullmatch(file.name):
            yield [file]
            continue
        if vec_env := next((group for group in groups if matching.are_in_lockstep(group[0], file)), None):
            vec_env.append(file)
        else:
            groups.append([file])
    for group in groups:
        names = {file.name for file in group}
        if len(names) == 1:
            yield from ([file] for file in group)
        elif len(names) == len(group):
            yield group
        else:
            message = "These are the monitors of several runs that began together. Import their folders."
            raise BadInput.at(min(names), message)


def _group_resumed_runs(files: list[LogFile], notes: list[str]) -> list[list[LogFile]]:
    groups: list[list[LogFile]] = []
    for file in sources.in_written_order(files):
        distances = [matching.distance_to_continuation(group, file) for group in groups]
        nearest = min((distance for distance in distances if distance is not None), default=None)
        if nearest is None:
            candidates = [group for group in groups if _is_second_writer(group, file)]
        else:
            candidates = [group for group, distance in zip(groups, distances, strict=True) if distance == nearest]
        if len(candidates) == 1:
            candidates[0].append(file)
            continue
        if candidates:
            notes.append(f"{file.path} could belong to any of {len(candidates)} runs, so it is a run of its own.")
        groups.append([file])
    return groups


def _is_second_writer(run: list[LogFile], file: LogFile) -> bool:
    """Whether the file holds other metrics of the same run, such as those of an evaluator with a separate writer."""
    if file.kind != LogKind.EVENTS or any(file.points.keys() & other.points.keys() for other in run):
        return False
    return file.folder != _NO_FOLDER or matching.overlap_in_time(run, [file])


def _without_evaluation_monitors(all_sources: list[LogSource], notes: list[str]) -> list[LogSource]:
    kept = []
    for source in all_sources:
        loggers = all_sources if source.kind == LogKind.MONITOR else []
        if logger := next((other for other in loggers if matching.holds_evaluations_of(source, other)), None):
            reason = f"it lists the evaluation episodes whose means are in {_describe_files(logger)}"
            notes.append(f"{_describe_files(source)} is left out: {reason}.")
        else:
            kept.append(source)
    return kept


def _match_sources(all_sources: list[LogSource], notes: list[str]) -> list[list[LogSource]]:
    """Joins the sources that give the same values, in one folder and then in any, and then those alone in a folder."""
    run_of = {source: [source] for source in all_sources}

    def may_join(first: LogSource, second: LogSource) -> bool:
        if {source.kind for source in run_of[first]} & {source.kind for source in run_of[second]}:
            return False
        return matching.overlap_in_time(first.files, second.files, _LOGGING_DELAY_SECONDS)

    def join(first: LogSource, second: LogSource) -> None:
        run = run_of[first] + run_of[second]
        run_of.update(dict.fromkeys(run, run))

    pairs = list(itertools.combinations(all_sources, 2))
    neighbours = [(first, second) for first, second in pairs if first.folder == second.folder]
    others = [(first, second) for first, second in pairs if first.folder != second.folder]
    agreements: dict[tuple[LogSource, LogSource], float | None] = {}
    for candidates in (neighbours, others):
        agreements |= {pair: matching.measure_agreement(*pair) for pair in candidates if may_join(*pair)}
        agreeing = [pair for pair in candidates if (agreements.get(pair) or 0) > matching.MIN_AGREEMENT]
        for pair in sorted(agreeing, key=lambda pair: (agreements[pair], _count_shared_folders(*pair)), reverse=True):
            if may_join(*pair):
                join(*pair)

    for first, second in neighbours:
        if not (may_join(first, second) and _are_alone_together(first, second, all_sources)):
            continue
        if agreements[first, second] is not None:
            # A monitor can differ from its run's logger, after a resume or with another stats_window_size.
            if LogKind.MONITOR not in (first.kind, second.kind) or first.folder == _NO_FOLDER:
                continue
            notes.append(
                f"{_describe_files(first)} and {_describe_files(second)} are one run because they share a folder, "
                "although the monitor's episodes do not give the logged mean returns."
            )
        join(first, second)
    return [run for source, run in run_of.items() if source is run[0]]


def _are_alone_together(first: LogSource, second: LogSource, all_sources: list[LogSource]) -> bool:
    """Whether they have the names that their tools give them, in a folder with no other source of their kinds."""
    if not all(_DEFAULT_NAMES[file.kind].fullmatch(file.name) for file in (*first.files, *second.files)):
        return False
    return sum(other.folder == first.folder and other.kind in (first.kind, second.kind) for other in all_sources) == 2


def _count_shared_folders(first: LogSource, second: LogSource) -> int:
    return len(set(first.folder.parts) & set(second.folder.parts))


def _describe_continuations_elsewhere(all_sources: list[LogSource]) -> Iterator[str]:
    """Several runs may be fine-tuned from one, so a continuation in another folder is not joined to it."""
    loggers = [source for source in all_sources if source.kind != LogKind.MONITOR]
    for later in loggers:
        first = later.files[0]
        for earlier in loggers:
            is_elsewhere = earlier.kind == later.kind and earlier.folder != later.folder
            if is_elsewhere and matching.distance_to_continuation(earlier.files, first) is not None:
                continued = _describe_files(earlier)
                yield f"{first.path} may continue {continued}. It is a run of its own, being in another folder."
                break


def _describe_files(source: LogSource) -> str:
    more = len(source.files) - 1
    return f"{source.files[0].path} (with {more} more)" if more else source.files[0].path
