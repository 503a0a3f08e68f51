"""Runs a split run's remote roles as threads, so that a test sees their environments and starts no process."""

import threading
from collections import Counter

from triga.core.protocol import REPLACEABLE_ROLES, LinkSettings, Listening, RoleAssignment, Topology, new_secret
from triga.workers.training.jobs import run_job
from triga.workers.training.progress import StopRequest


class ThreadedRoles:
    def __init__(self, job, roles, absent=()):
        """`roles` is a string such as "actor actor:torch replay@far". Every host but `near` is reached over TCP."""
        counts = Counter(["learner"])
        assignments = [RoleAssignment(role="learner", device="near/cpu", cores=job.threads)]
        for description in roles.split():
            role_and_backend, _, host = description.partition("@")
            role, _, backend = role_and_backend.partition(":")
            counts[role] += 1
            location = {"device": f"{host or 'near'}/cpu", "backend": backend or job.spec.backend}
            assignments.append(RoleAssignment(role=role, number=counts[role], cores=0, **location))
        link_settings = LinkSettings(secret=new_secret(), host="near", spans_hosts="@" in roles)
        topology = Topology(assignments=assignments, name="learner", link_settings=link_settings)
        self.coordinator_job = job.model_copy(update={"topology": topology})
        self.stops, self.endings, self._threads, self._absent = {}, {}, [], absent

    def on_event(self, event):
        if not isinstance(event, Listening):
            return
        for assignment in self.coordinator_job.topology.assignments[1:]:
            if assignment.name not in self._absent:
                thread = threading.Thread(target=self._run_role, args=(assignment, event.endpoint), daemon=True)
                self._threads.append(thread)
                thread.start()

    def join(self):
        for thread in self._threads:
            thread.join(60)
            assert not thread.is_alive()

    def _run_role(self, assignment, coordinator):
        """A replaceable role that is stopped starts again, as the server would replace it."""
        topology, name = self.coordinator_job.topology, assignment.name
        link_settings = topology.link_settings.model_copy(update={"host": assignment.host})
        topology = topology.model_copy(
            update={"name": name, "coordinator": coordinator, "link_settings": link_settings}
        )
        job = self.coordinator_job.model_copy(update={"topology": topology, "threads": 1})
        while True:
            self.stops[name] = StopRequest()
            self.endings[name] = ended = run_job(job, lambda _: None, self.stops[name])
            if ended.state != "stopped" or assignment.role not in REPLACEABLE_ROLES:
                return
