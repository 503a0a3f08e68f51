"""Where the agents' environments are. A stable is some of them, which step together and wait for no other stable."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from triga.kernels.config import AgentConfig
from triga.kernels.interfaces import Floats
from triga.kernels.replay.layout import columns
from triga.workers.envs.info import InfoMeans
from triga.workers.envs.subprocess_vec_env import SubprocessVecEnv
from triga.workers.envs.vec_env import Episode, VecEnv
from triga.workers.training.coordinator.rate_limiter import envs_per_actor
from triga.workers.training.coordinator.remote_roles import Peer, RemoteRoles
from triga.workers.training.transport.packets import Packet

_LOOK_SECONDS = 0.1


class GroupStep(NamedTuple):
    group: int
    agents: range
    observations: Floats  # to act on
    rows: Floats | None  # the step that led there, or None at a fresh start
    episodes: list[Episode]


class EnvGroups(Protocol):
    def begin(self, seeds: Sequence[int], steps_each: int) -> None: ...

    def send(self, stable: int, actions: Floats) -> None: ...

    def receive(self) -> list[GroupStep]:
        """All that wait, or after a moment none. Each stable arrives once for each `send`, and once at its start."""


class LocalEnvGroup:
    """In this process, so the agents take turns, and a run repeats exactly."""

    def __init__(self, envs: VecEnv) -> None:
        self._envs = envs
        self._actions: Floats | None = None

    def begin(self, seeds: Sequence[int], steps_each: int) -> None:
        self._envs.reset(seeds, steps_each)

    def send(self, stable: int, actions: Floats) -> None:
        self._actions = actions

    def receive(self) -> list[GroupStep]:
        envs, has_stepped = self._envs, self._actions is not None
        envs.episodes.clear()
        if self._actions is not None:
            envs.step(self._actions)
        return [
            GroupStep(
                0,
                range(len(envs.transitions)),
                envs.observations,
                envs.transitions if has_stepped else None,
                envs.episodes,
            )
        ]


class ProcessEnvGroups:
    def __init__(self, envs: SubprocessVecEnv) -> None:
        self._envs = envs
        self._has_begun = False

    def begin(self, seeds: Sequence[int], steps_each: int) -> None:
        self._envs.reset(seeds, steps_each)

    def send(self, stable: int, actions: Floats) -> None:
        self._envs.send(stable, actions)

    def receive(self) -> list[GroupStep]:
        envs, arrivals = self._envs, []
        for number in envs.wait_for_steps(_LOOK_SECONDS) if self._has_begun else range(len(envs.env_slices)):
            share = envs.env_slices[number]
            episodes, rows = (envs.collect(number), envs.transitions[share]) if self._has_begun else ([], None)
            arrivals.append(GroupStep(number, range(share.start, share.stop), envs.observations[share], rows, episodes))
        self._has_begun = True
        return arrivals


class RemoteEnvGroups:
    """Each is an actor's role, on any host. One that takes a lost one's place starts new episodes."""

    def __init__(self, config: AgentConfig, crew: RemoteRoles, infos: InfoMeans) -> None:
        self._config, self._crew, self._infos = config, crew, infos
        self._members = crew.with_role("actor")
        ends = np.cumsum(copies := envs_per_actor(config, len(self._members))).tolist()
        self._agents = [range(end - count, end) for end, count in zip(ends, copies, strict=True)]
        self._begun = [0] * len(self._members)  # which of each seat's tenants
        self._seeds: Sequence[int] = ()
        crew.on_loss = lambda member: member.answers["stepped"].clear()

    def begin(self, seeds: Sequence[int], steps_each: int) -> None:
        self._seeds = seeds

    def send(self, stable: int, actions: Floats) -> None:
        if (member := self._members[stable]).generation == self._begun[stable]:
            self._crew.send(member, Packet("step", {}, {"actions": actions}))

    def receive(self) -> list[GroupStep]:
        for number, member in enumerate(self._members):
            if member.ready and member.generation != self._begun[number]:
                self._begun[number], later = member.generation, (member.generation - 1) * len(self._seeds)
                seeds = [(self._seeds[agent] + later) % 2**32 for agent in self._agents[number]]
                self._crew.send(member, Packet("begin", {"seeds": seeds}))
        self._crew.poll()
        if not any(member.answers["stepped"] for member in self._members):
            self._crew.wait_briefly(*self._members)
        return [self._arrival(number, it) for number, it in enumerate(self._members) if it.answers["stepped"]]

    def _arrival(self, number: int, member: Peer) -> GroupStep:
        _, facts, arrays = member.answers["stepped"].popleft()
        observations, rows = arrays["fresh"], arrays.get("rows")
        if rows is not None:
            step = columns(rows, self._config.observation_size)
            observations = step.next_observations.copy()
            observations[step.continues == 0] = arrays["fresh"]
        self._infos.merge(*facts["infos"])
        return GroupStep(number, self._agents[number], observations, rows, [Episode(*it) for it in facts["episodes"]])
