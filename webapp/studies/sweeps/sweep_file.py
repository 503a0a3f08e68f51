"""A sweep as people write it, and the stages that it will go through."""

import json
import math
from bisect import bisect_right
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import AfterValidator, BeforeValidator, Field

from triga.core.errors import BadInput, Problem, shorten
from triga.core.fields import AnyCase, Number, Section, Whole, validate
from triga.core.spec import MAX_SEEDS, Spec, parse_spec
from triga.core.units import parse_duration
from triga.webapp.studies import spec_paths
from triga.webapp.studies.spec_paths import Range, Space
from triga.webapp.studies.sweeps import deduplication

MAX_TRIALS, MAX_RUNS, MAX_SETTINGS, MAX_CHOICES = 1000, 5000, 20, 100
_USUAL_TRIALS, _USUAL_POPULATION = 20, 8
_MAY_VARY = ("hyperparameters", "env_kwargs")
# A member of a population goes on from another's checkpoint, which fixes these.
_IN_A_CHECKPOINT = (
    *("net_arch", "activation_fn", "n_envs", "n_steps", "n_critics", "normalize", "use_sde", "cnn", "action_masks"),
    *("features_extractor", "features_extractor_kwargs", "use_rms_prop"),
)


class Halving(Section):
    factor: Whole = Field(3, ge=2, le=10, description="One in so many goes on, to so many times the steps.")
    rungs: Whole = Field(3, ge=2, le=8)


class Population(Section):
    rounds: Whole = Field(5, ge=2, le=100)
    replace: Number = Field(0.25, gt=0, le=0.5, description="The share that gives way after each round.")


def _duration(text: str) -> str:
    if not parse_duration(text):
        raise ValueError("Must be more than no time")
    return text


class SweepBudget(Section):
    steps: Whole | None = Field(None, ge=1, description="Of all trials together.")
    time: Annotated[str, AfterValidator(_duration)] | None = None


class StudyStage(NamedTuple):
    """Runs that may all go at once, and must all end before the next stage."""

    runs: int
    first_step: int
    last_step: int
    at_once: int = 0  # or any number


