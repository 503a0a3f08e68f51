"""Validates a pipeline's file, and puts its steps in order. A sweep's file is read as a pipeline of one step."""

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
from triga.webapp.studies.spec_paths import prefix_errors
from triga.webapp.studies.sweeps.sweep_file import MAX_RUNS, StudyStage, Sweep
from triga.webapp.studies.sweeps.validation import resolve_sweep

MAX_PIPELINE_STEPS = 50
StepNames = Annotated[
    list[Line],
    BeforeValidator(lambda names: names if isinstance(names, list) else [names]),
    Field(max_length=MAX_PIPELINE_STEPS),
]
_SPEC_KEYS = ("steps", "env", "algorithm", "hyperparameters")
_STEP_HINTS = {
    **dict.fromkeys(("needs", "depends_on"), "Use from to take a step's result, or after to wait for it."),
    **dict.fromkeys(_SPEC_KEYS, "It belongs under set."),
}
_FIXED_BY_SOURCE = ("env", "algorithm", "wrappers", "init_from", "seeds")


class StudyHeader(Section):
    """The keys that a sweep's file and a pipeline's file share."""

    version: Literal[1] = 1
    name: Line = ""
    scheduler: Annotated[Literal["worl", "heft", "peft", "fcfs"], AnyCase] = "worl"
    measure: Switch = Field("auto", description="Whether to time each device first. auto does so for a long study.")


class _PipelineFile(StudyHeader):
    spec: dict[str, Any] = Field({}, description="The spec of the steps that have none.")
    steps: dict[str, dict[str, Any]] = Field(min_length=1, max_length=MAX_PIPELINE_STEPS)


class _SweepFile(Sweep, StudyHeader):
    spec: dict[str, Any]


class StepOptions(Section):
    do: Annotated[str, AnyCase]
    sources: StepNames = Field([], alias="from")
    after: StepNames = []


class TrainStepOptions(StepOptions):
    spec: dict[str, Any] | None = None
    set: dict[str, Any] = {}
    seeds: Whole | None = Field(None, ge=1, le=MAX_SEEDS)


class SweepOptions(Sweep, TrainStepOptions):
    pass


class ContinueOptions(StepOptions):
    steps: Whole = Field(ge=1, le=MAX_STEPS, description="How many more steps to train.")
    set: dict[str, Any] = {}


class EvaluateOptions(StepOptions):
    episodes: Whole = Field(100, ge=1, le=10_000)
    env_kwargs: dict[str, Any] = {}


STEP_KINDS: dict[str, type[StepOptions]] = {
    "train": TrainStepOptions,
    "sweep": SweepOptions,
    "pick": StepOptions,
    "continue": ContinueOptions,
    "evaluate": EvaluateOptions,
    "video": StepOptions,
}


class StepDefinition(NamedTuple):
    """A validated step. If its spec comes from another step's result, `spec` is provisional."""

    name: str
    options: StepOptions
    spec: Spec
    stages: list[StudyStage]
    sweep: Sweep | None
    result_seeds: int

    @property
    def dependencies(self) -> list[str]:
        return list(dict.fromkeys([*self.options.sources, *self.options.after]))


class StudyDefinition(NamedTuple):
    header: StudyHeader
    steps: list[StepDefinition]  # Each comes after its dependencies.


def read_sweep(document: Any, algorithms: Collection[str]) -> StudyDefinition:
    _require_mapping(document, "A sweep is a mapping, with at least spec and search.")
    file = validate(_SweepFile, document, hints=dict.fromkeys(_SPEC_KEYS, "It belongs under spec."))
    options = SweepOptions.model_validate(file.model_dump(exclude=set(StudyHeader.model_fields)) | {"do": "sweep"})
    return StudyDefinition(file, [_define_step("sweep", options, {}, [], algorithms)])


def read_pipeline(document: Any, algorithms: Collection[str]) -> StudyDefinition:
    _require_mapping(document, "A pipeline is a mapping, with at least steps.")
    file = validate(_PipelineFile, document)
    options: dict[str, StepOptions] = {}
    for name, given in file.steps.items():
        with prefix_errors(f"steps.{name}"[:100]):
            options[name] = _read_options(name, given, file.steps)
    try:
        order = topological_order({name: [*step.sources, *step.after] for name, step in options.items()})
    except graphlib.CycleError as error:
        raise BadInput.at("steps", f"These form a cycle: {describe_cycle(error)}.") from None
    steps: dict[str, StepDefinition] = {}
    for name in order:
        with prefix_errors(f"steps.{name}"):
            sources = [steps[source] for source in options[name].sources]
            steps[name] = _define_step(name, options[name], file.spec, sources, algorithms)
    runs = sum(stage.runs for step in steps.values() for stage in step.stages)
    limit = 2 * MAX_RUNS
    if runs > limit:
        raise BadInput.at("steps", f"This pipeline has {runs:,} runs, counting each stage. The limit is {limit:,}.")
    return StudyDefinition(file, list(steps.values()))


