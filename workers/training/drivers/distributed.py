"""A split run from start to end, as its learner leads it."""

import time
from dataclasses import replace
from typing import Any, NamedTuple

from triga.core.protocol import Started
from triga.kernels.config import OffPolicyConfig
from triga.kernels.interfaces import StateDict
from triga.workers.envs.adapter import EnvAdapter
from triga.workers.policies.evaluation import EvaluationResult
from triga.workers.training.coordinator.data_parallel import DataParallelLearner
from triga.workers.training.coordinator.learner import DistributedLearner, learner_config
from triga.workers.training.coordinator.learner_loop import LearnerLoop
from triga.workers.training.coordinator.monitor import AgentOptions, RoleMonitor
from triga.workers.training.coordinator.rate_limiter import RateLimiter, envs_per_actor
from triga.workers.training.coordinator.remote_roles import Peer
from triga.workers.training.coordinator.sharded_replay import ShardedReplay
from triga.workers.training.coordinator.startup import CrewedRun
from triga.workers.training.progress import Progress
from triga.workers.training.trainer import Loop
from triga.workers.training.transport.packets import Packet

_SCORES_AT_A_STOP_SECONDS = 10.0


class _Trial(NamedTuple):
    """An evaluation that its role has not answered yet."""

    weights: StateDict
    then: Progress


class LeadRun(CrewedRun):
    _trial: _Trial | None = None
    _trial_is_with = 0  # which of the evaluator's tenants

    def _make_agent(self, env: EnvAdapter) -> tuple[Started, bool]:
        job, config, cast, crew = self.job, self.config, self.job.topology, self._gather_crew()
        assert cast
        self._shards = (
            ShardedReplay(config, crew) if isinstance(config, OffPolicyConfig) and crew.with_role("replay") else None
        )
        crew.setup_for = lambda member: self._brief(member, env)
        self._open_doors()

        is_team = bool(crew.with_role("learner"))
        own = learner_config(config, self._shards.max_batches if self._shards else 0, is_team)
        choice = self._choose(own)
        backend, address = choice.backend, job.device.addresses[choice.backend.name]
        most = 1 if is_team else backend.thread_count(own, address, job.threads, 1)
        self._engine = AgentOptions(backend, own, address, threads := min(most, cast.assignment.threads), most)
        self._tell_remarks(agent := backend.create_agent(own, address, threads))
        crew.wait_for_all(lambda member: member.ready)
        self.agent = self._learning = DistributedLearner(
            config, agent, self._shards, DataParallelLearner(agent, config, crew) if is_team else None
        )

        actors = [member.ready for member in crew.with_role("actor") if member.ready]
        outside = next((ready for ready in actors if not ready["native_env"]), actors[0])
        return self._started(choice, threads, outside["native_env"], outside["native_env_reason"]), False

    def _brief(self, member: Peer, env: EnvAdapter) -> dict[str, Any] | None:
        """None until the roles that it must dial have said where they are."""
        config, crew, seat = self.config, self.crew, member.assignment
        if seat.role == "actor":
            shards = [shard.endpoint for shard in crew.with_role("replay")]
            copies = envs_per_actor(config, len(crew.with_role("actor")))[seat.number - 1]
            return {"copies": copies, "shards": shards, "spaces": env.spaces.model_dump()} if all(shards) else None
        if not (seat.role in ("replay", "sum_tree") and self._shards and isinstance(config, OffPolicyConfig)):
            return {"spaces": env.spaces.model_dump()}
        capacity, priorities = self._shards.capacities[seat.number - 1], config.priorities
        tree = next((tree for tree in crew.with_role("sum_tree") if tree.assignment.number == seat.number), None)
        if tree and not tree.endpoint:
            return None
        return {
            "capacity": capacity,
            "row_size": config.transition_size,
            "framing": config.frame_layout,
            "tree": priorities and (capacity, priorities.alpha, priorities.epsilon),
            "tree_at": tree and tree.endpoint,
            "is_one_of_several": len(crew.with_role("replay")) > 1,
        }

    def _make_loop(self) -> Loop:
        assert self.job.topology
        crew, learning, progress = self.crew, self._learning, self.progress
        if self._shards:
            self._shards.begin_at(learning.updates)
        crew.poll()
        limiter = RateLimiter(self.spec, self.config, crew, learning, self._shards, progress, self.infos)
        self._steward = RoleMonitor(self.job.topology, self._engine, crew, learning, limiter, progress, self.emit)
        self.cleanup.callback(self._steward.close)
        return LearnerLoop(self.spec, learning, limiter, progress, self._between_slices)

    def _between_slices(self) -> None:
        self._steward.poll()
        if self._trial:
            self._tend_trial(self._trial)

    def _other_metrics(self, seconds: float) -> dict[str, float]:
        return super()._other_metrics(seconds) | self._steward.metrics()

    def _checkpoint_if_due(self) -> None:
        """Not while scores are awaited, which a restart from it would leave out of the curve."""
        waited = self.crew.seconds_waited
        if not self._trial:
            super()._checkpoint_if_due()
        self.crew.seconds_waited = waited
        self._steward.resume()

    def _evaluate(self) -> None:
        progress, waited = self.progress, self.crew.seconds_waited
        if progress.step >= self._last_step:
            self._steward.emit_final_statistics()
            self.crew.dismiss("actor")  # a simulator may allow one instance at a time
        if not self.crew.with_role("evaluator"):
            super()._evaluate()
        elif self._await_scores():
            self._checkpoint_if_due()
            self._trial, self._trial_is_with = _Trial(self.archive.policy_weights(progress), replace(progress)), 0
            self._tend_trial(self._trial)
            if progress.step < self._last_step:
                progress.evaluated_at = progress.step
            else:
                self._await_scores()
        self.crew.seconds_waited = waited

    def _before_last_checkpoint(self) -> None:
        if self.progress.step < self._last_step:
            self._steward.emit_final_statistics()
        deadline = time.monotonic() + _SCORES_AT_A_STOP_SECONDS
        while self._trial and self.crew.with_role("evaluator")[0].link and time.monotonic() < deadline:
            self.crew.wait_briefly()
            self._tend_trial(self._trial)

    def _await_scores(self) -> bool:
        """False if a stop came first."""
        while self._trial and not self.stop.requested:
            self.crew.wait_briefly(*self.crew.with_role("evaluator"))
            self._tend_trial(self._trial)
        return not self._trial

    def _tend_trial(self, trial: _Trial) -> None:
        (evaluator,) = self.crew.with_role("evaluator")
        if answers := evaluator.answers["scores"]:
            self._trial, self.progress.evaluated_at = None, trial.then.step
            self._note_scores(EvaluationResult(**answers.popleft().facts), trial.weights, trial.then)
        elif evaluator.ready and self._trial_is_with != evaluator.generation:
            self._trial_is_with = evaluator.generation
            facts = {"step": self._episodes_at(trial.then.step), "longest": trial.then.longest_episode}
            self.crew.send(evaluator, Packet("trial", facts, trial.weights))
