"""The environments of A3C's agents, in groups. A group steps together, and never waits for another group."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from triga.kernels.config import AgentConfig
from triga.kernels.interfaces import Floats
from triga.kernels.transitions import Transitions, flat_view
from triga.workers.envs.info_metrics import InfoMeans
from triga.workers.envs.subprocess_vec_env import SubprocessVecEnv
from triga.workers.envs.vec_env import Episode, VecEnv
from triga.workers.training import messages
from triga.workers.training.coordinator.rate_limiter import envs_per_actor
from triga.workers.training.coordinator.remote_roles import RemoteRoles

_WAIT_SECONDS = 0.1


class GroupStep(NamedTuple):
    group: int
    agents: range
    observations: Floats  # The agents act on these next.
    transitions: Transitions | None  # These led to the observations. There are none after a reset.
    episodes: list[Episode]


class EnvGroups(Protocol):
    def reset(self, seeds: Sequence[int], steps_per_env: int) -> None: ...

    def set_level(self, level: int) -> None: ...

    def send(self, group: int, actions: Floats) -> None: ...

    def receive(self) -> list[GroupStep]:
        """Returns the groups that wait for actions, or none after a moment. Each comes once per reset or `send`."""


class LocalEnvGroup:
    """One group in this process. The agents take turns, so a run repeats exactly."""

    def __init__(self, envs: VecEnv) -> None:
        self._envs = envs
        self._actions: Floats | None = None

    def reset(self, seeds: Sequence[int], steps_per_env: int) -> None:
        self._envs.reset(seeds, steps_per_env)

    def set_level(self, level: int) -> None:
        self._envs.set_level(level)

    def send(self, group: int, actions: Floats) -> None:
        self._actions = actions

    def receive(self) -> list[GroupStep]:
        envs, transitions = self._envs, None
        envs.episodes.clear()
        if self._actions is not None:
            envs.step(self._actions)
            transitions = envs.transitions
        return [GroupStep(0, range(len(envs.transitions)), envs.observations, transitions, envs.episodes)]


class ProcessEnvGroups:
    """A group for each subprocess of a vector environment."""

    def __init__(self, envs: SubprocessVecEnv) -> None:
        self._envs = envs
        self._has_reported_reset = False

    def reset(self, seeds: Sequence[int], steps_per_env: int) -> None:
        self._envs.reset(seeds, steps_per_env)

    def set_level(self, level: int) -> None:
        self._envs.set_level(level)

    def send(self, group: int, actions: Floats) -> None:
        self._envs.send(group, actions)

    def receive(self) -> list[GroupStep]:
        envs, steps = self._envs, []
        groups = envs.wait_for_steps(_WAIT_SECONDS) if self._has_reported_reset else range(len(envs.env_slices))
        for group in groups:
            own, episodes, transitions = envs.env_slices[group], [], None
            if self._has_reported_reset:
                episodes, transitions = envs.collect(group), envs.transitions[own]
            steps.append(GroupStep(group, range(own.start, own.stop), envs.observations[own], transitions, episodes))
        self._has_reported_reset = True
        return steps


class RemoteEnvGroups:
    """A group for each actor role, on any host. An actor that replaces a lost one starts new episodes."""

    def __init__(self, config: AgentConfig, roles: RemoteRoles, infos: InfoMeans) -> None:
        self._roles, self._infos = roles, infos
        self._actors = roles.with_role("actor")
        counts = envs_per_actor(config, len(self._actors))
        self._agents = [range(end - count, end) for end, count in zip(np.cumsum(counts).tolist(), counts, strict=True)]
        self._reset_generations = [0] * len(self._actors)  # This is each actor's generation at its last reset.
        self._seeds: Sequence[int] = ()
        self._level = 0
        roles.on_loss = lambda actor: actor.replies.clear()

    def reset(self, seeds: Sequence[int], steps_per_env: int) -> None:
        self._seeds = seeds

    def set_level(self, level: int) -> None:
        self._level = level
        for actor, generation in zip(self._actors, self._reset_generations, strict=True):
            if actor.generation == generation:
                self._roles.send(actor, messages.SetLevel(level))

    def send(self, group: int, actions: Floats) -> None:
        actor = self._actors[group]
        if actor.generation == self._reset_generations[group]:
            self._roles.send(actor, messages.StepEnvs(actions))

    def receive(self) -> list[GroupStep]:
        for group, actor in enumerate(self._actors):
            if actor.ready and actor.generation != self._reset_generations[group]:
                self._reset_generations[group] = actor.generation
                offset = (actor.generation - 1) * len(self._seeds)
                seeds = [(self._seeds[agent] + offset) % 2**32 for agent in self._agents[group]]
                self._roles.send(actor, messages.ResetEnvs(seeds, self._level))
        self._roles.poll()
        if steps := self._take_replies():
            return steps
        self._roles.wait_briefly(*self._actors)
        return self._take_replies()

    def _take_replies(self) -> list[GroupStep]:
        steps = []
        for group, (actor, agents) in enumerate(zip(self._actors, self._agents, strict=True)):
            if reset := actor.take_reply(messages.EnvsReset):
                steps.append(GroupStep(group, agents, reset.observations, None, []))
            elif stepped := actor.take_reply(messages.EnvsStepped):
                observations = flat_view(stepped.transitions)["next_observations"].copy()
                observations[stepped.transitions["continues"] == 0] = stepped.reset_observations
                self._infos.merge(stepped.infos)
                steps.append(GroupStep(group, agents, observations, stepped.transitions, stepped.episodes))
        return steps