def derive_spec(options: StepOptions, source: dict[str, Any]) -> dict[str, Any]:
    """Returns a step's spec, given the spec of the result that it takes."""
    if isinstance(options, EvaluateOptions):
        kwargs = merged(source["evaluation"]["env_kwargs"], options.env_kwargs)
        return source | {"evaluation": source["evaluation"] | {"episodes": options.episodes, "env_kwargs": kwargs}}
    if isinstance(options, ContinueOptions):
        is_built_in = source["algorithm"] in BUILT_IN_ALGORITHMS
        trained = Spec.model_validate(source).total_steps if is_built_in else source["steps"]
        source = source | {"steps": trained + options.steps}
    return spec_paths.with_settings(source, _changed_settings(options))


def _changed_settings(options: StepOptions) -> dict[str, Any]:
    """Returns the step's `set`, by full path."""
    sections = ("hyperparameters", "env_kwargs", "evaluation", "stop", "curriculum", "resources")
    given = spec_paths.flatten_sections(getattr(options, "set", {}), sections)
    return {spec_paths.full_path(name): value for name, value in given.items()}


def _require_mapping(document: Any, message: str) -> None:
    if not isinstance(document, dict):
        raise BadInput.at("", message)
    documents.require_storable(document)


def _read_options(name: str, given: dict[str, Any], step_names: Collection[str]) -> StepOptions:
    if not re.fullmatch(r"\w[\w -]{0,39}", name):
        raise BadInput.at("", "A step's name has up to 40 letters, digits, spaces, _ and -.")
    kind = str(given.get("do", "")).strip().lower()
    if kind not in STEP_KINDS:
        raise BadInput.at("do", f"Must be one of {', '.join(STEP_KINDS)}.{did_you_mean(kind, STEP_KINDS)}")
    options = validate(STEP_KINDS[kind], given, hints=_STEP_HINTS)
    for field, dependencies in (("from", options.sources), ("after", options.after)):
        for other in dependencies:
            if other not in step_names:
                raise BadInput.at(field, f"There is no step {shorten(other)}.{did_you_mean(other, step_names)}")
    if not options.sources:
        if not isinstance(options, TrainStepOptions):
            raise BadInput.at("from", f"This is required: {kind} takes another step's result.")
        return options
    if len(options.sources) > 1 and kind != "pick":
        raise BadInput.at("from", "Name one step. A pick step chooses the best of several.")
    if getattr(options, "spec", None):
        raise BadInput.at("spec", "With from, the spec is that step's. Change it with set.")
    for path in _changed_settings(options):
        key = path.partition(".")[0]
        is_fixed_by_resuming = kind == "continue" and (key == "steps" or spec_paths.is_fixed_by_checkpoint(path))
        if key in _FIXED_BY_SOURCE or is_fixed_by_resuming:
            field = f"set.{spec_paths.short_name(path)}"
            raise BadInput.at(field, f"This comes from {options.sources[0]}, and cannot change.")
    return options


def _define_step(
    name: str, options: StepOptions, base: dict[str, Any], sources: list[StepDefinition], algorithms: Collection[str]
) -> StepDefinition:
    """`base` is the pipeline's spec, which a step starts from unless it has its own or a source."""
    if any(source.options.do == "video" for source in sources):
        raise BadInput.at("from", "A video step has no result to take. Use after.")
    if options.do == "video" and any(source.spec.evaluation.videos == 0 for source in sources):
        raise BadInput.at("from", "That step has evaluation.videos: 0, which turns videos off.")
    if options.do == "pick" and len({source.spec.env for source in sources}) > 1:
        raise BadInput.at("from", "These are on different environments, so their returns cannot be compared.")
    base = getattr(options, "spec", None) or base
    seeds = getattr(options, "seeds", None)
    if sources:
        base = sources[0].spec.model_dump()
        seeds = seeds or sources[0].result_seeds
    with prefix_errors("set" if sources else "spec"):
        document = derive_spec(options, base)
        if seeds:
            document = document | {"seeds": list(range(1, seeds + 1))}
        spec = parse_spec(document, algorithms)
        if len(spec.seeds) > MAX_SEEDS or spec.together is True:
            raise BadInput.at("together", f"A study's runs are placed one by one, up to {MAX_SEEDS} seeds at a time.")
    if isinstance(options, Sweep):
        given = Sweep.model_validate(options.model_dump(include=set(Sweep.model_fields)))
        sweep = resolve_sweep(given, spec, algorithms)
        return StepDefinition(name, options, spec, sweep.stages(spec.steps), sweep, sweep.confirm or len(spec.seeds))
    first_step = 0 if isinstance(options, TrainStepOptions) else sources[0].spec.steps
    stages = [] if options.do in ("pick", "video") else [StudyStage(len(spec.seeds), first_step, spec.steps)]
    return StepDefinition(name, options, spec, stages, None, len(spec.seeds))
