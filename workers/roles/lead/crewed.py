"""A run that has other roles to lead."""

import os
from typing import Any

from triga.workers.links.exchange import Exchange
from triga.workers.protocol import Ended, Listening, Log
from triga.workers.roles.lead.crew import Crew
from triga.workers.roles.run import Run


class CrewedRun(Run):
    _crew: Crew | None = None

    def ended(self, state: Any, **failure: Any) -> Ended:
        if state == "stopped" and self._crew and (seat := self._crew.leaver):
            failure["reason"] = f"The worker on {seat.host}, which had its {seat.role}, left the pool."
        return super().ended(state, **failure)

    @property
    def crew(self) -> Crew:
        assert self._crew
        return self._crew

    def _gather_crew(self) -> Crew:
        assert self.job.cast
        self._exchange = self.cleanup.enter_context(Exchange(self.job.cast.wiring))
        self._crew = crew = Crew(self._exchange, self.job.cast.seats[1:], self.emit, self.stop)
        self.cleanup.callback(crew.dismiss_all)
        if crew.of("evaluator") or self.spec.evaluation_interval >= self.spec.steps:
            self.instances.put_away()
        else:
            self.instances.for_training(self.config, in_kernel=True)
        return crew

    def _open_doors(self) -> None:
        """Returns once every role has its brief, so that they all prepare at once."""
        assert self.job.cast
        self.emit(Log(line=f"learner is process {os.getpid()} on {self.job.cast.seat.device}."))
        self.emit(Listening(endpoint=self._exchange.listen()))
        self.crew.await_all(lambda member: member.is_briefed)
