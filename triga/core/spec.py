"""The experiment spec."""

from collections.abc import Collection
from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, StrictInt, StrictStr, StringConstraints

from triga.core import documents
from triga.core.errors import BadInput, Problem, did_you_mean, shorten
from triga.core.experiment_names import automatic_name
from triga.core.fields import AnyCase, Number, Section, Switch, Whole, validate, validate_as
from triga.core.placement_constraints import FUSED, Pin, PlacementConstraint, parse_constraints, validate_placement
from triga.core.units import parse_size
from triga.core.work_sizes import WIDE_UPDATE_FLOPS
from triga.kernels.algorithms.common.on_policy import OnPolicySettings
from triga.kernels.algorithms.common.settings import AlgorithmSettings
from triga.kernels.algorithms.registry import BUILT_IN_ALGORITHMS, plugin_names, settings_of

_ACTING = ("actor", FUSED)
MAX_SEEDS, MAX_BATCHED_SEEDS = 100, 4096
_WORTH_GOING_TOGETHER = 8  # runs
MAX_STEPS = 10**12


def _wrappers(value: Any) -> Any:
    forms = "Must be a list of names, alone or with arguments: [ClipAction, {FrameStackObservation: {stack_size: 4}}]"
    if isinstance(value, list):
        value = [{each: {}} if isinstance(each, str) else each for each in value]
    return validate_as(_WRAPPERS, value, forms)


def _init_from(value: Any) -> Any:
    return validate_as(
        _INIT_FROM, value, "Must be a run's number on the server, or with triga train its folder or file"
    )


def _distinct(seeds: list[int]) -> list[int]:
    if len(set(seeds)) < len(seeds):
        raise ValueError("Must not repeat a seed, which would give the same run twice")
    return seeds


Line = Annotated[str, StringConstraints(strip_whitespace=True, max_length=120)]
_WRAPPERS = Annotated[
    list[Annotated[dict[Line, dict[str, Any]], Field(min_length=1, max_length=1)]], Field(max_length=16)
]
_INIT_FROM = Annotated[StrictInt, Field(ge=1, lt=2**63)] | Annotated[StrictStr, Field(min_length=1, max_length=1000)]


class EvaluationSettings(Section):
    every: Whole | None = Field(
        None, ge=0, le=MAX_STEPS, description="Steps between evaluations. Unset is ten a run; 0 is only at the end."
    )
    episodes: Whole = Field(10, ge=1, le=10_000, description="Deterministic episodes in each evaluation.")
    videos: Whole = Field(
        3, ge=0, le=100, description="Policies kept for videos, from the first evaluation to the last. 0 is no videos."
    )
    env_kwargs: dict[str, Any] = Field({}, description="Laid over the experiment's env_kwargs when evaluating.")


Size = Annotated[int, BeforeValidator(parse_size)]


class ResourceSettings(Section):
    cores: Number | None = Field(
        None,
        ge=0.01,
        le=4096,
        description="Cores to reserve, such as 0.5 or 4. Unset is 1, and more while they are idle.",
    )
    memory: Size | None = Field(None, description="Such as 4GB. A run that passes it is stopped. Unset is an estimate.")
    gpu: Number | None = Field(
        None, ge=0.001, le=1, description="The share of one GPU, up to 1. Setting it puts the run on a GPU."
    )
    gpu_memory: Size | None = Field(None, description="What must be free on that GPU. Unset is an estimate.")
    stall_seconds: Number | None = Field(
        None,
        ge=0,
        le=10**7,
        description="A run fails if one call to its environment takes this long. 0 is no limit. "
        "Unset is 600, or ten times its slowest call so far.",
    )


