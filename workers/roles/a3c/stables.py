"""Where the agents' environments are. A stable is some of them, which step together and wait for no other stable."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from triga.kernels.config import Config
from triga.kernels.interfaces import Floats
from triga.kernels.replay import columns
from triga.workers.envs.info import InfoMeans
from triga.workers.envs.processes import ProcessVector
from triga.workers.envs.vector import Episode, Vector
from triga.workers.links.parcels import Parcel
from triga.workers.roles.lead.crew import Crew, Member
from triga.workers.roles.lead.limiter import copies_of

_LOOK_SECONDS = 0.1


class Arrival(NamedTuple):
    stable: int
    agents: range
    observations: Floats  # to act on
    rows: Floats | None  # the step that led there, or None at a fresh start
    episodes: list[Episode]


class Stables(Protocol):
    def begin(self, seeds: Sequence[int], steps_each: int) -> None: ...

    def send(self, stable: int, actions: Floats) -> None: ...

    def receive(self) -> list[Arrival]:
        """All that wait, or after a moment none. Each stable arrives once for each `send`, and once at its start."""


class OneStable:
    """In this process, so the agents take turns, and a run repeats exactly."""

    def __init__(self, envs: Vector) -> None:
        self._envs = envs
        self._actions: Floats | None = None

    def begin(self, seeds: Sequence[int], steps_each: int) -> None:
        self._envs.reset(seeds, steps_each)

    def send(self, stable: int, actions: Floats) -> None:
        self._actions = actions

    def receive(self) -> list[Arrival]:
        envs, has_stepped = self._envs, self._actions is not None
        envs.episodes.clear()
        if self._actions is not None:
            envs.step(self._actions)
        return [Arrival(0, range(len(envs.rows)), envs.observations, envs.rows if has_stepped else None, envs.episodes)]


class ProcessStables:
    def __init__(self, envs: ProcessVector) -> None:
        self._envs = envs
        self._has_begun = False

    def begin(self, seeds: Sequence[int], steps_each: int) -> None:
        self._envs.reset(seeds, steps_each)

    def send(self, stable: int, actions: Floats) -> None:
        self._envs.send(stable, actions)

    def receive(self) -> list[Arrival]:
        envs, arrivals = self._envs, []
        for number in envs.answering(_LOOK_SECONDS) if self._has_begun else range(len(envs.shares)):
            share = envs.shares[number]
            episodes, rows = (envs.collect(number), envs.rows[share]) if self._has_begun else ([], None)
            arrivals.append(Arrival(number, range(share.start, share.stop), envs.observations[share], rows, episodes))
        self._has_begun = True
        return arrivals


class RemoteStables:
    """Each is an actor's role, on any host. One that takes a lost one's place starts new episodes."""

    def __init__(self, config: Config, crew: Crew, infos: InfoMeans) -> None:
        self._config, self._crew, self._infos = config, crew, infos
        self._members = crew.of("actor")
        ends = np.cumsum(copies := copies_of(config, len(self._members))).tolist()
        self._agents = [range(end - count, end) for end, count in zip(ends, copies, strict=True)]
        self._begun = [0] * len(self._members)  # which of each seat's tenants
        self._seeds: Sequence[int] = ()
        crew.on_loss = lambda member: member.answers["stepped"].clear()

    def begin(self, seeds: Sequence[int], steps_each: int) -> None:
        self._seeds = seeds

    def send(self, stable: int, actions: Floats) -> None:
        if (member := self._members[stable]).tenants == self._begun[stable]:
            self._crew.send(member, Parcel("step", {}, {"actions": actions}))

    def receive(self) -> list[Arrival]:
        for number, member in enumerate(self._members):
            if member.ready and member.tenants != self._begun[number]:
                self._begun[number], later = member.tenants, (member.tenants - 1) * len(self._seeds)
                seeds = [(self._seeds[agent] + later) % 2**32 for agent in self._agents[number]]
                self._crew.send(member, Parcel("begin", {"seeds": seeds}))
        self._crew.listen()
        if not any(member.answers["stepped"] for member in self._members):
            self._crew.wait_on(*self._members)
        return [self._arrival(number, it) for number, it in enumerate(self._members) if it.answers["stepped"]]

    def _arrival(self, number: int, member: Member) -> Arrival:
        _, facts, arrays = member.answers["stepped"].popleft()
        observations, rows = arrays["fresh"], arrays.get("rows")
        if rows is not None:
            step = columns(rows, self._config.observation_size)
            observations = step.next_observations.copy()
            observations[step.continues == 0] = arrays["fresh"]
        self._infos.merge(*facts["infos"])
        return Arrival(number, self._agents[number], observations, rows, [Episode(*it) for it in facts["episodes"]])
