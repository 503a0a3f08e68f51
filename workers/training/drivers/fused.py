"""The fused driver: actor, replay and learner in one loop, with the steps in Stable-Baselines3's order.

The algorithm's settings give a plan of what happens at each step. The loop here follows it with Python environments,
and the kernel follows the same plan with a compiled environment.
"""

import math
from time import perf_counter
from typing import TYPE_CHECKING, cast

import numpy as np

from triga.core.spec import Spec
from triga.kernels.interfaces import STEP_PLAN_DTYPE, Agent, CompiledEnvAgent, StepPlan
from triga.workers.backends.interface import Backend
from triga.workers.backends.selection import BackendChoice, create_with_fallback
from triga.workers.envs.compiled import CompiledEnvChoice
from triga.workers.envs.info_metrics import InfoMeans
from triga.workers.envs.vec_env import Episode, VecEnv
from triga.workers.training import env_setup
from triga.workers.training.drivers.backend_setup import choose_learner_backend, choose_threads, log_agent_remarks
from triga.workers.training.drivers.base import DriverContext, DriverSetup
from triga.workers.training.hindsight_setup import HindsightSetup
from triga.workers.training.plans import build_plan, end_round_of_episodes, fraction_done, limit_updates
from triga.workers.training.progress import Progress, StopRequest

if TYPE_CHECKING:
    from triga.kernels.opencl.batched import BatchSlot

_NO_EPISODE_LIMIT = 2**31


class FusedDriver:
    def __init__(
        self, context: DriverContext, choice: BackendChoice | None = None, slot: "BatchSlot | None" = None
    ) -> None:
        job, config = context.job, context.config
        self._context = context
        self._slot = slot
        self._envs: VecEnv | None = None
        self._hindsight = HindsightSetup(job.spec, config, context.instances)
        own_config = self._hindsight.learner_config
        choice = choice or choose_learner_backend(job, own_config)
        choice, (threads, env_choice) = create_with_fallback(choice, own_config, job.device, self._create_agent)
        compiled_env, reason = env_choice
        is_compiled = compiled_env is not None
        if is_compiled:
            context.instances.open_for_training(config, is_compiled=True)
        log_agent_remarks(self._agent, context.log)
        infos = self._envs.infos if self._envs else InfoMeans()
        self.setup = DriverSetup(self._agent, choice, threads, infos, is_compiled, reason, agent_has_envs=is_compiled)

    def _create_agent(self, backend: Backend) -> tuple[int, CompiledEnvChoice]:
        """Returns the agent's threads and environment. If opencl fails its check, this is called again for torch."""
        context, job, config = self._context, self._context.job, self._context.config
        if self._slot and backend.name != "opencl":
            self._slot.leave()
            self._slot = None
        env_choice = env_setup.choose_compiled_env(job.spec, context.instances.first, backend.name)
        compiled_env = env_choice.compiled_env
        if not (compiled_env or self._envs):
            self._envs = context.instances.open_for_training(config, is_compiled=False)
        threads = choose_threads(context, backend, compiled_env is not None)
        address = job.device.addresses[backend.name]
        agent = backend.create_agent(self._hindsight.learner_config, address, threads, compiled_env, self._slot)
        self._agent = self._hindsight.wrap(agent, context.log.info, context.log.warn)
        return threads, env_choice

    def set_level(self, level: int) -> None:
        assert self._envs
        self._envs.set_level(level)

    def start(self, progress: Progress, restored_episodes: bool) -> None:
        job = self._context.job
        self._loop = FusedLoop(job.spec, job.seed, self._agent, self._envs, progress)
        if not restored_episodes:
            self._loop.reset_envs()

    def advance(self, until: int, deadline: float) -> None:
        self._loop.advance(until, self._context.stop, deadline)

    def take_metrics(self, seconds: float) -> dict[str, float]:
        return {}

    def finish(self, evaluates_next: bool) -> None:
        pass


class FusedLoop:
    """Follows the plan with one agent. Without `envs`, the agent must be a CompiledEnvAgent."""

    def __init__(self, spec: Spec, seed: int, agent: Agent, envs: VecEnv | None, progress: Progress) -> None:
        self._settings = spec.settings
        self._spec = spec
        self._seed = seed
        self._agent = agent
        self._envs = envs
        self._progress = progress
        self._plan: StepPlan = np.zeros(0, STEP_PLAN_DTYPE)  # It starts at the current step.

    def reset_envs(self) -> None:
        step, n_envs = self._progress.step, self._settings.n_envs
        if self._envs:
            self._envs.reset(env_setup.env_seeds(self._seed, step, n_envs), step // n_envs)
        else:
            cast(CompiledEnvAgent, self._agent).reset(step)

    def advance(self, until: int, stop: StopRequest, deadline: float = math.inf) -> None:
        progress, agent = self._progress, self._agent
        while not stop.requested and perf_counter() < deadline and (progress.owed_updates or progress.step < until):
            if progress.owed_updates:
                updates = min(progress.owed_updates, agent.updates_at_once)
                agent.learn(updates, fraction_done(self._spec, progress))
                agent.finish()
                progress.owed_updates -= updates
            else:
                self._follow_plan(until, stop, deadline)
        agent.finish()
        progress.updates = agent.updates

    def _follow_plan(self, until: int, stop: StopRequest, deadline: float) -> None:
        """Take as many steps as the agent may in one call. A round with too many updates for that is left owed."""
        settings, progress = self._settings, self._progress
        if not len(self._plan):
            self._plan = build_plan(self._spec, progress.step, refill_until=progress.refill_until)
        entries = math.ceil((until - progress.step) / settings.n_envs)
        plan, owed_updates = limit_updates(self._plan[:entries], self._agent.updates_at_once)

        per_round = settings.episodes_per_round
        max_episodes = per_round - progress.episodes % per_round if per_round else _NO_EPISODE_LIMIT
        first_step = progress.step
        if self._envs:
            episodes = self._step_python_envs(plan, self._envs, max_episodes, stop, deadline)
        else:
            episodes = self._step_compiled_envs(plan, max_episodes)
        entries_done = (progress.step - first_step) // settings.n_envs
        self._plan = self._plan[entries_done:]
        progress.record_episodes(episodes, settings.stats_window_size)
        if len(episodes) == max_episodes:
            end_round_of_episodes(settings, progress)
        elif entries_done == len(plan):
            progress.owed_updates = owed_updates

    def _step_compiled_envs(self, plan: StepPlan, max_episodes: int) -> list[Episode]:
        entries_done, ended = cast(CompiledEnvAgent, self._agent).play(plan, self._progress.step, max_episodes)
        self._progress.step += entries_done * self._settings.n_envs
        return [Episode(episode_return, int(length)) for episode_return, length in ended]

    def _step_python_envs(
        self, plan: StepPlan, envs: VecEnv, max_episodes: int, stop: StopRequest, deadline: float
    ) -> list[Episode]:
        # Attributes are read into locals, because this loop's own cost is a tenth of a small run.
        agent, progress, n_envs = self._agent, self._progress, self._settings.n_envs
        act, insert, step = agent.act, agent.insert, envs.step
        observations, transitions, episodes = envs.observations, envs.transitions, envs.episodes
        episodes.clear()
        for should_update_target, updates, exploration, fraction in plan.tolist():
            step(act(observations, progress.step, exploration))
            insert(transitions)
            progress.step += n_envs
            if should_update_target:
                agent.update_target()
            if updates:
                agent.learn(updates, fraction)
            if stop.requested or len(episodes) >= max_episodes or perf_counter() > deadline:
                break
        return episodes
