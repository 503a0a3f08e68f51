"""The experiment spec, and `parse_spec`, which validates a document and resolves its defaults."""

import math
from collections.abc import Callable, Collection
from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, StrictInt, StrictStr, StringConstraints

from triga.core import documents
from triga.core.curriculum_settings import CurriculumSettings
from triga.core.errors import BadInput, Problem, did_you_mean, shorten
from triga.core.experiment_names import automatic_name
from triga.core.fields import AnyCase, Number, Section, Switch, Whole, parse_size, validate, validate_as
from triga.core.placement_constraints import FUSED, Pin, PlacementConstraint, parse_constraints, validate_placement
from triga.core.stop_settings import StopSettings
from triga.core.work_sizes import WIDE_UPDATE_FLOPS
from triga.kernels.algorithms.common.hindsight import HER_REPLAY_BUFFER
from triga.kernels.algorithms.common.settings import ALIASES, AlgorithmSettings
from triga.kernels.algorithms.entry import Algorithm
from triga.kernels.algorithms.registry import BUILT_IN_ALGORITHMS, get_algorithm

MAX_STEPS = 10**12
MAX_SEEDS = 100
MAX_BATCHED_SEEDS = 4096
CURRICULUM_NEEDS_GYMNASIUM = "A compiled environment cannot follow a curriculum."
HER_CURRICULUM_NEEDS_ONE_PROCESS = (
    "With HER and a curriculum, the learner must call the compute_reward of a copy that trains, to get the rewards of "
    "the current level. Train in one process, without env_processes."
)
_MIN_RUNS_FOR_AUTO_BATCH = 8
_ACTING_ROLES = ("actor", FUSED)

Line = Annotated[str, StringConstraints(strip_whitespace=True, max_length=120)]
_Wrapper = Annotated[dict[Line, dict[str, Any]], Field(min_length=1, max_length=1)]  # its name and its arguments
_Wrappers = Annotated[list[_Wrapper], Field(max_length=16)]
_InitFrom = Annotated[StrictInt, Field(ge=1, lt=2**63)] | Annotated[StrictStr, Field(min_length=1, max_length=1000)]
_Size = Annotated[int, BeforeValidator(parse_size)]


def _validate_wrappers(value: Any) -> Any:
    forms = "Must be a list of names, alone or with arguments: [ClipAction, {FrameStackObservation: {stack_size: 4}}]"
    if isinstance(value, list):
        value = [{wrapper: {}} if isinstance(wrapper, str) else wrapper for wrapper in value]
    return validate_as(_Wrappers, value, forms)


def _validate_init_from(value: Any) -> Any:
    return validate_as(_InitFrom, value, "Must be a run's number on the server, or with triga train its folder or file")


def _require_distinct(seeds: list[int]) -> list[int]:
    if len(set(seeds)) < len(seeds):
        raise ValueError("Must not repeat a seed, which would give the same run twice")
    return seeds


class EvaluationSettings(Section):
    every: Whole | None = Field(
        None, ge=0, le=MAX_STEPS, description="Steps between evaluations. Unset is ten a run; 0 is only at the end."
    )
    episodes: Whole = Field(10, ge=1, le=10_000, description="Deterministic episodes in each evaluation.")
    videos: Whole = Field(
        3, ge=0, le=100, description="Policies kept for videos, from the first evaluation to the last. 0 is no videos."
    )
    env_kwargs: dict[str, Any] = Field({}, description="Merged into the experiment's env_kwargs when evaluating.")


class ResourceSettings(Section):
    cores: Number | None = Field(
        None,
        ge=0.01,
        le=4096,
        description="Cores to reserve, such as 0.5 or 4. Unset is 1, and more while they are idle.",
    )
    memory: _Size | None = Field(None, description="The limit for each run, such as 4GB. Unset is an estimate.")
    gpu: Number | None = Field(
        None, ge=0.001, le=1, description="The share of one GPU, up to 1. Setting it puts the run on a GPU."
    )
    gpu_memory: _Size | None = Field(None, description="The memory that must be free on the GPU. Unset is an estimate.")
    stall_seconds: Number | None = Field(
        None,
        ge=0,
        le=10**7,
        description="A run fails if one call to its environment takes this long. 0 is no limit. "
        "Unset is 600, or ten times its slowest call so far.",
    )