class Sweep(Section):
    search: dict[str, Any] = Field(min_length=1, max_length=MAX_SETTINGS)
    method: Annotated[Literal["grid", "random", "tpe", "pbt"], AnyCase] = "tpe"
    trials: Whole | None = Field(None, ge=1)
    seeds: Whole | None = Field(None, ge=1, le=MAX_SEEDS, description="Of each trial. Unset is the spec's own.")
    halving: Annotated[
        Halving | None, BeforeValidator(lambda it: {} if it is True else None if it is False else it)
    ] = None
    pbt: Population | None = None
    budget: SweepBudget = SweepBudget()
    confirm: Whole = Field(5, ge=0, le=MAX_SEEDS, description="Fresh seeds for the winner.")
    parallel: Whole | None = Field(None, ge=1, le=MAX_TRIALS, description="The most trials at once.")
    seed: Whole = Field(0, ge=0, lt=2**31, description="Of the search itself.")

    @cached_property
    def space(self) -> Space:
        return {
            path: it if isinstance(it, list) else Range.model_validate(it) for path, it in sorted(self.search.items())
        }

    @property
    def stage_name(self) -> str:
        return "round" if self.pbt else "rung"

    def halts(self, steps: int) -> list[int]:
        """The steps at which trials are judged."""
        if self.halving:
            return [steps // self.halving.factor**left for left in range(self.halving.rungs - 1, -1, -1)]
        rounds = self.pbt.rounds if self.pbt else 1
        return [steps * (number + 1) // rounds for number in range(rounds)]

    def survivors(self, stage: int) -> int:
        return math.ceil((self.trials or 0) / (self.halving.factor**stage if self.halving else 1))

    def search_stages(self, steps: int) -> list[StudyStage]:
        halts, seeds = self.halts(steps), self.seeds or 1
        spans = enumerate(zip([0, *halts], halts, strict=False))
        return [
            StudyStage(seeds * self.survivors(at), *span, 0 if at else seeds * (self.parallel or 0))
            for at, span in spans
        ]

    def stages(self, steps: int) -> list[StudyStage]:
        """A population's winner is a schedule of settings, so it is confirmed round by round."""
        search = self.search_stages(steps)
        spans = [(it.first_step, it.last_step) for it in search] if self.pbt else [(0, steps)]
        return [*search, *(StudyStage(self.confirm, *span) for span in spans if self.confirm)]

    def search_steps(self, steps: int) -> int:
        return sum(it.runs * (it.last_step - it.first_step) for it in self.search_stages(steps))


@contextmanager
def within(path: str) -> Iterator[None]:
    """Names the fields of what is refused from the top of the file."""
    try:
        yield
    except BadInput as error:
        raise BadInput(*(Problem(f"{path}.{it.field}".strip("."), it.message) for it in error.problems)) from None


def full_path(name: str) -> str:
    return name if name.partition(".")[0] in Spec.model_fields else f"hyperparameters.{name}"


def flattened(given: dict[str, Any], sections: Collection[str]) -> dict[str, Any]:
    """{hyperparameters: {gamma: 0.9}} names one setting, as a dotted path does. An empty section stays whole."""
    flat: dict[str, Any] = {}
    for name, value in given.items():
        is_section = name in sections and isinstance(value, dict) and value
        flat |= {f"{name}.{key}": each for key, each in value.items()} if is_section else {name: value}
    return flat


def is_in_a_checkpoint(path: str) -> bool:
    return path.startswith("hyperparameters.") and path.split(".")[1] in _IN_A_CHECKPOINT


def resolved(sweep: Sweep, spec: Spec, algorithms: Collection[str]) -> Sweep:
    """With nothing left open. Raises BadInput."""
    if sweep.method == "pbt" and sweep.halving:
        raise BadInput.at("halving", "Population-based training replaces its poor trials itself. Leave this out.")
    if sweep.pbt and sweep.method != "pbt":
        raise BadInput.at("pbt", f"This is for method: pbt, and the method is {sweep.method}.")
    search: dict[str, Any] = {}
    for name, axis in flattened(sweep.search, _MAY_VARY).items():
        with within(f"search.{name}"[:200]):
            if (path := full_path(name)) in search:
                raise BadInput.at("", "This setting is given twice.")
            search[path] = _checked_axis(path, axis, sweep, spec, algorithms)
    population = sweep.pbt or (Population() if sweep.method == "pbt" else None)
    sweep = _changed(sweep, search=search, seeds=len(spec.seeds), pbt=population and population.model_dump())
    if len(halts := sweep.halts(spec.steps)) > 1 and halts[0] < (
        learnt := _first_update(spec, sweep.space, algorithms)
    ):
        raise BadInput.at(
            "pbt.rounds" if sweep.pbt else "halving",
            f"Trials would be judged at step {halts[0]:,}, before the first update at {learnt:,}. Give it more steps, "
            f"or fewer {'rounds' if sweep.pbt else 'rungs'}.",
        )
    sweep = _changed(sweep, trials=(trials := _trials(sweep, spec.steps)))
    runs = sweep.search_stages(spec.steps)[0].runs * (sweep.pbt.rounds if sweep.pbt else 1)
    if trials > MAX_TRIALS or runs > MAX_RUNS:
        size = f"This sweep has {trials:,} trials and {runs:,} runs{', counting each round' * bool(sweep.pbt)}."
        raise BadInput.at(
            "search" if sweep.method == "grid" else "trials", f"{size} The limits are {MAX_TRIALS:,} and {MAX_RUNS:,}."
        )
    if sweep.pbt and deduplication.count_combinations(sweep.space) == 1:
        raise BadInput.at("search", "A population needs at least 2 combinations of settings.")
    if sweep.pbt and trials < 2:
        raise BadInput.at("trials", "A population has at least 2.")
    # TPE learns only from trials that have ended.
    return _changed(sweep, parallel=sweep.parallel or (max(4, trials // 4) if sweep.method == "tpe" else None))


def _first_update(spec: Spec, space: Space, algorithms: Collection[str]) -> int:
    """The step by which every trial has learnt something. Only a worker knows a plug-in's."""
    if spec.is_plugin:
        return 1
    document, specs = spec.model_dump(), [spec]
    for path, axis in space.items():
        for number in range(len(axis)) if isinstance(axis, list) else [axis.tidy(axis.high)]:
            with suppress(BadInput):
                settings = spec_paths.settings_of({path: axis}, {path: number}, document)
                specs.append(parse_spec(spec_paths.with_settings(document, settings), algorithms))
    return int(max(it.hyperparameters.get("learning_starts", 0) + it.settings.steps_per_round for it in specs))


def _changed(sweep: Sweep, **changes: Any) -> Sweep:
    return Sweep.model_validate(sweep.model_dump() | changes)


def _trials(sweep: Sweep, steps: int) -> int:
    budget, usual = sweep.budget, _USUAL_POPULATION if sweep.pbt else _USUAL_TRIALS
    if sweep.method == "grid":
        size = spec_paths.grid_size(sweep.space)
        if sweep.trials not in (None, size):
            raise BadInput.at("trials", f"The grid has {size:,}. Leave this out, or use method: random for fewer.")
        wanted = size
    else:
        most = min(MAX_TRIALS, MAX_RUNS // (sweep.seeds or 1))
        wanted = sweep.trials or (most if budget.steps and not sweep.pbt else usual)
        wanted = min(wanted, deduplication.count_combinations(sweep.space) or wanted)
    if not budget.steps or wanted > MAX_TRIALS:
        return wanted

    def cost(trials: int) -> int:
        return sweep.model_copy(update={"trials": trials}).search_steps(steps)

    fitting, least = bisect_right(range(1, wanted + 1), budget.steps, key=cost), wanted if sweep.method == "grid" else 1
    if fitting < least:
        raise BadInput.at("budget.steps", f"{'The grid' if least > 1 else 'One trial'} takes {cost(least):,}.")
    return fitting


def _checked_axis(path: str, given: Any, sweep: Sweep, spec: Spec, algorithms: Collection[str]) -> Any:
    family, _, name = path.partition(".")
    if family not in _MAY_VARY or not name:
        raise BadInput.at("", "A sweep varies hyperparameters and env_kwargs. For the rest, make a pipeline of sweeps.")
    if sweep.method == "pbt" and is_in_a_checkpoint(path):
        raise BadInput.at("", "A population shares checkpoints, so this must be the same for all.")
    document = spec.model_dump()

    def fault(axis: spec_paths.Axis, number: float) -> str:
        try:
            parse_spec(
                spec_paths.with_settings(document, spec_paths.settings_of({path: axis}, {path: number}, document)),
                algorithms,
            )
        except BadInput as error:  # where it only clashes with another setting, that may vary too
            return next(
                (
                    it.message
                    for it in error.problems
                    if f"{it.field}.".startswith(f"{path}.") or path.startswith(f"{it.field}.")
                ),
                "",
            )
        return ""

    axis: spec_paths.Axis
    if isinstance(given, list) and 0 < len(given) <= MAX_CHOICES:
        axis, tried = given, list[float](range(len(given)))
    elif isinstance(given, dict):
        axis = validate(Range, given)
        if axis.whole is None:
            is_checked, own = (family == "hyperparameters" and not spec.is_plugin, spec_paths.value_at(document, path))
            are_whole = all(isinstance(given[end], int) for end in ("low", "high"))
            takes_parts = not fault(axis, axis.low + 0.5) if is_checked else isinstance(own, float) or not are_whole
            axis = axis.model_copy(
                update={"whole": axis.low.is_integer() and axis.high.is_integer() and not takes_parts}
            )
        tried = [axis.tidy(axis.low), axis.tidy(axis.high)]
    else:
        raise BadInput.at(
            "", f"Must be a list of 1 to {MAX_CHOICES} values, or a range such as {{low: 1e-4, high: 1e-2, log: true}}."
        )
    if message := next(filter(None, (fault(axis, number) for number in tried)), ""):
        raise BadInput.at("", message)
    if isinstance(axis, list):
        _require_distinct(path, axis, document, algorithms)
        return axis
    return axis.model_dump()


def _require_distinct(path: str, values: list[Any], document: dict[str, Any], algorithms: Collection[str]) -> None:
    """Compares the values as the spec reads them, so `relu` and `ReLU` are one."""
    given_as: dict[str, Any] = {}
    for place, value in enumerate(values):
        changed = spec_paths.with_settings(document, spec_paths.settings_of({path: values}, {path: place}, document))
        with suppress(BadInput):  # it clashes with another setting, which may vary too
            changed = parse_spec(changed, algorithms).model_dump()
        meaning = json.dumps(changed, sort_keys=True)
        if meaning in given_as:
            both = f"{shorten(spec_paths.text_of(given_as[meaning]))} and {shorten(spec_paths.text_of(value))}"
            raise BadInput.at("", f"{both} are the same setting, which would give the same trial twice. Keep one.")
        given_as[meaning] = value
