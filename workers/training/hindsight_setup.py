"""Gives a run's learner the replay of HER, with the goals of the run's own environment."""

from collections.abc import Callable
from typing import cast

from triga.core.errors import BadInput
from triga.core.spec import HER_CURRICULUM_NEEDS_ONE_PROCESS, Spec
from triga.kernels.config import AgentConfig, OffPolicyConfig
from triga.kernels.interfaces import DistributedAgent
from triga.kernels.replay.hindsight_agent import HindsightAgent, learner_config
from triga.workers.envs import check
from triga.workers.envs.goals.functions import EnvGoals
from triga.workers.envs.instances import EnvInstances

Log = Callable[[str], None]


class HindsightSetup:
    """Make it while the first instance is open, and call `wrap` once training's are. Without HER, it does nothing."""

    def __init__(self, spec: Spec, config: AgentConfig, instances: EnvInstances, is_split: bool = False) -> None:
        has_hindsight = isinstance(config, OffPolicyConfig) and bool(config.hindsight)
        if spec.has_hindsight and not has_hindsight:
            message = f"{spec.algorithm} has no HER, because its settings build a config without replay_fields."
            raise BadInput.at("hyperparameters.replay_buffer_class", message)
        if has_hindsight and spec.curriculum and is_split:
            raise BadInput.at("placement", HER_CURRICULUM_NEEDS_ONE_PROCESS)
        self.learner_config = learner_config(config)
        self._config = config
        self._instances = instances
        self._trial = check.try_goals(instances.first, spec) if has_hindsight else None

    def wrap(self, learner: DistributedAgent, inform: Log, warn: Log) -> DistributedAgent:
        """Takes an agent that was built from `learner_config`, and returns the one to train."""
        if not (self._trial and isinstance(self._config, OffPolicyConfig)):
            return learner
        try:
            goals = self._trial.goals_of(self._instances.first)
        except BadInput as error:  # The same calls worked in the trial, so the instance has been closed since.
            raise BadInput.at(
                "env",
                "HER calls an instance in the learner's process, which is closed while other processes step the "
                f"environment. Train in one process, without env_processes. {error.problems[0].message}",
            ) from error
        inform(_describe(goals))
        for warning in self._trial.warnings:
            warn(warning)
        return cast(DistributedAgent, HindsightAgent(self._config, learner, goals, warn))


def _describe(goals: EnvGoals) -> str:
    functions = {"compute_reward": goals.reward_function, "compute_terminated": goals.terminated_function}
    calls = [
        f"{name} {'with whole batches' if function.is_vectorised else 'with one goal at a time'}"
        for name, function in functions.items()
        if function
    ]
    return f"HER keeps its replay in host memory. It calls {', and '.join(calls)}."
