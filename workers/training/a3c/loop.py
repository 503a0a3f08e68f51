"""The loop that serves A3C's agents.

Two queues lead to the device. Every inference request that waits is answered as one batch, and its actions leave
before any training starts. Then the training requests that share a snapshot are trained as one batch, while the
environments step.
"""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from time import perf_counter

import numpy as np

from triga.core.spec import Spec
from triga.kernels import acting, random_numbers
from triga.kernels.config import OnPolicyConfig
from triga.kernels.interfaces import A3cServer, Floats, Minibatch, StateDict
from triga.kernels.normaliser import Normaliser
from triga.kernels.replay.layout import columns
from triga.workers.training.a3c.env_groups import EnvGroups, GroupStep
from triga.workers.training.plans import fraction_done
from triga.workers.training.progress import Progress, StopRequest


class SharedModel:
    """What the agents have in common, which is what a checkpoint keeps. Unfinished segments are not."""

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
    """An agent's steps with one snapshot."""

    snapshot: int
    version: int  # the updates that the shared weights had had
    length: int
    choices: list[tuple[Floats, Floats, float]] = field(default_factory=list)  # observation, action, value
    outcomes: list[list[float]] = field(default_factory=list)  # reward, discount, and whether the episode went on
    last_value: float = 0.0


class A3cLoop:
    def __init__(
        self, spec: Spec, config: OnPolicyConfig, shared: SharedModel, stables: EnvGroups, progress: Progress
    ) -> None:
        self._spec, self._config, self._stables, self._progress = spec, config, stables, progress
        self._server, self._normaliser = shared.server, shared.normaliser
        self._length = config.capacity // config.envs
        self._segments: dict[int, _AgentRollout] = {}  # by agent
        self._newest = (-1, -1)  # snapshot and version
        self._asked, self._uncounted = progress.step, 0
        self._tally: Counter[str] = Counter()
        self._tallied_at = progress.seconds
        self.lag = [0.0, 0.0]  # in updates, summed over the steps that were trained on, and those steps
        first = random_numbers.bits(config.seed, random_numbers.Stream.ENVIRONMENT, progress.step, 0)
        stables.begin([(first + agent) % 2**32 for agent in range(config.envs)], progress.step // config.envs)

    def advance(self, until: int, stop: StopRequest, deadline: float = math.inf) -> None:
        progress, agents = self._progress, self._config.envs
        while not stop.requested and perf_counter() < deadline and progress.step < until:
            if self._uncounted < agents and (arrivals := self._stables.receive()):
                self._serve(arrivals)
            if self._uncounted >= agents:  # so that points and the end fall on the same steps in every run
                progress.step, self._uncounted = progress.step + agents, self._uncounted - agents
        progress.updates = self._server.updates

    def metrics(self, seconds: float) -> dict[str, float]:
        """Since the last call. `seconds` is the run's time of training."""
        tally, self._tally, spent, self._tallied_at = self._tally, Counter(), seconds - self._tallied_at, seconds
        ratios = {
            "time/inferences_per_second": (tally["inferences"], spent),
            "train/inference_batch": (tally["inferences"], tally["batches"]),
            "train/training_batch": (tally["trained"], tally["updates"]),
            "train/policy_lag": (tally["lag"], tally["trained"]),
        }
        return {name: total / count for name, (total, count) in ratios.items() if count > 0}

    def _serve(self, arrivals: list[GroupStep]) -> None:
        in_use = {segment.snapshot for segment in self._segments.values()}
        training: list[_AgentRollout] = []
        unvalued: list[tuple[_AgentRollout, Floats]] = []  # those that end short of their episode's end
        for arrival in arrivals:
            self._take_in(arrival, training, unvalued)
        segments = [self._segment_of(agent, in_use) for arrival in arrivals for agent in arrival.agents]
        self._infer(arrivals, segments, unvalued)
        by_snapshot = defaultdict(list)
        for segment in sorted(training, key=lambda segment: segment.version):
            by_snapshot[segment.snapshot].append(segment)
        for together in by_snapshot.values():
            self._train(together)

    def _take_in(
        self, arrival: GroupStep, training: list[_AgentRollout], unvalued: list[tuple[_AgentRollout, Floats]]
    ) -> None:
        if arrival.rows is None:
            for agent in arrival.agents:
                self._segments.pop(agent, None)
            return
        step, ends = columns(arrival.rows, self._config.observation_size), arrival.rows[:, -3:].copy()
        self._normaliser.track_rewards(step, arrival.agents)
        ends[:, 0] = self._normaliser.normalise_rewards(step.rewards)
        for place, (agent, outcome) in enumerate(zip(arrival.agents, ends.tolist(), strict=True)):
            (segment := self._segments[agent]).outcomes.append(outcome)
            _, discount, continues = outcome
            if len(segment.outcomes) == segment.length or not continues:
                training.append(segment)
                self._segments[agent] = _AgentRollout(-1, -1, self._length)
                if discount:
                    unvalued.append((segment, step.next_observations[place]))
        self._uncounted += len(ends)
        if arrival.episodes:
            self._progress.record_episodes(arrival.episodes, self._spec.settings.stats_window_size)

    def _segment_of(self, agent: int, in_use: set[int]) -> _AgentRollout:
        """A new one takes the newest weights. The first ones differ in length, so that agents do not move as one."""
        if not (segment := self._segments.get(agent)):
            length = self._length - agent * self._length // self._config.envs
            segment = self._segments[agent] = _AgentRollout(-1, -1, length)
        if segment.snapshot < 0:
            if self._newest[1] != (version := self._server.updates):
                self._newest = min(set(range(len(in_use) + 1)) - in_use), version
                self._server.save_snapshot(self._newest[0])
            segment.snapshot, segment.version = self._newest
        return segment

    def _infer(
        self, arrivals: list[GroupStep], segments: list[_AgentRollout], unvalued: list[tuple[_AgentRollout, Floats]]
    ) -> None:
        count = len(segments)
        seen = np.concatenate([*(arrival.observations for arrival in arrivals), *(it[None] for _, it in unvalued)])
        self._normaliser.track_observations(seen[:count])
        seen = self._normaliser.normalise_observations(seen)
        snapshots = np.array([it.snapshot for it in (*segments, *(it for it, _ in unvalued))], np.int32)
        appraisals = self._server.forward_with_snapshots(snapshots, seen)
        actions, first = acting.sample(self._config, appraisals[:count], seen[:count], self._asked), 0
        for arrival in arrivals:
            self._stables.send(arrival.group, actions[first : (first := first + len(arrival.agents))])
        values = appraisals[:, -1].tolist()
        for segment, *choice in zip(segments, seen, actions, values, strict=False):
            segment.choices.append(tuple(choice))
        for (segment, _), value in zip(unvalued, values[count:], strict=True):
            segment.last_value = value
        self._asked += count
        self._tally["inferences"] += len(seen)
        self._tally["batches"] += 1

    def _train(self, segments: list[_AgentRollout]) -> None:
        config, estimates = self._config, list[float]()
        for segment in segments:
            advantage, following, own = 0.0, segment.last_value, []
            for (_, _, value), (reward, discount, _) in zip(segment.choices[::-1], segment.outcomes[::-1], strict=True):
                advantage = reward + discount * (following + config.gae_lambda * advantage) - value
                following = value
                own.append(advantage)
            estimates += own[::-1]
        played = zip(*(choice for segment in segments for choice in segment.choices), strict=True)
        observations, actions, values = (np.array(column, np.float32) for column in played)
        advantages = np.array(estimates, np.float32)
        returns = advantages + values
        if config.normalize_advantage and len(advantages) > 1:
            advantages = (advantages - advantages.mean()) / (advantages.std(ddof=1) + 1e-8)
        lag = len(values) * (self._server.updates - segments[0].version)
        batch = Minibatch(observations, actions, advantages, returns, values, np.zeros_like(values))
        self._server.train_with_snapshot(segments[0].snapshot, batch, fraction_done(self._spec, self._progress))
        self._tally.update(updates=1, trained=len(values), lag=lag)
        self.lag = [self.lag[0] + lag, self.lag[1] + len(values)]
