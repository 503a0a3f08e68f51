"""A pipeline as people write it, checked and put in order. A sweep's file is a pipeline of one step."""

import graphlib
import re
from collections.abc import Collection
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BeforeValidator, Field

from triga.core import documents
from triga.core.errors import BadInput, did_you_mean, shorten
from triga.core.fields import AnyCase, Section, Switch, Whole, validate
from triga.core.merging import merged
from triga.core.spec import MAX_SEEDS, MAX_STEPS, Line, Spec, parse_spec
from triga.kernels.algorithms.registry import BUILT_IN_ALGORITHMS
from triga.webapp.scheduling.task_graphs.types import describe_cycle, topological_order
from triga.webapp.studies import spec_paths
from triga.webapp.studies.sweeps import sweep_file
from triga.webapp.studies.sweeps.sweep_file import MAX_RUNS, StudyStage, Sweep, full_path, within

MAX_PIPELINE_STEPS = 50
Names = Annotated[
    list[Line], BeforeValidator(lambda it: it if isinstance(it, list) else [it]), Field(max_length=MAX_PIPELINE_STEPS)
]
_HINTS = {
    **dict.fromkeys(("needs", "depends_on"), "Use from to take a step's result, or after to wait for it."),
    **dict.fromkeys(("steps", "env", "algorithm", "hyperparameters"), "It belongs under set."),
}
_FIXED_BY_SOURCE = ("env", "algorithm", "wrappers", "init_from")


class Heading(Section):
    version: Literal[1] = 1
    name: Line = ""
    scheduler: Annotated[Literal["worl", "heft", "peft", "fcfs"], AnyCase] = "worl"
    measure: Switch = Field("auto", description="Time each device first. auto does for a long study.")


class _Pipeline(Heading):
    spec: dict[str, Any] = Field({}, description="For the steps that have none.")
    steps: dict[str, dict[str, Any]] = Field(min_length=1, max_length=MAX_PIPELINE_STEPS)


class _SweepFile(Sweep, Heading):
    spec: dict[str, Any]


class StepOptions(Section):
    do: Annotated[str, AnyCase]
    sources: Names = Field([], alias="from")
    after: Names = []


class Train(StepOptions):
    spec: dict[str, Any] | None = None
    set: dict[str, Any] = {}
    seeds: Whole | None = Field(None, ge=1, le=MAX_SEEDS)


class _Search(Sweep, Train):
    pass


class Continue(StepOptions):
    steps: Whole = Field(ge=1, le=MAX_STEPS, description="More.")
    set: dict[str, Any] = {}


class Evaluate(StepOptions):
    episodes: Whole = Field(100, ge=1, le=10_000)
    env_kwargs: dict[str, Any] = {}


KINDS: dict[str, type[StepOptions]] = {
    "train": Train,
    "sweep": _Search,
    "pick": StepOptions,
    "continue": Continue,
    "evaluate": Evaluate,
    "video": StepOptions,
}


class StepDefinition(NamedTuple):
    """One step. Where its spec comes from another step, this one is as that will probably be."""

    name: str
    options: StepOptions
    spec: Spec
    stages: list[StudyStage]
    sweep: Sweep | None = None
    seeds: int = 0  # of its result

    @property
    def needs(self) -> list[str]:
        return list(dict.fromkeys([*self.options.sources, *self.options.after]))


def read_sweep(document: Any, algorithms: Collection[str]) -> tuple[Heading, list[StepDefinition]]:
    _require_mapping(document, "A sweep is a mapping, with at least spec and search.")
    file = validate(
        _SweepFile,
        document,
        hints=dict.fromkeys(("env", "algorithm", "steps", "hyperparameters"), "It belongs under spec."),
    )
    options = _Search.model_validate(file.model_dump(exclude=set(Heading.model_fields)) | {"do": "sweep"})
    return file, [_outline("sweep", options, {}, [], algorithms)]


def read_pipeline(document: Any, algorithms: Collection[str]) -> tuple[Heading, list[StepDefinition]]:
    """Each step comes after those that it needs."""
    _require_mapping(document, "A pipeline is a mapping, with at least steps.")
    file, options = validate(_Pipeline, document), dict[str, StepOptions]()
    for name, given in file.steps.items():
        with within(f"steps.{name}"[:100]):
            options[name] = _options(name, given, file.steps)
    try:
        order = topological_order({name: [*each.sources, *each.after] for name, each in options.items()})
    except graphlib.CycleError as error:
        raise BadInput.at("steps", f"These form a cycle: {describe_cycle(error)}.") from None
    outlines: dict[str, StepDefinition] = {}
    for name in order:
        with within(f"steps.{name}"):
            sources = [outlines[source] for source in options[name].sources]
            outlines[name] = _outline(name, options[name], file.spec, sources, algorithms)
    if (runs := sum(stage.runs for each in outlines.values() for stage in each.stages)) > 2 * MAX_RUNS:
        raise BadInput.at(
            "steps", f"This pipeline has {runs:,} runs, counting each stage. The limit is {2 * MAX_RUNS:,}."
        )
    return file, list(outlines.values())


