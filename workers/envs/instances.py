"""The instances of its environment that a run holds. One that allows a single instance is never asked for two."""

from collections.abc import Callable
from contextlib import ExitStack

from triga.core.error_text import EnvError
from triga.core.errors import BadInput
from triga.core.spaces import Preprocessing
from triga.core.spec import Spec
from triga.kernels.config import AgentConfig
from triga.workers.envs import global_rngs, loading
from triga.workers.envs.adapter import EnvAdapter, EnvConfig
from triga.workers.envs.subprocess_vec_env import SubprocessVecEnv
from triga.workers.envs.vec_env import VecEnv, VecEnvConfig, create_local_vec_env

_ONE_INSTANCE = "If it allows one instance at a time, set evaluation: {every: 0}, which evaluates only at the end."


class EnvInstances:
    def __init__(
        self,
        spec: Spec,
        cleanup: ExitStack,
        warn: Callable[[str | None], None],
        seed: int,
        process: int,
        preprocessing: Preprocessing | None,
    ) -> None:
        """`process` tells the run's processes apart."""
        self._spec = spec
        self._seed, self._process = seed, process
        self._processes: SubprocessVecEnv | None = None
        self._warn = warn
        self._open: list[EnvAdapter] = []
        self._for_evaluation: EnvAdapter | None = None
        self._recipe = EnvConfig(spec.env, spec.env_kwargs, spec.wrappers, preprocessing=preprocessing)
        cleanup.callback(self._close_all)
        self.first = self._make(self._recipe, "step")
        self._recipe = self._recipe._replace(preprocessing=self.first.spaces.preprocessing)

    def find_masks(self, beneath_wrappers: bool) -> None:
        self._recipe = self._recipe._replace(masks=self.first.find_masks(beneath_wrappers))

    def find_offsets(self) -> None:
        self.first.find_offsets()
        self._recipe = self._recipe._replace(preprocessing=self.first.spaces.preprocessing)

    def keep_image_bytes(self) -> None:
        self._recipe = self._recipe._replace(keeps_image_bytes=True)
        self.first.keep_image_bytes()

    def open_for_training(self, config: AgentConfig, in_kernel: bool) -> VecEnv | None:
        """It also makes sure now that evaluation will be possible."""
        spec = self._spec
        vector: VecEnv | None = None
        uses_first = not (in_kernel or spec.env_processes)
        if spec.evaluation.env_kwargs and not self._evaluates_on_the_way:
            self.close_until_evaluation()
            self.first = self._make(self._recipe, "step")

        if uses_first:
            self.first.monitor_precision()
            copies = [self.first]
            for index in range(1, config.envs):
                self.first.step_label = "copy 1's step"
                copies.append(
                    self._another("hyperparameters.n_envs", f"copy {index + 1}'s step", self._recipe, "", index)
                )
            vector = create_local_vec_env(copies, VecEnvConfig.from_config(config))
        elif not in_kernel:
            if not self._evaluates_on_the_way:
                self._close_all()
            vector = self._processes = SubprocessVecEnv(
                self._recipe,
                VecEnvConfig.from_config(config),
                config.envs,
                spec.env_processes,
                (self._seed, self._process),
            )

        if self._open and not spec.evaluation.env_kwargs and not (uses_first and self._evaluates_on_the_way):
            self._for_evaluation = self.first
        elif self._evaluates_on_the_way:
            self._for_evaluation = self._evaluation_instance()
        return vector

    def close_until_evaluation(self) -> None:
        """Hold no instance until evaluation needs one, having made sure that it can be made."""
        self._close_all()
        if self._spec.evaluation.env_kwargs:
            self._evaluation_instance()
            self._close_all()

    def open_for_evaluation(self) -> EnvAdapter:
        if not self._for_evaluation:  # training is over
            self._close_all()
            self._for_evaluation = self._evaluation_instance()
        if self._for_evaluation.step_label != "evaluation step":
            self._for_evaluation.step_label, self._for_evaluation.steps = "evaluation step", 0
        return self._for_evaluation

    @property
    def _evaluates_on_the_way(self) -> bool:
        return self._spec.evaluation_interval < self._spec.steps

    def _evaluation_instance(self) -> EnvAdapter:
        own = self._spec.evaluation.env_kwargs
        recipe = self._recipe._replace(kwargs=loading.override_kwargs(self._recipe.id, self._recipe.kwargs, own))
        field = "evaluation.env_kwargs" if own else "evaluation"
        with global_rngs.preserve_state():
            return self._another(field, "evaluation step", recipe, _ONE_INSTANCE if self._open else "")

    def _another(self, field: str, step_label: str, recipe: EnvConfig, advice: str, copy: int = 0) -> EnvAdapter:
        others = [env.gym_env.unwrapped for env in self._open]
        if len(others) == 1:
            self.first.reset(seed=0)  # some simulators connect only then
        try:
            (env := self._make(recipe, step_label, copy)).reset(seed=0)
        except (BadInput, EnvError) as error:
            cause = error.problems[0].message if isinstance(error, BadInput) else str(error)
            summary, newline, traceback = cause.partition("\n")
            message = f"This needs another instance. {summary} {advice}".strip()
            raise BadInput.at(field, message + newline + traceback) from error
        if any(env.gym_env.unwrapped is other for other in others):
            raise BadInput.at(field, f"{env.id} hands out the same instance each time. {advice}".strip())
        env.require_same_spaces(self.first, field)
        return env

    def _make(self, recipe: EnvConfig, step_label: str, copy: int = 0) -> EnvAdapter:
        """What an environment draws while it is made is the same for the first copy and for evaluation."""
        global_rngs.seed_all(self._seed, self._process, copy)
        self._open.append(EnvAdapter(recipe, step_label))
        return self._open[-1]

    def _close_all(self) -> None:
        if self._processes:
            self._processes.close()
        while self._open:
            self._warn(self._open.pop().close())
