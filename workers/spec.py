"""The experiment spec."""

from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints, WithJsonSchema, field_validator

from triga.workers import documents
from triga.workers.algorithms import ALGORITHMS
from triga.workers.algorithms.dqn import DqnSettings
from triga.workers.fields import AnyCase, Section, Whole, validate
from triga.workers.problems import BadInput, Problem, did_you_mean

ROLES = ("actor", "replay", "learner")
MAX_SEEDS = 100
MAX_STEPS = 10**12

# A device's name, or labels that it must all carry.
Pin = str | list[str]


def _placement(value: Any) -> Any:
    def is_pin(pin: Any) -> bool:
        words = pin if isinstance(pin, list) else [pin]
        return bool(words) and all(isinstance(word, str) and 0 < len(word) <= 200 for word in words)

    by_role = value if isinstance(value, dict) else dict.fromkeys(ROLES, value)
    for role, pin in by_role.items():
        if role not in ROLES:
            raise ValueError(f"The roles are {', '.join(ROLES)}.{did_you_mean(role, ROLES)}".rstrip(".?"))
        if not is_pin(pin):
            raise ValueError("Must be auto, a device such as lab1/cpu, a list of labels, or one of those for each role")
    return "auto" if isinstance(value, str) and value.lower() == "auto" else value


def _native_env(value: Any) -> Any:
    word = str(value).strip().lower()
    if word not in ("auto", "true", "false"):
        raise ValueError("Must be auto, true or false")
    return word if word == "auto" else word == "true"


def _distinct(seeds: list[int]) -> list[int]:
    if len(set(seeds)) < len(seeds):
        raise ValueError("Must not repeat a seed, which would give the same run twice")
    return seeds


Line = Annotated[str, StringConstraints(strip_whitespace=True, max_length=120)]


class Evaluation(Section):
    every: Whole | None = Field(
        None, ge=0, le=MAX_STEPS, description="Steps between evaluations. Unset is ten a run; 0 is only at the end."
    )
    episodes: Whole = Field(10, ge=1, le=10_000, description="Greedy episodes in each evaluation.")


class Spec(Section):
    version: Literal[1] = Field(1, description="The version of the spec format.")
    name: Line = Field("", description="What the lists call this experiment. Unset is the environment and algorithm.")
    env: Line = Field(min_length=1, description="A Gymnasium id that a worker has.")
    env_kwargs: dict[str, Any] = Field({}, description="Passed to gymnasium.make, such as {max_episode_steps: 200}.")
    algorithm: Annotated[str, AnyCase] = Field(description="The learning algorithm.")
    steps: Whole = Field(ge=1, le=MAX_STEPS, description="Environment steps in each run.")
    seeds: Annotated[list[Annotated[Whole, Field(ge=0, lt=2**32)]], AfterValidator(_distinct)] = Field(
        [1], min_length=1, max_length=MAX_SEEDS, description="One run for each, such as [1, 2, 3]."
    )
    hyperparameters: dict[str, Any] = {}
    evaluation: Evaluation = Evaluation()
    log_every: Whole | None = Field(
        None,
        ge=1,
        le=MAX_STEPS,
        description="Steps between points on the curves. Unset is 200 a run, at most 1,000 apart.",
    )
    backend: Annotated[Literal["auto", "opencl", "torch", "fpga"], AnyCase] = Field(
        "auto", description="auto takes the OpenCL kernel wherever it can, and torch otherwise."
    )
    native_env: Annotated[
        Literal["auto"] | bool, BeforeValidator(_native_env), WithJsonSchema({"enum": ["auto", True, False]})
    ] = Field("auto", description="Step the environment inside the kernel. No environment has such a version yet.")
    placement: Annotated[Pin | dict[str, Pin], BeforeValidator(_placement)] = Field(
        "auto", description="auto, a device, or labels that the device must carry."
    )

    @field_validator("algorithm")
    @classmethod
    def _known_algorithm(cls, name: str) -> str:
        if name not in ALGORITHMS:
            raise ValueError(f"Must be one of this version's algorithms: {', '.join(ALGORITHMS)}")
        return name

    @cached_property
    def settings(self) -> DqnSettings:
        return ALGORITHMS[self.algorithm].model_validate(self.hyperparameters)

    @property
    def evaluation_interval(self) -> int:
        every = self.evaluation.every
        return max(1, self.steps // 10) if every is None else every or self.steps

    @property
    def log_interval(self) -> int:
        return self.log_every or min(1000, max(1, self.steps // 200))

    @property
    def pins(self) -> list[Pin]:
        """A run's roles share one device, which must meet all of these."""
        pins = self.placement.values() if isinstance(self.placement, dict) else [self.placement]
        return [pin for pin in pins if pin != "auto"]


_HINTS = {
    **dict.fromkeys(("n_timesteps", "total_timesteps", "timesteps"), "Did you mean 'steps'?"),
    **dict.fromkeys(("environment", "env_id"), "Did you mean 'env'?"),
    "max_episode_steps": "It belongs under env_kwargs.",
    **{name: "It belongs under hyperparameters." for settings in ALGORITHMS.values() for name in settings.model_fields},
}


def parse_spec(document: Any) -> Spec:
    """Check a document, and fill in every default, so that a stored spec never changes its meaning."""
    if not isinstance(document, dict):
        raise BadInput.at("", "A spec is a mapping, with at least env, algorithm and steps.")
    documents.check_plain(document)
    problems: list[Problem] = []
    try:
        spec = validate(Spec, document, hints=_HINTS)
        problems.extend(_unavailable(spec))
    except BadInput as error:
        problems.extend(error.problems)
    algorithm = ALGORITHMS.get(str(document.get("algorithm")).strip().lower())
    given = document.get("hyperparameters") or {}
    if algorithm and isinstance(given, dict):
        try:
            settings = validate(algorithm, given, "hyperparameters", algorithm.hints)
        except BadInput as error:
            problems.extend(error.problems)
    if problems:
        raise BadInput(*problems)
    name = spec.name or f"{spec.env[:100]}-{spec.algorithm}"
    return spec.model_copy(update={"name": name, "hyperparameters": settings.model_dump()})


def _unavailable(spec: Spec) -> list[Problem]:
    problems = []
    if spec.backend == "fpga":
        problems.append(Problem("backend", "This version has no FPGA kernels. Use auto, opencl or torch."))
    if spec.native_env is True:
        problems.append(Problem("native_env", "This version has no environment inside the kernel. Use auto or false."))
    return problems