class Spec(Section):
    version: Literal[1] = Field(1, description="The version of the spec format.")
    name: Line = Field("", description="What the lists call this experiment. Unset is the environment and algorithm.")
    env: Line = Field(min_length=1, description="A Gymnasium id that a worker has.")
    env_kwargs: dict[str, Any] = Field({}, description="Passed to gymnasium.make, such as {max_episode_steps: 200}.")
    wrappers: Annotated[list[dict[str, dict[str, Any]]], BeforeValidator(_wrappers)] = Field(
        [], description="Put around the environment in order, such as [{FrameStackObservation: {stack_size: 4}}]."
    )
    algorithm: Annotated[Line, AnyCase] = Field(description="The learning algorithm.")
    steps: Whole = Field(ge=1, le=MAX_STEPS, description="Environment steps in each run.")
    seeds: Annotated[list[Annotated[Whole, Field(ge=0, lt=2**32)]], AfterValidator(_distinct)] = Field(
        [1], min_length=1, max_length=MAX_BATCHED_SEEDS, description="One run for each, such as [1, 2, 3]."
    )
    init_from: Annotated[int | str | None, BeforeValidator(_init_from)] = Field(
        None, description="Start from the weights of the run with this number."
    )
    hyperparameters: dict[str, Any] = {}
    evaluation: EvaluationSettings = EvaluationSettings()
    log_every: Whole | None = Field(
        None,
        ge=1,
        le=MAX_STEPS,
        description="Steps between points on the curves. Unset is 200 a run, at most 1,000 apart.",
    )
    checkpoint_seconds: Number = Field(30, ge=0, le=86_400, description="Seconds between a run's checkpoints.")
    backend: Annotated[Literal["auto", "opencl", "torch", "fpga"], AnyCase] = Field(
        "auto",
        description="auto takes the faster by measurement, or else the OpenCL kernel, and never the FPGA emulator.",
    )
    native_env: Switch = Field(
        "auto", description="Step the environment inside the kernel. auto does for unmodified classic control."
    )
    together: Switch = Field(
        "auto", description="Train the seeds in one launch of the kernel. auto does on a GPU, for 8 or more small ones."
    )
    env_processes: Whole = Field(
        0, ge=0, le=256, description="Processes that step the n_envs copies at once. It pays for slow environments."
    )
    placement: Annotated[str | list[str] | dict[str, Any], BeforeValidator(validate_placement)] = Field(
        "auto", description="auto may split a long run into roles. fused keeps it in one process, so that it repeats."
    )
    objective: Annotated[Literal["speed", "energy"], AnyCase] = Field(
        "speed", description="What the placement is chosen for. energy is experiences per joule."
    )
    resources: ResourceSettings = ResourceSettings()

    @cached_property
    def settings(self) -> AlgorithmSettings:
        """The server must not ask for a plug-in's."""
        return settings_of(self.algorithm).model_validate(self.hyperparameters)

    @property
    def total_steps(self) -> int:
        return self.settings.total_steps(self.steps)

    @property
    def wrapper_names(self) -> list[str]:
        return [name for wrapper in self.wrappers for name in wrapper]

    @property
    def has_plugin_network(self) -> bool:
        return self.algorithm not in BUILT_IN_ALGORITHMS or bool(self.hyperparameters.get("features_extractor"))

    @property
    def needs_torch(self) -> bool:
        return self.has_plugin_network or self.hyperparameters.get("precision", "float32") != "float32"

    @property
    def needs_gpu(self) -> bool:
        """For its learner."""
        return bool(self.resources.gpu or self.resources.gpu_memory) or self.hyperparameters.get("precision") == "tf32"

    @property
    def field_requiring_compiled_env(self) -> str | None:
        """The field that does, if any."""
        return "native_env" if self.native_env is True else "together" if self.together is True else None

    @property
    def uses_plugins(self) -> bool:
        return self.has_plugin_network or bool(self.wrappers)

    def should_batch_runs(self, runs: int, kind: str, update_flops: float) -> bool:
        """Whether so many runs share their launches on that kind of device, if the kernel has their environment."""
        if self.together != "auto":
            return self.together and runs > 1
        is_small = runs >= _WORTH_GOING_TOGETHER and update_flops < WIDE_UPDATE_FLOPS
        return kind == "gpu" and is_small and not _against_going_together(self)

    @property
    def evaluation_interval(self) -> int:
        every = self.evaluation.every
        return max(1, self.steps // 10) if every is None else every or self.steps

    def keeps_policy(self, step: int) -> bool:
        """Whether the evaluation at this step is one to watch. The last one's policy is kept anyway."""
        if (parts := self.evaluation.videos - 1) < 1 or step >= self.steps:
            return False
        number, count = step // self.evaluation_interval, -(-self.steps // self.evaluation_interval)
        return number == 1 or number * parts // count > (number - 1) * parts // count

    @property
    def log_interval(self) -> int:
        return self.log_every or min(1000, max(1, self.total_steps // 200))

    @property
    def constraints(self) -> dict[str, PlacementConstraint]:
        return parse_constraints(self.placement)

    def constraint_for(self, role: str) -> PlacementConstraint:
        """With the spec's back end, unless the role has its own."""
        wish = self.constraints.get(role, PlacementConstraint())
        if wish.backend != "auto":
            return wish
        if self.backend == "fpga" and role not in ("learner", FUSED):  # one process holds a board
            return wish
        return wish._replace(backend="opencl" if self.native_env is True and role in _ACTING else self.backend)

    @property
    def pins(self) -> list[Pin]:
        """A fused run's device must meet all of these."""
        return [wish.pin for wish in self.constraints.values() if wish.pin != "auto"]

    @property
    def fused_backend(self) -> str:
        named = (wish.backend for wish in self.constraints.values() if wish.backend != "auto")
        return next(named, self.constraint_for(FUSED).backend)

    @property
    def fpga_roles(self) -> set[str]:
        """Those that ask for an FPGA. No other is ever put on the emulator."""
        named = self.constraints.keys() if FUSED in self.constraints else {"learner", *self.constraints}
        return {role for role in named if self.constraint_for(role).backend == "fpga"}

    @property
    def must_split(self) -> bool:
        """Whatever the pool holds."""
        wishes = self.constraints
        if FUSED in wishes or not wishes:
            return False
        if (on_boards := self.fpga_roles) and on_boards != {"learner", *wishes}:
            return True
        backends = {self.constraint_for(role).backend for role in ("actor", "learner", *wishes)} - {"auto"}
        return len(backends) > 1 or "evaluator" in wishes or any(wish.instance_pins for wish in wishes.values())


_OWNERS = {
    name: [algorithm for algorithm, other in BUILT_IN_ALGORITHMS.items() if name in other.model_fields]
    for settings in BUILT_IN_ALGORITHMS.values()
    for name in settings.model_fields
}
_HINTS = {
    **dict.fromkeys(("n_timesteps", "total_timesteps", "timesteps"), "Did you mean 'steps'?"),
    **dict.fromkeys(("environment", "env_id"), "Did you mean 'env'?"),
    "max_episode_steps": "It belongs under env_kwargs.",
    **dict.fromkeys(_OWNERS, "It belongs under hyperparameters."),
}


def parse_spec(document: Any, remote_algorithms: Collection[str] | None = None) -> Spec:
    """Check a document, and fill in every default, so that a stored spec never changes its meaning.

    A server imports no plug-in. It gives the names of its workers' ones, and a worker then checks their settings.
    """
    if not isinstance(document, dict):
        raise BadInput.at("", "A spec is a mapping, with at least env, algorithm and steps.")
    documents.require_storable(document)
    problems: list[Problem] = []
    try:
        spec = validate(Spec, document, hints=_HINTS)
        problems.extend(_contradictions(spec))
    except BadInput as error:
        problems.extend(error.problems)
    algorithm, given = document.get("algorithm"), document.get("hyperparameters") or {}
    if isinstance(algorithm, str | int | float) and isinstance(given, dict):
        try:
            given = _resolved(str(algorithm).strip().lower(), given, remote_algorithms)
        except BadInput as error:
            problems.extend(error.problems)
    if problems:
        raise BadInput(*problems)
    if isinstance(copies := given.get("n_envs"), int) and spec.env_processes > copies:
        raise BadInput.at("env_processes", f"Must be at most n_envs, which is {copies}.")
    if spec.algorithm in BUILT_IN_ALGORITHMS or remote_algorithms is None:
        _require_roles(spec, given)
    name = spec.name or automatic_name(spec.env, spec.algorithm)
    return spec.model_copy(update={"name": name, "hyperparameters": given})


def _resolved(algorithm: str, given: dict[str, Any], remote: Collection[str] | None) -> dict[str, Any]:
    if algorithm not in BUILT_IN_ALGORITHMS:
        known = list(dict.fromkeys([*BUILT_IN_ALGORITHMS, *(plugin_names() if remote is None else remote)]))
        if algorithm not in known:
            hint = did_you_mean(algorithm, known)
            raise BadInput.at("algorithm", f"Must be one of {', '.join(known)}. It is {shorten(algorithm)}.{hint}")
        if remote is not None:
            return given
    kind = settings_of(algorithm)
    foreign = {name: owners for name, owners in _OWNERS.items() if name not in kind.model_fields}
    hints = {name: f"It is a setting of {', '.join(owners)}, not of {algorithm}." for name, owners in foreign.items()}
    settings = validate(kind, given, "hyperparameters", hints | kind.hints)
    settings.check()
    return settings.model_dump(mode="json")


def _require_roles(spec: Spec, settings: dict[str, Any]) -> None:
    def refuse(role: str, message: str) -> BadInput:
        return BadInput.at(f"placement.{role}", message)

    wishes = spec.constraints if isinstance(spec.placement, dict) else {}
    counts = {role: len(spec.constraint_for(role).instance_pins) for role in ("actor", "replay", "sum_tree", "learner")}
    if issubclass(settings_of(spec.algorithm), OnPolicySettings):
        for role in wishes.keys() & {"replay", "sum_tree"}:
            raise refuse(role, f"{spec.algorithm} has no replay: its learner keeps the rollout.")
        if counts["actor"] > settings["n_envs"]:
            raise refuse("actor", f"On-policy actors share the n_envs copies, and n_envs is {settings['n_envs']}.")
    if spec.algorithm == "a3c" and ("evaluator" in wishes or counts["learner"] > 1):
        raise refuse("evaluator" if "evaluator" in wishes else "learner", "A3C has one learner, which also evaluates.")
    if "sum_tree" in wishes and not settings.get("prioritized_replay"):
        raise refuse("sum_tree", "There is no sum tree without prioritized_replay: true.")
    if counts["sum_tree"] and counts["sum_tree"] != max(1, counts["replay"]):
        raise refuse("sum_tree", "Each shard of the replay has one, so give replay as many.")
    if counts["learner"] > 1 and (spec.algorithm not in BUILT_IN_ALGORITHMS or settings.get("features_extractor")):
        raise refuse("learner", "A plug-in's samples may depend on each other, so its batch cannot be split.")


def _against_going_together(spec: Spec) -> str:
    if spec.must_split or spec.env_processes:
        return "Runs that go together are one process, so they cannot be split or have env_processes."
    if (
        spec.needs_torch
        or spec.fused_backend in ("torch", "fpga")
        or spec.native_env is False
        or spec.algorithm == "a3c"
    ):
        return "Runs go together only on opencl, with the environment inside the kernel."
    return ""


def _contradictions(spec: Spec) -> list[Problem]:
    problems = []
    if spec.together is True and (reason := _against_going_together(spec)):
        problems.append(Problem("together", reason))
    if spec.together is not True and len(spec.seeds) > MAX_SEEDS:
        most = f"Must be at most {MAX_SEEDS} seeds, or {MAX_BATCHED_SEEDS:,} with together: true."
        problems.append(Problem("seeds", f"{most} There are {len(spec.seeds):,}."))
    if spec.algorithm == "a3c" and spec.must_split and "actor" in spec.fpga_roles:
        problems.append(Problem("placement.actor", "A3C's actors hold no network. Put the learner on the board."))
    if spec.backend in ("opencl", "torch") and spec.fpga_roles & {"learner", FUSED} and not spec.must_split:
        problems.append(Problem("backend", f"placement asks for a board, where {spec.backend} cannot run. Use auto."))
    if spec.native_env is True and spec.algorithm == "a3c":
        problems.append(Problem("native_env", "A3C's agents step their environments on the hosts."))
    if spec.native_env is True and {"torch", "fpga"} & {
        spec.backend,
        *(spec.constraint_for(it).backend for it in _ACTING),
    }:
        problems.append(Problem("native_env", "Only the opencl back end steps an environment inside its kernel."))
    if spec.native_env is True and spec.env_processes:
        problems.append(Problem("env_processes", "An environment inside the kernel needs no processes."))
    return problems
