"""Actor, replay and learner in one loop. The order of its steps is Stable-Baselines3's.

The settings lay out a plan of what happens at each step. This loop follows it with Python's environments, and the
kernel follows the same plan with its own.
"""

import math
from time import perf_counter
from typing import cast

import numpy as np

from triga.core.spec import Spec
from triga.kernels import random_numbers
from triga.kernels.interfaces import STEP_PLAN_DTYPE, Agent, CompiledEnvAgent, StepPlan
from triga.workers.envs.vec_env import Episode, VecEnv
from triga.workers.training.plans import build_plan, end_round_of_episodes, fraction_done, limit_updates
from triga.workers.training.progress import Progress, StopRequest


class FusedLoop:
    def __init__(self, spec: Spec, seed: int, agent: Agent, envs: VecEnv | None, progress: Progress) -> None:
        """Without `envs`, the agent is a Player."""
        self._settings = spec.settings
        self._spec = spec
        self._seed = seed
        self._agent = agent
        self._envs = envs
        self._progress = progress
        self._deadline = math.inf
        self._plan: StepPlan = np.zeros(0, STEP_PLAN_DTYPE)  # from the current step on

    def reset_envs(self) -> None:
        """New episodes. A resumed run starts with them too, unless its environments are in the kernel."""
        step, copies = self._progress.step, self._settings.n_envs
        if self._envs:
            first = random_numbers.bits(self._seed, random_numbers.Stream.ENVIRONMENT, step, 0)
            self._envs.reset([(first + index) % 2**32 for index in range(copies)], step // copies)
        else:
            cast(CompiledEnvAgent, self._agent).reset(step)

    def advance(self, until: int, stop: StopRequest, deadline: float = math.inf) -> None:
        """Train until the step is `until` or just past it, a stop is requested, or perf_counter is at `deadline`."""
        progress, agent, self._deadline = self._progress, self._agent, deadline
        while not stop.requested and perf_counter() < deadline and (progress.owed_updates or progress.step < until):
            if progress.owed_updates:
                updates = min(progress.owed_updates, agent.updates_at_once)
                agent.learn(updates, fraction_done(self._spec, progress))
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
            self._plan = build_plan(self._spec, progress.step, refill_until=progress.refill_until)
        plan, owed = limit_updates(
            self._plan[: -((progress.step - until) // settings.n_envs)], self._agent.updates_at_once
        )

        per_round = settings.episodes_per_round
        episodes = per_round - progress.episodes % per_round if per_round else 2**31
        began = progress.step
        if self._envs:
            ended = self._follow(plan, self._envs, episodes, stop)
        else:
            done, log = cast(CompiledEnvAgent, self._agent).play(plan, progress.step, episodes)
            progress.step += done * settings.n_envs
            ended = [Episode(total, int(length)) for total, length in log]
        done = (progress.step - began) // settings.n_envs
        self._plan = self._plan[done:]
        progress.record_episodes(ended, settings.stats_window_size)
        if len(ended) == episodes:
            end_round_of_episodes(settings, progress)
        elif done == len(plan):
            progress.owed_updates = owed

    def _follow(self, plan: StepPlan, envs: VecEnv, episodes: int, stop: StopRequest) -> list[Episode]:
        # Locals, because this loop's own cost is a tenth of a small run.
        agent, progress, copies = self._agent, self._progress, self._settings.n_envs
        act, insert, step, observations, rows, ended = (
            agent.act, agent.insert, envs.step, envs.observations, envs.transitions, envs.episodes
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
