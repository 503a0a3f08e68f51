"""Actor, replay and learner in one loop, for off-policy algorithms. The order is Stable-Baselines3's."""

from triga.kernels import draws
from triga.kernels.interfaces import Agent, Floats
from triga.workers.envs.adapter import Environment
from triga.workers.envs.info import InfoMeans, success
from triga.workers.fields import schedule_ends
from triga.workers.roles.progress import Progress, StopRequest
from triga.workers.spec import Spec

# About 50 ms of a kernel on one core, so that a long round of updates still answers Stop.
_FLOPS_PER_LAUNCH = 5e9
_MOST_UPDATES_PER_LAUNCH = 256


class FusedLoop:
    def __init__(
        self, spec: Spec, seed: int, env: Environment, agent: Agent, update_flops: int, progress: Progress
    ) -> None:
        self._settings = spec.settings
        self._steps = spec.steps
        self._seed = seed
        self._env = env
        self._agent = agent
        self._progress = progress
        self._rates = schedule_ends(self._settings.learning_rate)
        self._slice = max(1, min(_MOST_UPDATES_PER_LAUNCH, int(_FLOPS_PER_LAUNCH / update_flops)))
        self._observation: Floats | None = None
        self._return = 0.0
        self._length = 0
        self.infos = InfoMeans()

    def learning_rate(self, step: int) -> float:
        first, last = self._rates
        return first + (last - first) * step / self._steps

    def advance(self, until: int, stop: StopRequest) -> None:
        """Train up to step `until`, or until a stop is requested."""
        settings, progress, agent, env = self._settings, self._progress, self._agent, self._env
        if self._observation is None:
            # An environment's state cannot be saved, so a resumed run starts a new episode.
            env.steps = progress.step
            self._observation = env.reset(draws.bits(self._seed, draws.Stream.ENVIRONMENT, progress.step, 0))
        if progress.owed_updates:
            self._learn(progress.owed_updates, stop)

        # Locals, because this loop's own cost is a tenth of a small run.
        observation, total, length, step = self._observation, self._return, self._length, progress.step
        act, insert, env_step, exploration = agent.act, agent.insert, env.step, settings.exploration
        gamma, train_freq, target_interval = (settings.gamma, settings.train_freq, settings.target_update_interval)
        steps, random_until, round_size = self._steps, settings.learning_starts, settings.updates_per_round
        learn_after = max(random_until, progress.refill_until)
        while step < until and not stop.requested:
            action = act(observation, step, 1.0 if step < random_until else exploration(step / steps))
            following, reward, terminated, truncated, info = env_step(action)
            # A truncated episode could have gone on, so its last value still counts.
            insert(observation, action, following, reward, 0.0 if terminated else gamma)
            progress.step = step = step + 1
            if step % target_interval == 0:
                agent.update_target()
            if step % train_freq == 0 and step > learn_after and round_size:
                self._learn(round_size, stop)

            total += reward
            length += 1
            if info:
                self.infos.add(info)
            if terminated or truncated:
                progress.end_episode(total, length, success(info), settings.stats_window_size)
                following, total, length = env.reset(), 0.0, 0
            observation = following
        agent.finish()
        self._observation, self._return, self._length = observation, total, length

    def _learn(self, updates: int, stop: StopRequest) -> None:
        progress = self._progress
        rate = self.learning_rate(progress.step)
        while updates > self._slice:
            if stop.requested:
                progress.owed_updates = updates
                return
            self._agent.learn(self._slice, rate)
            progress.updates += self._slice
            updates -= self._slice
        self._agent.learn(updates, rate)
        progress.updates += updates
        progress.owed_updates = 0
