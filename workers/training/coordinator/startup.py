"""A run that has other roles to lead."""

import os
from typing import Any

from triga.core.protocol import Ended, Listening, Log
from triga.workers.training.coordinator.remote_roles import RemoteRoles
from triga.workers.training.trainer import Trainer
from triga.workers.training.transport.multiplexer import Multiplexer


class CrewedRun(Trainer):
    _crew: RemoteRoles | None = None

    def ended(self, state: Any, **failure: Any) -> Ended:
        if state == "stopped" and self._crew and (seat := self._crew.leaver):
            failure["reason"] = f"The worker on {seat.host}, which had its {seat.role}, left the pool."
        return super().ended(state, **failure)

    @property
    def crew(self) -> RemoteRoles:
        assert self._crew
        return self._crew

    def _gather_crew(self) -> RemoteRoles:
        assert self.job.topology
        self._exchange = self.cleanup.enter_context(Multiplexer(self.job.topology.link_settings))
        self._crew = crew = RemoteRoles(self._exchange, self.job.topology.assignments[1:], self.emit, self.stop)
        self.cleanup.callback(crew.dismiss_all)
        if crew.with_role("evaluator") or self.spec.evaluation_interval >= self.spec.steps:
            self.instances.close_until_evaluation()
        else:
            self.instances.open_for_training(self.config, in_kernel=True)
        return crew

    def _open_doors(self) -> None:
        """Returns once every role has its brief, so that they all prepare at once."""
        assert self.job.topology
        self.emit(Log(line=f"learner is process {os.getpid()} on {self.job.topology.assignment.device}."))
        self.emit(Listening(endpoint=self._exchange.listen()))
        self.crew.wait_for_all(lambda member: member.has_setup)
