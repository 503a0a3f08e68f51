"""Actor, replay and learner in one loop. The order of its steps is Stable-Baselines3's.

The settings lay out a plan of what happens at each step. This loop follows it with Python's environments, and the
kernel follows the same plan with its own.
"""

import math
from time import perf_counter
from typing import cast

import numpy as np

from triga.kernels import draws
from triga.kernels.interfaces import PLAN, Agent, Plan, Player
from triga.workers.envs.vector import Episode, Vector
from triga.workers.roles.progress import Progress, StopRequest
from triga.workers.spec import Spec

_STEPS_PLANNED = 8192  # of all environments together; the kernel plays them in some tens of milliseconds


class FusedLoop:
    def __init__(self, spec: Spec, seed: int, agent: Agent, envs: Vector | None, progress: Progress) -> None:
        """Without `envs`, the agent is a Player."""
        self._settings = spec.settings
        self._steps = spec.steps
        self._seed = seed
        self._agent = agent
        self._envs = envs
        self._progress = progress
        self._deadline = math.inf
        self._plan: Plan = np.zeros(0, PLAN)  # from the current step on

    def begin(self) -> None:
        """New episodes. A resumed run starts with them too, unless its environments are in the kernel."""
        step, copies = self._progress.step, self._settings.n_envs
        if self._envs:
            first = draws.bits(self._seed, draws.Stream.ENVIRONMENT, step, 0)
            self._envs.reset([(first + index) % 2**32 for index in range(copies)], step // copies)
        else:
            cast(Player, self._agent).reset(step)

    def share_done(self) -> float:
        return min(1.0, self._progress.step / self._steps)

    def advance(self, until: int, stop: StopRequest, deadline: float = math.inf) -> None:
        """Train until the step is `until` or just past it, a stop is requested, or perf_counter is at `deadline`."""
        progress, agent, self._deadline = self._progress, self._agent, deadline
        while not stop.requested and perf_counter() < deadline and (progress.owed_updates or progress.step < until):
            if progress.owed_updates:
                updates = min(progress.owed_updates, agent.updates_at_once)
                agent.learn(updates, self.share_done())
                agent.finish()
                progress.owed_updates -= updates
            else:
                self._play(until, stop)
        agent.finish()
        progress.updates = agent.updates

    def _play(self, until: int, stop: StopRequest) -> None:
        """As far as one call may. A round that is too long for it is left owed."""
        settings, progress = self._settings, self._progress
        if not len(self._plan):
            self._plan = self._new_plan()
        plan = self._plan[: -((progress.step - until) // settings.n_envs)]
        fitting = int(plan["updates"].cumsum().searchsorted(self._agent.updates_at_once, "right"))
        owed = 0
        if fitting < len(plan):
            plan = plan[: fitting + 1].copy()
            owed, plan["updates"][-1] = int(plan["updates"][-1]), 0

        per_round = settings.episodes_per_round
        episodes = per_round - progress.episodes % per_round if per_round else 2**31
        began = progress.step
        if self._envs:
            ended = self._follow(plan, self._envs, episodes, stop)
        else:
            done, log = cast(Player, self._agent).play(plan, progress.step, episodes)
            progress.step += done * settings.n_envs
            ended = [Episode(total, int(length)) for total, length in log]
        done = (progress.step - began) // settings.n_envs
        self._plan = self._plan[done:]
        progress.end_episodes(ended, settings.stats_window_size)
        if len(ended) == episodes:
            if progress.step > max(getattr(settings, "learning_starts", 0), progress.refill_until):
                progress.owed_updates = settings.updates_after(progress.step - progress.round_began)
            progress.round_began = progress.step
        elif done == len(plan):
            progress.owed_updates = owed

    def _follow(self, plan: Plan, envs: Vector, episodes: int, stop: StopRequest) -> list[Episode]:
        # Locals, because this loop's own cost is a tenth of a small run.
        agent, progress, copies = self._agent, self._progress, self._settings.n_envs
        act, insert, step, observations, rows, ended = (
            agent.act, agent.insert, envs.step, envs.observations, envs.rows, envs.episodes
        )  # fmt: skip
        ended.clear()
        for updates_target, updates, exploration, share in plan.tolist():
            step(act(observations, progress.step, exploration))
            insert(rows)
            progress.step += copies
            if updates_target:
                agent.update_target()
            if updates:
                agent.learn(updates, share)
            if stop.requested or len(ended) >= episodes or perf_counter() > self._deadline:
                break
        return ended

    def _new_plan(self) -> Plan:
        settings, progress = self._settings, self._progress
        steps = np.arange(progress.step, progress.step + _STEPS_PLANNED, settings.n_envs)
        plan = np.zeros(len(steps), PLAN)
        plan["progress"] = np.minimum(1, (steps + settings.n_envs) / self._steps)
        settings.fill_plan(plan, steps, self._steps)
        plan["updates"][steps + settings.n_envs <= progress.refill_until] = 0
        return plan