class Spec(Section):
    version: Literal[1] = Field(1, description="The version of the spec format.")
    name: Line = Field("", description="The experiment's name in lists. Unset is the environment and algorithm.")
    env: Line = Field(min_length=1, description="A Gymnasium id that a worker has.")
    env_kwargs: dict[str, Any] = Field({}, description="Passed to gymnasium.make, such as {max_episode_steps: 200}.")
    wrappers: Annotated[list[dict[str, dict[str, Any]]], BeforeValidator(_validate_wrappers)] = Field(
        [], description="Put around the environment in order, such as [{FrameStackObservation: {stack_size: 4}}]."
    )
    algorithm: Annotated[Line, AnyCase] = Field(description="The learning algorithm.")
    steps: Whole = Field(ge=1, le=MAX_STEPS, description="Environment steps in each run.")
    seeds: Annotated[list[Annotated[Whole, Field(ge=0, lt=2**32)]], AfterValidator(_require_distinct)] = Field(
        [1], min_length=1, max_length=MAX_BATCHED_SEEDS, description="Each seed is one run, such as [1, 2, 3]."
    )
    init_from: Annotated[int | str | None, BeforeValidator(_validate_init_from)] = Field(
        None, description="Start from the weights of the run with this number."
    )
    hyperparameters: dict[str, Any] = {}
    evaluation: EvaluationSettings = EvaluationSettings()
    stop: StopSettings | None = None
    curriculum: CurriculumSettings | None = None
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
        "auto", description="Step a compiled environment inside the kernel. auto does for unmodified classic control."
    )
    together: Switch = Field(
        "auto", description="Batch the seeds in one launch of the kernel. auto does on a GPU, for 8 or more small runs."
    )
    env_processes: Whole = Field(
        0, ge=0, le=256, description="Processes that step the n_envs copies in parallel. They help slow environments."
    )
    placement: Annotated[str | list[str] | dict[str, Any], BeforeValidator(validate_placement)] = Field(
        "auto", description="auto may split a long run into roles. fused keeps it in one process, so that it repeats."
    )
    objective: Annotated[Literal["speed", "energy"], AnyCase] = Field(
        "speed", description="What the placement is chosen for. energy is experiences per joule."
    )
    resources: ResourceSettings = ResourceSettings()

    @property
    def algorithm_entry(self) -> Algorithm:
        """The registry's entry. A plug-in has one only in a process that has loaded it, so never on the server."""
        return get_algorithm(self.algorithm)

    @cached_property
    def settings(self) -> AlgorithmSettings:
        """The hyperparameters as an object. This needs `algorithm_entry`, as do `total_steps` and `log_interval`."""
        return self.algorithm_entry.settings.model_validate(self.hyperparameters)

    @property
    def is_plugin(self) -> bool:
        return self.algorithm not in BUILT_IN_ALGORITHMS

    @property
    def is_asynchronous(self) -> bool:
        """The algorithm's trait of this name. No plug-in has it, so the server may ask this of any spec."""
        return not self.is_plugin and self.algorithm_entry.traits.is_asynchronous

    @property
    def is_off_policy(self) -> bool:
        """The server cannot load a plug-in's traits, but only an off-policy algorithm has a `buffer_size`."""
        return "buffer_size" in self.hyperparameters

    @property
    def has_hindsight(self) -> bool:
        return self.hyperparameters.get("replay_buffer_class") == HER_REPLAY_BUFFER

    @property
    def total_steps(self) -> int:
        return self.settings.total_steps(self.steps)

    @property
    def wrapper_names(self) -> list[str]:
        return [name for wrapper in self.wrappers for name in wrapper]

    @property
    def has_plugin_network(self) -> bool:
        return self.is_plugin or bool(self.hyperparameters.get("features_extractor"))

    @property
    def uses_plugins(self) -> bool:
        return self.has_plugin_network or bool(self.wrappers)

    @property
    def needs_torch(self) -> bool:
        """The OpenCL kernel has only float32. Whether a plug-in compiles is something only a worker can tell."""
        return bool(self.hyperparameters.get("precision", "float32") != "float32")

    @property
    def needs_gpu(self) -> bool:
        """The learner must be on a GPU if the spec reserves one or asks for tf32."""
        return bool(self.resources.gpu or self.resources.gpu_memory) or self.hyperparameters.get("precision") == "tf32"

    @property
    def field_requiring_compiled_env(self) -> str | None:
        if self.native_env is True:
            return "native_env"
        return "together" if self.together is True else None

    def should_batch_runs(self, runs: int, kind: str, update_flops: float) -> bool:
        """Tells whether this many runs are batched on that kind of device, given a compiled environment."""
        if self.together != "auto":
            return self.together and runs > 1
        is_worthwhile = kind == "gpu" and runs >= _MIN_RUNS_FOR_AUTO_BATCH and update_flops < WIDE_UPDATE_FLOPS
        return is_worthwhile and not _reason_against_batching(self)

    @property
    def evaluation_interval(self) -> int:
        if self.evaluation.every is None:
            return max(1, self.steps // 10)
        return self.evaluation.every or self.steps

    @property
    def evaluated_level(self) -> str | None:
        """Describes the curriculum's last level, if that is what evaluations run on."""
        curriculum = self.curriculum
        if not curriculum or curriculum.is_overridden_by(self.evaluation.env_kwargs):
            return None
        return curriculum.describe(curriculum.last_level)

    def keeps_policy(self, step: int) -> bool:
        """Tells whether the policy of the evaluation at this step is kept for a video. The last is kept anyway."""
        gaps = self.evaluation.videos - 1
        if gaps < 1 or step >= self.steps:
            return False
        number = step // self.evaluation_interval
        evaluations = math.ceil(self.steps / self.evaluation_interval)
        ends_a_gap = number * gaps // evaluations > (number - 1) * gaps // evaluations
        return number == 1 or ends_a_gap

    @property
    def log_interval(self) -> int:
        return self.log_every or min(1000, max(1, self.total_steps // 200))

    @property
    def constraints(self) -> dict[str, PlacementConstraint]:
        """The constraint of each role that `placement` names."""
        return parse_constraints(self.placement)

    def constraint_for(self, role: str) -> PlacementConstraint:
        """Returns the role's constraint, with the spec's back end unless the role has its own."""
        constraint = self.constraints.get(role, PlacementConstraint())
        if constraint.backend != "auto":
            return constraint
        if self.backend == "fpga" and role not in ("learner", FUSED):  # Only one process can hold a board.
            return constraint
        steps_compiled_env = self.native_env is True and role in _ACTING_ROLES
        return constraint._replace(backend="opencl" if steps_compiled_env else self.backend)

    @property
    def pins(self) -> list[Pin]:
        """The pins of all roles. A fused run's device must match every one."""
        return [constraint.pin for constraint in self.constraints.values() if constraint.pin != "auto"]

    @property
    def fused_backend(self) -> str:
        named = (constraint.backend for constraint in self.constraints.values() if constraint.backend != "auto")
        return next(named, self.constraint_for(FUSED).backend)

    @property
    def fpga_roles(self) -> set[str]:
        """The roles that ask for an FPGA. No other role is ever put on the emulator."""
        roles = self.constraints.keys() if FUSED in self.constraints else {"learner", *self.constraints}
        return {role for role in roles if self.constraint_for(role).backend == "fpga"}

    @property
    def must_split(self) -> bool:
        """This is true if no fused run can meet the constraints, whatever devices the pool has."""
        constraints = self.constraints
        if FUSED in constraints or not constraints:
            return False
        fpga_roles = self.fpga_roles
        if fpga_roles and fpga_roles != {"learner", *constraints}:
            return True
        backends = {self.constraint_for(role).backend for role in ("actor", "learner", *constraints)} - {"auto"}
        counts_instances = any(constraint.instance_pins for constraint in constraints.values())
        return len(backends) > 1 or "evaluator" in constraints or counts_instances


_ALGORITHMS_BY_SETTING = {
    setting: [name for name, other in BUILT_IN_ALGORITHMS.items() if setting in other.settings.model_fields]
    for algorithm in BUILT_IN_ALGORITHMS.values()
    for setting in algorithm.settings.model_fields
}
_UNKNOWN_KEY_HINTS = {
    **dict.fromkeys(("n_timesteps", "total_timesteps", "timesteps"), "Did you mean 'steps'?"),
    **dict.fromkeys(("environment", "env_id"), "Did you mean 'env'?"),
    "max_episode_steps": "It belongs under env_kwargs.",
    **dict.fromkeys(StopSettings.model_fields, "It belongs under stop."),
    **dict.fromkeys(("early_stopping", "callback", "callbacks"), "A spec has stop and curriculum for the usual ones."),
    **dict.fromkeys((*_ALGORITHMS_BY_SETTING, *ALIASES), "It belongs under hyperparameters."),
}


def parse_spec(
    document: Any, plugin_names: Collection[str] = (), load_plugin: Callable[[str], Algorithm] | None = None
) -> Spec:
    """Validates a document and fills in every default, so that a stored spec never changes its meaning.

    `plugin_names` are the algorithms to accept beside the built-in ones. The server has no `load_plugin` to give, so
    there a plug-in's hyperparameters pass unchecked, and a worker resolves them before the experiment queues.
    """
    if not isinstance(document, dict):
        raise BadInput.at("", "A spec is a mapping, with at least env, algorithm and steps.")
    documents.require_storable(document)
    problems: list[Problem] = []
    try:
        spec = validate(Spec, document, hints=_UNKNOWN_KEY_HINTS)
        problems.extend(_find_contradictions(spec))
    except BadInput as error:
        problems.extend(error.problems)

    # The hyperparameters are checked even if the rest is invalid, so that all errors are reported at once.
    algorithm_name = read_algorithm_name(document)
    hyperparameters = document.get("hyperparameters") or {}
    algorithm = None
    if algorithm_name is not None and isinstance(hyperparameters, dict):
        try:
            algorithm = _find_algorithm(algorithm_name, plugin_names, load_plugin)
            if algorithm:
                hyperparameters = _resolve_hyperparameters(algorithm, hyperparameters)
        except BadInput as error:
            problems.extend(error.problems)
    if problems:
        raise BadInput(*problems)

    n_envs = hyperparameters.get("n_envs")
    if isinstance(n_envs, int) and spec.env_processes > n_envs:
        raise BadInput.at("env_processes", f"Must be at most n_envs, which is {n_envs}.")
    if algorithm:
        _check_roles(spec, algorithm, hyperparameters)
    if hyperparameters.get("replay_buffer_class") == HER_REPLAY_BUFFER:
        _check_hindsight_placement(spec)
    name = spec.name or automatic_name(spec.env, spec.algorithm)
    return spec.model_copy(update={"name": name, "hyperparameters": hyperparameters})


def with_current_defaults(document: dict[str, Any]) -> dict[str, Any]:
    """Adds to a stored spec the hyperparameters that came after it was resolved, so that two specs can be compared."""
    algorithm = BUILT_IN_ALGORITHMS.get(document.get("algorithm", ""))
    if not algorithm:
        return document
    stored = document.get("hyperparameters", {})
    added = {name: field.default for name, field in algorithm.settings.model_fields.items() if name not in stored}
    return document | {"hyperparameters": stored | added}


def read_algorithm_name(document: Any) -> str | None:
    """Returns the algorithm that an unvalidated document names, in the form that the registry uses."""
    name = document.get("algorithm") if isinstance(document, dict) else None
    return str(name).strip().lower() if isinstance(name, str | int | float) else None


def _find_algorithm(
    name: str, plugin_names: Collection[str], load_plugin: Callable[[str], Algorithm] | None
) -> Algorithm | None:
    """Returns None for a plug-in that is known, but cannot be loaded in this process."""
    if name in BUILT_IN_ALGORITHMS:
        return BUILT_IN_ALGORITHMS[name]
    if name not in plugin_names:
        known = list(dict.fromkeys([*BUILT_IN_ALGORITHMS, *plugin_names]))
        hint = did_you_mean(name, known)
        raise BadInput.at("algorithm", f"Must be one of {', '.join(known)}. It is {shorten(name)}.{hint}")
    return load_plugin(name) if load_plugin else None


def _resolve_hyperparameters(algorithm: Algorithm, given: dict[str, Any]) -> dict[str, Any]:
    hints = {
        setting: f"It is a setting of {', '.join(names)}, not of {algorithm.name}."
        for setting, names in _ALGORITHMS_BY_SETTING.items()
        if setting not in algorithm.settings.model_fields
    }
    try:
        settings = validate(algorithm.settings, given, "hyperparameters", hints | algorithm.settings.hints)
    except BadInput as error:  # An error names the setting as it was written.
        written = {f"hyperparameters.{ALIASES[alias]}": f"hyperparameters.{alias}" for alias in ALIASES.keys() & given}
        raise BadInput(*(Problem(written.get(field, field), message) for field, message in error.problems)) from None
    settings.check()
    return settings.model_dump(mode="json")


def _check_roles(spec: Spec, algorithm: Algorithm, hyperparameters: dict[str, Any]) -> None:
    """Raises BadInput if `placement` asks for roles that the algorithm cannot have."""

    def refuse(role: str, message: str) -> BadInput:
        return BadInput.at(f"placement.{role}", message)

    named_roles = spec.constraints.keys() if isinstance(spec.placement, dict) else set[str]()
    counts = {role: len(spec.constraint_for(role).instance_pins) for role in ("actor", "replay", "sum_tree", "learner")}
    if algorithm.traits.is_on_policy:
        for role in ("replay", "sum_tree"):
            if role in named_roles:
                raise refuse(role, f"{spec.algorithm} has no replay: its learner keeps the rollout.")
        n_envs = hyperparameters["n_envs"]
        if counts["actor"] > n_envs:
            raise refuse("actor", f"On-policy actors share the n_envs copies, and n_envs is {n_envs}.")
    if algorithm.traits.is_asynchronous and ("evaluator" in named_roles or counts["learner"] > 1):
        role = "evaluator" if "evaluator" in named_roles else "learner"
        raise refuse(role, f"{algorithm.settings.title} has one learner, which also evaluates.")
    if counts["learner"] > 1 and (reason := algorithm.settings(**hyperparameters).reason_for_one_learner):
        raise refuse("learner", f"{algorithm.settings.title} takes only one learner. {reason} Give it threads instead.")
    if "sum_tree" in named_roles and not hyperparameters.get("prioritized_replay"):
        raise refuse("sum_tree", "There is no sum tree without prioritized_replay: true.")
    if counts["sum_tree"] and counts["sum_tree"] != max(1, counts["replay"]):
        raise refuse("sum_tree", "Each shard of the replay has one, so give replay as many.")


def _check_hindsight_placement(spec: Spec) -> None:
    cause = "HER's replay stays with the learner, which calls the environment's compute_reward for each batch"
    if isinstance(spec.placement, dict) and "replay" in spec.constraints:
        raise BadInput.at("placement.replay", f"{cause}. Leave this out.")
    if len(spec.constraint_for("learner").instance_pins) > 1:
        raise BadInput.at("placement.learner", f"{cause}. So there can be only one learner.")
    if field := spec.field_requiring_compiled_env:
        raise BadInput.at(field, "This needs an environment inside the kernel, and HER needs one in Python. Use auto.")
    if spec.curriculum and (spec.env_processes or spec.must_split):
        raise BadInput.at("env_processes" if spec.env_processes else "placement", HER_CURRICULUM_NEEDS_ONE_PROCESS)


def _reason_against_batching(spec: Spec) -> str | None:
    if spec.curriculum:
        return f"Batched runs have their environment inside the kernel. {CURRICULUM_NEEDS_GYMNASIUM}"
    if spec.must_split or spec.env_processes:
        return "Batched runs are one process, so they cannot be split or have env_processes."
    if spec.needs_torch or spec.fused_backend in ("torch", "fpga") or spec.native_env is False or spec.is_asynchronous:
        return "Runs are batched only on opencl, with the environment inside the kernel."
    return None


def _find_contradictions(spec: Spec) -> list[Problem]:
    problems = []
    if spec.together is True:
        if reason := _reason_against_batching(spec):
            problems.append(Problem("together", reason))
    elif len(spec.seeds) > MAX_SEEDS:
        limit = f"Must be at most {MAX_SEEDS} seeds, or {MAX_BATCHED_SEEDS:,} with together: true."
        problems.append(Problem("seeds", f"{limit} There are {len(spec.seeds):,}."))
    if spec.is_asynchronous and spec.must_split and "actor" in spec.fpga_roles:
        title = spec.algorithm_entry.settings.title
        problems.append(Problem("placement.actor", f"{title}'s actors hold no network. Put the learner on the board."))
    if spec.backend in ("opencl", "torch") and spec.fpga_roles & {"learner", FUSED} and not spec.must_split:
        problems.append(Problem("backend", f"placement asks for a board, where {spec.backend} cannot run. Use auto."))
    if spec.native_env is True:
        if spec.curriculum:
            problems.append(Problem("native_env", f"{CURRICULUM_NEEDS_GYMNASIUM} Use auto."))
        if spec.is_asynchronous:
            title = spec.algorithm_entry.settings.title
            problems.append(Problem("native_env", f"{title}'s agents step their environments on the hosts."))
        backends = {spec.backend, *(spec.constraint_for(role).backend for role in _ACTING_ROLES)}
        if backends & {"torch", "fpga"}:
            problems.append(Problem("native_env", "Only the opencl back end steps an environment inside its kernel."))
        if spec.env_processes:
            problems.append(Problem("env_processes", "An environment inside the kernel needs no processes."))
    return problems
