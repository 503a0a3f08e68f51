"""The interface between the trainer and a driver."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from triga.core.protocol import Job
from triga.kernels.config import AgentConfig
from triga.workers.backends.selection import BackendChoice
from triga.workers.envs.info_metrics import InfoMeans
from triga.workers.envs.instances import EnvInstances
from triga.workers.training.checkpointer import Checkpointable
from triga.workers.training.progress import Progress, StopRequest
from triga.workers.training.run_log import RunLog

if TYPE_CHECKING:
    from triga.workers.training.coordinator.remote_evaluator import RemoteEvaluator


@dataclass(frozen=True)
class DriverContext:
    """All that a driver is built from. A driver has no reference to its trainer."""

    job: Job
    config: AgentConfig
    instances: EnvInstances
    log: RunLog
    stop: StopRequest
    cleanup: ExitStack  # It is closed when the run ends.


@dataclass(frozen=True)
class DriverSetup:
    """What a driver has built, for the trainer to report, log and checkpoint."""

    agent: Checkpointable
    choice: BackendChoice
    threads: int
    infos: InfoMeans
    uses_compiled_env: bool
    compiled_env_reason: str
    remote_evaluator: "RemoteEvaluator | None" = None  # The driver polls it. Without one, the trainer evaluates.
    agent_has_envs: bool = False  # The agent is a CompiledEnvAgent, so checkpoints keep its episodes.


class Driver(Protocol):
    """Steps the environments and updates the agent. It is constructed from a DriverContext."""

    setup: DriverSetup

    def set_level(self, level: int) -> None:
        """Pass a curriculum's level on to every training copy. It is first called before `start`."""

    def start(self, progress: Progress, restored_episodes: bool) -> None:
        """Get ready to train from `progress`, which `advance` then updates. The agent has been restored by now."""

    def advance(self, until: int, deadline: float) -> None:
        """Train until the step is at or just past `until`, a stop is requested, or perf_counter passes `deadline`."""

    def take_metrics(self, seconds: float) -> dict[str, float]:
        """The driver's own metrics since the last call. `seconds` is the run's training time so far."""

    def finish(self, evaluates_next: bool) -> None:
        """Called after the last `advance`, unless training failed, and before any final evaluation and checkpoint."""


DriverFactory = Callable[[DriverContext], Driver]
