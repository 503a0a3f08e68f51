"""A split run from start to end, as its learner leads it."""

import time
from dataclasses import replace
from typing import Any, NamedTuple

from triga.kernels.config import OffPolicyConfig
from triga.kernels.interfaces import State
from triga.workers.envs.adapter import Environment
from triga.workers.links.parcels import Parcel
from triga.workers.protocol import Started
from triga.workers.roles.evaluator import Scores
from triga.workers.roles.lead.crew import Member
from triga.workers.roles.lead.crewed import CrewedRun
from triga.workers.roles.lead.learning import Learning, learning_config
from triga.workers.roles.lead.limiter import Limiter, copies_of
from triga.workers.roles.lead.loop import SplitLoop
from triga.workers.roles.lead.shards import Shards
from triga.workers.roles.lead.steward import Engine, Steward
from triga.workers.roles.lead.team import Team
from triga.workers.roles.progress import Progress
from triga.workers.roles.run import Loop

_SCORES_AT_A_STOP_SECONDS = 10.0


class _Trial(NamedTuple):
    """An evaluation that its role has not answered yet."""

    weights: State
    then: Progress


class LeadRun(CrewedRun):
    _trial: _Trial | None = None
    _trial_is_with = 0  # which of the evaluator's tenants

    def _make_agent(self, env: Environment) -> tuple[Started, bool]:
        job, config, cast, crew = self.job, self.config, self.job.cast, self._gather_crew()
        assert cast
        self._shards = Shards(config, crew) if isinstance(config, OffPolicyConfig) and crew.of("replay") else None
        crew.brief_for = lambda member: self._brief(member, env)
        self._open_doors()

        is_team = bool(crew.of("learner"))
        own = learning_config(config, self._shards.most_batches if self._shards else 0, is_team)
        choice = self._choose(own)
        backend, address = choice.backend, job.device.addresses[choice.backend.name]
        most = 1 if is_team else backend.threads(own, address, job.threads, 1)
        self._engine = Engine(backend, own, address, threads := min(most, cast.seat.threads), most)
        self._tell_remarks(agent := backend.agent(own, address, threads))
        crew.await_all(lambda member: member.ready)
        self.agent = self._learning = Learning(
            config, agent, self._shards, Team(agent, config, crew) if is_team else None
        )

        actors = [member.ready for member in crew.of("actor") if member.ready]
        outside = next((ready for ready in actors if not ready["native_env"]), actors[0])
        return self._started(choice, threads, outside["native_env"], outside["native_env_reason"]), False

    def _brief(self, member: Member, env: Environment) -> dict[str, Any] | None:
        """None until the roles that it must dial have said where they are."""
        config, crew, seat = self.config, self.crew, member.seat
        if seat.role == "actor":
            shards = [shard.endpoint for shard in crew.of("replay")]
            copies = copies_of(config, len(crew.of("actor")))[seat.number - 1]
            return {"copies": copies, "shards": shards, "spaces": env.spaces.model_dump()} if all(shards) else None
        if not (seat.role in ("replay", "sum_tree") and self._shards and isinstance(config, OffPolicyConfig)):
            return {"spaces": env.spaces.model_dump()}
        capacity, priorities = self._shards.capacities[seat.number - 1], config.priorities
        tree = next((tree for tree in crew.of("sum_tree") if tree.seat.number == seat.number), None)
        if tree and not tree.endpoint:
            return None
        return {
            "capacity": capacity,
            "row_size": config.row_size,
            "framing": config.framing,
            "tree": priorities and (capacity, priorities.alpha, priorities.epsilon),
            "tree_at": tree and tree.endpoint,
            "is_one_of_several": len(crew.of("replay")) > 1,
        }

    def _make_loop(self) -> Loop:
        assert self.job.cast
        crew, learning, progress = self.crew, self._learning, self.progress
        if self._shards:
            self._shards.begin_at(learning.updates)
        crew.listen()
        limiter = Limiter(self.spec, self.config, crew, learning, self._shards, progress, self.infos)
        self._steward = Steward(self.job.cast, self._engine, crew, learning, limiter, progress, self.emit)
        self.cleanup.callback(self._steward.close)
        return SplitLoop(self.spec, learning, limiter, progress, self._between_slices)

    def _between_slices(self) -> None:
        self._steward.look()
        if self._trial:
            self._tend_trial(self._trial)

    def _other_metrics(self, seconds: float) -> dict[str, float]:
        return super()._other_metrics(seconds) | self._steward.metrics()

    def _checkpoint_if_due(self) -> None:
        """Not while scores are awaited, which a restart from it would leave out of the curve."""
        waited = self.crew.waited
        if not self._trial:
            super()._checkpoint_if_due()
        self.crew.waited = waited
        self._steward.resume()

    def _evaluate(self) -> None:
        progress, waited = self.progress, self.crew.waited
        if progress.step >= self._last_step:
            self._steward.sum_up()
            self.crew.dismiss("actor")  # a simulator may allow one instance at a time
        if not self.crew.of("evaluator"):
            super()._evaluate()
        elif self._await_scores():
            self._checkpoint_if_due()
            self._trial, self._trial_is_with = _Trial(self.archive.policy(progress), replace(progress)), 0
            self._tend_trial(self._trial)
            if progress.step < self._last_step:
                progress.evaluated_at = progress.step
            else:
                self._await_scores()
        self.crew.waited = waited

    def _before_last_checkpoint(self) -> None:
        if self.progress.step < self._last_step:
            self._steward.sum_up()
        deadline = time.monotonic() + _SCORES_AT_A_STOP_SECONDS
        while self._trial and self.crew.of("evaluator")[0].link and time.monotonic() < deadline:
            self.crew.wait_on()
            self._tend_trial(self._trial)

    def _await_scores(self) -> bool:
        """False if a stop came first."""
        while self._trial and not self.stop.requested:
            self.crew.wait_on(*self.crew.of("evaluator"))
            self._tend_trial(self._trial)
        return not self._trial

    def _tend_trial(self, trial: _Trial) -> None:
        (evaluator,) = self.crew.of("evaluator")
        if answers := evaluator.answers["scores"]:
            self._trial, self.progress.evaluated_at = None, trial.then.step
            self._note_scores(Scores(**answers.popleft().facts), trial.weights, trial.then)
        elif evaluator.ready and self._trial_is_with != evaluator.tenants:
            self._trial_is_with = evaluator.tenants
            facts = {"step": self._episodes_at(trial.then.step), "longest": trial.then.longest_episode}
            self.crew.send(evaluator, Parcel("trial", facts, trial.weights))
