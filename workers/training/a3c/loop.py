"""The loop that serves A3C's agents.

All waiting inference requests are answered as one batch, and their actions are sent before any training starts. Then
the finished rollouts that share a snapshot of the weights are trained as one batch, while the environments step.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from time import perf_counter

import numpy as np

from triga.core.spec import Spec
from triga.kernels import acting
from triga.kernels.config import OnPolicyConfig
from triga.kernels.interfaces import A3cServer, Floats, Minibatch, StateDict
from triga.kernels.normaliser import Normaliser
from triga.kernels.transitions import flat_view
from triga.workers.training.a3c.env_groups import EnvGroups, GroupStep
from triga.workers.training.coordinator.role_statistics import Staleness
from triga.workers.training.env_setup import env_seeds
from triga.workers.training.plans import fraction_done
from triga.workers.training.progress import Progress, StopRequest

_UNASSIGNED = -1


class SharedModel:
    """The weights and normaliser that all agents share. A checkpoint keeps these, and no unfinished rollout."""

    def __init__(self, config: OnPolicyConfig, server: A3cServer) -> None:
        self.server = server
        self.normaliser = Normaliser(config)

    @property
    def updates(self) -> int:
        return self.server.updates

    def take_statistics(self) -> dict[str, float]:
        return self.server.take_statistics()

    def state(self) -> StateDict:
        return self.server.state() | self.normaliser.state()

    def load_state(self, state: StateDict) -> None:
        self.server.load_state(state)
        self.normaliser.load_state(state)

    def replay_state(self) -> StateDict:
        return {}

    def load_replay_state(self, state: StateDict) -> None:
        pass


@dataclass(slots=True)
class _AgentRollout:
    """The steps that one agent takes with one snapshot of the weights."""

    length: int
    snapshot: int = _UNASSIGNED
    version: int = _UNASSIGNED  # The number of updates that the snapshot has had.
    decisions: list[tuple[Floats, Floats, float]] = field(default_factory=list)  # (observation, action, value)
    outcomes: list[tuple[float, float, float]] = field(default_factory=list)  # (reward, discount, continues)
    last_value: float = 0.0

    def compute_gae(self, gae_lambda: float) -> list[float]:
        advantages, advantage, next_value = [], 0.0, self.last_value
        for (_, _, value), (reward, discount, _) in zip(reversed(self.decisions), reversed(self.outcomes), strict=True):
            advantage = reward + discount * (next_value + gae_lambda * advantage) - value
            next_value = value
            advantages.append(advantage)
        return advantages[::-1]


# A finished rollout whose episode did not terminate, with the observation whose value it bootstraps from.
_Bootstrap = tuple[_AgentRollout, Floats]


class A3cLoop:
    def __init__(
        self, spec: Spec, config: OnPolicyConfig, model: SharedModel, env_groups: EnvGroups, progress: Progress
    ) -> None:
        self.staleness = Staleness()  # The policy lag of all the steps trained on so far.
        self._spec = spec
        self._config = config
        self._env_groups = env_groups
        self._progress = progress
        self._server = model.server
        self._normaliser = model.normaliser
        self._rollout_length = config.capacity // config.envs
        self._rollouts: dict[int, _AgentRollout] = {}  # The keys are agents.
        self._newest_snapshot = self._newest_version = _UNASSIGNED
        self._actions_sampled = progress.step
        self._uncounted_steps = 0
        self._counts: Counter[str] = Counter()
        self._counted_since = progress.seconds
        env_groups.reset(env_seeds(config.seed, progress.step, config.envs), progress.step // config.envs)

    def advance(self, until: int, stop: StopRequest, deadline: float) -> None:
        progress, agents = self._progress, self._config.envs
        while not stop.requested and perf_counter() < deadline and progress.step < until:
            if self._uncounted_steps < agents:
                group_steps = self._env_groups.receive()
                if group_steps:
                    self._serve(group_steps)
            # Steps are counted in whole multiples, so that points and the end fall on the same steps in every run.
            if self._uncounted_steps >= agents:
                progress.step += agents
                self._uncounted_steps -= agents
        progress.updates = self._server.updates

    def take_metrics(self, seconds: float) -> dict[str, float]:
        """The metrics since the last call. `seconds` is the run's training time so far."""
        counts, elapsed = self._counts, seconds - self._counted_since
        self._counts, self._counted_since = Counter(), seconds
        ratios = {
            "time/inferences_per_second": (counts["inferences"], elapsed),
            "train/inference_batch": (counts["inferences"], counts["batches"]),
            "train/training_batch": (counts["trained"], counts["updates"]),
            "train/policy_lag": (counts["lag"], counts["trained"]),
        }
        return {name: total / count for name, (total, count) in ratios.items() if count > 0}

    def _serve(self, group_steps: list[GroupStep]) -> None:
        snapshots_in_use = {rollout.snapshot for rollout in self._rollouts.values()}
        finished: list[_AgentRollout] = []
        bootstraps: list[_Bootstrap] = []
        for group_step in group_steps:
            self._record_outcomes(group_step, finished, bootstraps)
        agents = [agent for group_step in group_steps for agent in group_step.agents]
        self._infer(group_steps, [self._current_rollout(agent, snapshots_in_use) for agent in agents], bootstraps)
        by_snapshot = defaultdict(list)
        for rollout in sorted(finished, key=lambda rollout: rollout.version):
            by_snapshot[rollout.snapshot].append(rollout)
        for rollouts in by_snapshot.values():
            self._train(rollouts)

    def _record_outcomes(
        self, group_step: GroupStep, finished: list[_AgentRollout], bootstraps: list[_Bootstrap]
    ) -> None:
        """Add the step to each agent's rollout, and append the rollouts that it ends to the two lists."""
        if group_step.transitions is None:  # The group has started new episodes.
            for agent in group_step.agents:
                self._rollouts.pop(agent, None)
            return
        transitions = flat_view(group_step.transitions)
        self._normaliser.track_rewards(transitions, group_step.agents)
        rewards = self._normaliser.normalise_rewards(transitions["rewards"]).tolist()
        outcomes = zip(rewards, transitions["discounts"].tolist(), transitions["continues"].tolist(), strict=True)
        for index, (agent, outcome) in enumerate(zip(group_step.agents, outcomes, strict=True)):
            rollout = self._rollouts[agent]
            rollout.outcomes.append(outcome)
            _, discount, continues = outcome
            if len(rollout.outcomes) == rollout.length or not continues:
                finished.append(rollout)
                self._rollouts[agent] = _AgentRollout(self._rollout_length)
                if discount:
                    bootstraps.append((rollout, transitions["next_observations"][index]))
        self._uncounted_steps += len(transitions)
        if group_step.episodes:
            self._progress.record_episodes(group_step.episodes, self._spec.settings.stats_window_size)

    def _current_rollout(self, agent: int, snapshots_in_use: set[int]) -> _AgentRollout:
        """A new rollout gets a snapshot of the newest weights."""
        rollout = self._rollouts.get(agent)
        if rollout is None:
            # The first rollouts differ in length, so that the agents do not all ask to be trained at the same step.
            length = self._rollout_length - agent * self._rollout_length // self._config.envs
            rollout = self._rollouts[agent] = _AgentRollout(length)
        if rollout.snapshot == _UNASSIGNED:
            version = self._server.updates
            if self._newest_version != version:
                free_snapshots = set(range(len(snapshots_in_use) + 1)) - snapshots_in_use
                self._newest_snapshot, self._newest_version = min(free_snapshots), version
                self._server.save_snapshot(self._newest_snapshot)
            rollout.snapshot, rollout.version = self._newest_snapshot, self._newest_version
        return rollout

    def _infer(self, group_steps: list[GroupStep], rollouts: list[_AgentRollout], bootstraps: list[_Bootstrap]) -> None:
        """One forward pass gives each rollout its next action, and each bootstrap its value."""
        count = len(rollouts)  # The first observations are the rollouts', and the rest are the bootstraps'.
        batches = [group_step.observations for group_step in group_steps]
        observations = np.concatenate(batches + [observation[None] for _, observation in bootstraps])
        self._normaliser.track_observations(observations[:count])
        observations = self._normaliser.normalise_observations(observations)
        snapshots = [rollout.snapshot for rollout in rollouts] + [rollout.snapshot for rollout, _ in bootstraps]
        outputs = self._server.forward_with_snapshots(np.array(snapshots, np.int32), observations)

        actions = acting.sample(self._config, outputs[:count], observations[:count], self._actions_sampled)
        start = 0
        for group_step in group_steps:
            end = start + len(group_step.agents)
            self._env_groups.send(group_step.group, actions[start:end])
            start = end

        values = outputs[:, -1].tolist()
        for rollout, observation, action, value in zip(rollouts, observations, actions, values, strict=False):
            rollout.decisions.append((observation, action, value))
        for (rollout, _), value in zip(bootstraps, values[count:], strict=True):
            rollout.last_value = value
        self._actions_sampled += count
        self._counts["inferences"] += len(observations)
        self._counts["batches"] += 1

    def _train(self, rollouts: list[_AgentRollout]) -> None:
        """Make one update from rollouts that share a snapshot."""
        config = self._config
        decisions = [decision for rollout in rollouts for decision in rollout.decisions]
        observations, actions, values = (np.array(column, np.float32) for column in zip(*decisions, strict=True))
        estimates = [advantage for rollout in rollouts for advantage in rollout.compute_gae(config.gae_lambda)]
        advantages = np.array(estimates, np.float32)
        returns = advantages + values
        if config.normalize_advantage and len(advantages) > 1:
            advantages = (advantages - advantages.mean()) / (advantages.std(ddof=1) + 1e-8)
        lag = self._server.updates - rollouts[0].version
        batch = Minibatch(observations, actions, advantages, returns, values, np.zeros_like(values))
        self._server.train_with_snapshot(rollouts[0].snapshot, batch, fraction_done(self._spec, self._progress))
        self._counts.update(updates=1, trained=len(values), lag=len(values) * lag)
        self.staleness = self.staleness.plus(len(values), lag)
