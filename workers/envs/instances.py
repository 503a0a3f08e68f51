"""Owns the instances of a run's environment, and opens as few at a time as it can.

Some simulators allow only one instance. They can still train if the run evaluates only at its end.
"""

from collections.abc import Callable

from triga.core.errors import BadInput
from triga.core.spaces import Preprocessing
from triga.core.spec import Spec
from triga.kernels.config import AgentConfig
from triga.workers.envs import global_rngs, level_check
from triga.workers.envs.adapter import EnvAdapter, EnvConfig
from triga.workers.envs.errors import EnvError
from triga.workers.envs.subprocess_vec_env import SubprocessVecEnv
from triga.workers.envs.user_code import env_factories
from triga.workers.envs.vec_env import VecEnv, VecEnvConfig, create_local_vec_env

Warn = Callable[[str | None], None]  # It logs a warning, and ignores None.
_ONE_INSTANCE = "If it allows one instance at a time, set evaluation: {every: 0}, which evaluates only at the end."
_EVALUATION_LABEL = "evaluation step"


class EnvInstances:
    """It makes the `first` instance at once. What is found out about that one applies to all that are made later."""

    def __init__(
        self, spec: Spec, warn: Warn, seed: int, role_number: int, preprocessing: Preprocessing | None
    ) -> None:
        self._spec = spec
        self._warn = warn
        self._seed = seed
        self._role_number = role_number  # It gives each actor its own random numbers.
        self._open: list[EnvAdapter] = []
        self._subprocesses: SubprocessVecEnv | None = None
        self._evaluation_env: EnvAdapter | None = None
        self._env_config = EnvConfig(
            spec.env, spec.env_kwargs, spec.wrappers, preprocessing=preprocessing, curriculum=spec.curriculum
        )
        self.first = self._make(self._env_config, "step")
        self._env_config = self._env_config._replace(preprocessing=self.first.spaces.preprocessing)

    def check_levels(self) -> None:
        """Try the curriculum's levels on the first instance, and replace that with a new one."""
        level_check.check_levels(self.first)
        self.close_all()
        self.first = self._make(self._env_config, "step")

    def find_masks(self, beneath_wrappers: bool) -> None:
        self._env_config = self._env_config._replace(masks=self.first.find_masks(beneath_wrappers))

    def find_offsets(self) -> None:
        self.first.find_offsets()
        self._env_config = self._env_config._replace(preprocessing=self.first.spaces.preprocessing)

    def keep_image_bytes(self, image_starts: tuple[int, ...]) -> None:
        self._env_config = self._env_config._replace(image_starts=image_starts)
        self.first.keep_image_bytes(image_starts)

    def open_for_training(self, config: AgentConfig, is_compiled: bool) -> VecEnv | None:
        """The copies to train on, or None if the kernel steps them. It also checks that evaluation will be possible."""
        spec = self._spec
        if spec.evaluation.env_kwargs and not self._evaluates_during_training:
            self.close_until_evaluation()
            self.first = self._make(self._env_config, "step")

        envs: VecEnv | None = None
        trains_on_first = not (is_compiled or spec.env_processes)
        if trains_on_first:
            envs = self._open_local_copies(config)
        elif not is_compiled:
            envs = self._open_subprocesses(config)

        is_given_by_caller = env_factories.find(spec.env) is not None  # It may be the user's own instance.
        is_first_busy = trains_on_first and (self._evaluates_during_training or is_given_by_caller)
        if self._open and not spec.evaluation.env_kwargs and not is_first_busy:
            self._evaluation_env = self.first
        elif self._evaluates_during_training:
            self._evaluation_env = self._make_evaluation_env()
        return envs

    def close_until_evaluation(self) -> None:
        """Hold no instance until evaluation needs one, having checked that it can be made."""
        self.close_all()
        if self._spec.evaluation.env_kwargs:
            self._make_evaluation_env()
            self.close_all()

    def open_for_evaluation(self) -> EnvAdapter:
        if not self._evaluation_env:  # Training is over, so its instances can be closed.
            self.close_all()
            self._evaluation_env = self._make_evaluation_env()
        env = self._evaluation_env
        if env.step_label != _EVALUATION_LABEL:
            env.step_label, env.steps = _EVALUATION_LABEL, 0
            env.set_level(self._env_config.for_evaluation().level)
        return env

    def close_all(self) -> None:
        if self._subprocesses:
            self._subprocesses.close()
        while self._open:
            self._warn(self._open.pop().close())

    @property
    def _evaluates_during_training(self) -> bool:
        return self._spec.evaluation_interval < self._spec.steps

    def _open_local_copies(self, config: AgentConfig) -> VecEnv:
        self.first.monitor_precision()
        if config.envs > 1:
            self.first.step_label = "copy 1's step"
        copies = [self.first]
        for index in range(1, config.envs):
            label = f"copy {index + 1}'s step"
            copies.append(self._make_another("hyperparameters.n_envs", self._env_config, label, copy_index=index))
        return create_local_vec_env(copies, VecEnvConfig.from_config(config))

    def _open_subprocesses(self, config: AgentConfig) -> VecEnv:
        if not self._evaluates_during_training:
            self.close_all()
        self._subprocesses = SubprocessVecEnv(
            self._env_config, config, self._spec.env_processes, self._seed, self._role_number
        )
        return self._subprocesses

    def _make_evaluation_env(self) -> EnvAdapter:
        overrides = self._spec.evaluation.env_kwargs
        field = "evaluation.env_kwargs" if overrides else "evaluation"
        advice = _ONE_INSTANCE if self._open else ""
        with global_rngs.preserve_state():
            return self._make_another(field, self._env_config.for_evaluation(overrides), _EVALUATION_LABEL, advice)

    def _make_another(
        self, field: str, env_config: EnvConfig, step_label: str, advice: str = "", copy_index: int = 0
    ) -> EnvAdapter:
        """If the new instance cannot exist beside the others, this raises BadInput for the spec's `field`."""
        others = [env.gym_env.unwrapped for env in self._open]
        if len(others) == 1:
            self.first.reset(seed=0)  # Some simulators connect only when they are reset.
        try:
            env = self._make(env_config, step_label, copy_index)
            env.reset(seed=0)
        except (BadInput, EnvError) as error:
            cause = error.problems[0].message if isinstance(error, BadInput) else str(error)
            summary, newline, traceback = cause.partition("\n")
            message = f"This needs another instance. {summary} {advice}".strip()
            raise BadInput.at(field, message + newline + traceback) from error
        if any(env.gym_env.unwrapped is other for other in others):
            raise BadInput.at(field, f"{env.id} hands out the same instance each time. {advice}".strip())
        env.require_same_spaces(self.first, field)
        return env

    def _make(self, env_config: EnvConfig, step_label: str, copy_index: int = 0) -> EnvAdapter:
        """The first copy and the evaluation's instance draw the same random numbers while they are made."""
        global_rngs.seed_all(self._seed, self._role_number, copy_index)
        env = EnvAdapter(env_config, step_label)
        self._open.append(env)
        return env