def derive_spec(options: StepOptions, source: dict[str, Any]) -> dict[str, Any]:
    """A step's spec, from that of the step whose result it takes."""
    if isinstance(options, Evaluate):
        kwargs = merged(source["evaluation"]["env_kwargs"], options.env_kwargs)
        return source | {"evaluation": source["evaluation"] | {"episodes": options.episodes, "env_kwargs": kwargs}}
    if isinstance(options, Continue):
        done = (
            Spec.model_validate(source).total_steps if source["algorithm"] in BUILT_IN_ALGORITHMS else source["steps"]
        )
        source = source | {"steps": done + options.steps}
    return spec_paths.with_settings(source, _changes(options))


def _changes(options: StepOptions) -> dict[str, Any]:
    given = sweep_file.flattened(
        getattr(options, "set", {}), ("hyperparameters", "env_kwargs", "evaluation", "resources")
    )
    return {full_path(name): value for name, value in given.items()}


def _require_mapping(document: Any, otherwise: str) -> None:
    if not isinstance(document, dict):
        raise BadInput.at("", otherwise)
    documents.require_storable(document)


def _options(name: str, given: dict[str, Any], names: Collection[str]) -> StepOptions:
    if not re.fullmatch(r"\w[\w -]{0,39}", name):
        raise BadInput.at("", "A step's name has up to 40 letters, digits, spaces, _ and -.")
    if (kind := str(given.get("do", "")).strip().lower()) not in KINDS:
        raise BadInput.at("do", f"Must be one of {', '.join(KINDS)}.{did_you_mean(kind, KINDS)}")
    options = validate(KINDS[kind], given, hints=_HINTS)
    for field, listed in (("from", options.sources), ("after", options.after)):
        for unknown in (each for each in listed if each not in names):
            raise BadInput.at(field, f"There is no step {shorten(unknown)}.{did_you_mean(unknown, names)}")
    if not options.sources and not isinstance(options, Train):
        raise BadInput.at("from", f"This is required: {kind} takes another step's result.")
    if len(options.sources) > 1 and kind != "pick":
        raise BadInput.at("from", "Name one step. A pick step chooses the best of several.")
    if options.sources and getattr(options, "spec", None):
        raise BadInput.at("spec", "With from, the spec is that step's. Change it with set.")
    for path in _changes(options) if options.sources else ():
        fixed = (*_FIXED_BY_SOURCE, "seeds", *["steps"] * isinstance(options, Continue))
        if path.partition(".")[0] in fixed or (isinstance(options, Continue) and sweep_file.is_in_a_checkpoint(path)):
            raise BadInput.at(
                f"set.{spec_paths.short_name(path)}", f"This comes from {options.sources[0]}, and cannot change."
            )
    return options


def _outline(
    name: str, options: StepOptions, shared: dict[str, Any], sources: list[StepDefinition], algorithms: Collection[str]
) -> StepDefinition:
    if any(each.options.do == "video" for each in sources):
        raise BadInput.at("from", "A video step has no result to take. Use after.")
    if options.do == "video" and any(each.spec.evaluation.videos == 0 for each in sources):
        raise BadInput.at("from", "That step has evaluation.videos: 0, which turns videos off.")
    if options.do == "pick" and len({each.spec.env for each in sources}) > 1:
        raise BadInput.at("from", "These are on different environments, so their returns cannot be compared.")
    source = sources[0] if sources else None
    with within("set" if source else "spec"):
        document = derive_spec(
            options, source.spec.model_dump() if source else getattr(options, "spec", None) or shared
        )
        if count := getattr(options, "seeds", None) or (source and source.seeds):
            document = document | {"seeds": list(range(1, count + 1))}
        spec = parse_spec(document, algorithms)
        if len(spec.seeds) > MAX_SEEDS or spec.together is True:
            raise BadInput.at("together", f"A study's runs are placed one by one, up to {MAX_SEEDS} seeds at a time.")
    if isinstance(options, Sweep):
        sweep = sweep_file.resolved(
            Sweep.model_validate(options.model_dump(include=set(Sweep.model_fields))), spec, algorithms
        )
        return StepDefinition(name, options, spec, sweep.stages(spec.steps), sweep, sweep.confirm or len(spec.seeds))
    done = source.spec.steps if source and not isinstance(options, Train) else 0
    stages = [] if options.do in ("pick", "video") else [StudyStage(len(spec.seeds), done, spec.steps)]
    return StepDefinition(name, options, spec, stages, None, len(spec.seeds))
