"""The state that a trainer shares with its driver: how far the run has come, and whether it should stop."""

from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any, Self

from triga.workers.envs.vec_env import Episode


@dataclass(slots=True)
class StopRequest:
    """A flag that a signal handler or another thread sets, and that training reads at every step."""

    requested: bool = False
    reason: str = ""  # If it is set, the run's result reports it.
    finish_reason: str = ""

    def finish_early(self, reason: str) -> None:
        """Have the run finish at its next logged point, with its final evaluation, policy and checkpoint."""
        self.finish_reason = reason


@dataclass(slots=True)
class StoppingState:
    """What the spec's `stop` rules have counted in the current stage."""

    stage: str = ""
    task: str = ""  # A digest of the settings that decide what an evaluation's return means.
    has_finished: bool = False
    seconds: float = 0.0  # The time spent training, evaluating and saving.
    evaluations: int = 0
    without_improvement: int = 0
    best_mean: float | None = None
    last_mean: float | None = None
    reached_threshold: float | None = None
    earlier_threshold: float | None = None  # The highest that an earlier stage reached.


@dataclass(slots=True)
class CurriculumState:
    level: int = 0
    returns: list[float] = field(default_factory=list)  # Those of the latest episodes that began at this level.
    window: int = 1  # How many of them are kept.


@dataclass(slots=True)
class Progress:
    """A run's counters. Checkpoints store them under these names, so renaming a field changes the format."""

    step: int = 0
    updates: int = 0
    owed_updates: int = 0  # The updates of the current round that are still to do.
    refill_until: int = 0  # After resuming without the replay, no update comes before this step.
    replay_lost_at: int | None = None  # The step at which the run first resumed without all of its replay.
    round_began: int = 0  # The first step of the current round, where rounds are counted in episodes.
    seconds: float = 0.0  # The training time, without evaluations and checkpoints.
    episodes: int = 0
    longest_episode: int = 0
    returns: list[float] = field(default_factory=list)
    lengths: list[float] = field(default_factory=list)
    successes: list[float] = field(default_factory=list)
    evaluation_reports_success: bool = False
    logged_at: int = 0
    evaluated_at: int = 0
    eval_mean: float | None = None
    best_mean: float | None = None
    best_is_raw: bool = False  # Release 0.1.0 measured best_mean in the wrapped rewards.
    stopping: StoppingState = field(default_factory=StoppingState)
    curriculum: CurriculumState | None = None

    @classmethod
    def from_saved(cls, saved: dict[str, Any]) -> Self:
        stopping = StoppingState(**saved.get("stopping", {}))
        curriculum = CurriculumState(**saved["curriculum"]) if saved.get("curriculum") else None
        return replace(cls(**saved), stopping=stopping, curriculum=curriculum)

    def record_episodes(self, episodes: list[Episode], window: int) -> None:
        """Count the episodes, and keep the results of the last `window`."""
        self.episodes += len(episodes)
        self.longest_episode = max([self.longest_episode, *(episode.length for episode in episodes)])
        # Once any episode reports is_success, all those that do not are failures, the earlier ones too.
        if self.successes or any(episode.success is not None for episode in episodes):
            if not self.successes:
                self.successes = [0.0] * len(self.returns)
            self.successes += [episode.success or 0.0 for episode in episodes]
        self.returns += [episode.episode_return for episode in episodes]
        self.lengths += [episode.length for episode in episodes]
        for recent in (self.returns, self.lengths, self.successes):
            del recent[:-window]
        if curriculum := self.curriculum:
            curriculum.returns += [episode.episode_return for episode in episodes if episode.level == curriculum.level]
            del curriculum.returns[: -curriculum.window]

    def rollout_means(self) -> dict[str, float]:
        recent = {"ep_rew_mean": self.returns, "ep_len_mean": self.lengths, "success_rate": self.successes}
        return {f"rollout/{name}": fmean(values) for name, values in recent.items() if values}
