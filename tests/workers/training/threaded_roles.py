"""A split run's other roles as threads, so that a test sees their environments and starts no process."""

import threading
from collections import Counter

from triga.core.protocol import REPLACEABLE_ROLES, LinkSettings, Listening, RoleAssignment, Topology, new_secret
from triga.workers.training.jobs import run_job
from triga.workers.training.progress import StopRequest


class ThreadedRoles:
    def __init__(self, job, roles, absent=()):
        """`roles` is such as "actor actor:torch replay@far". Each host but `near` is reached over TCP."""
        numbers, seats = Counter(["learner"]), [RoleAssignment(role="learner", device="near/cpu", cores=job.threads)]
        for word in roles.split():
            word, _, host = word.partition("@")
            role, _, backend = word.partition(":")
            numbers[role] += 1
            where = {"device": f"{host or 'near'}/cpu", "backend": backend or job.spec.backend}
            seats.append(RoleAssignment(role=role, number=numbers[role], cores=0, **where))
        wiring = LinkSettings(secret=new_secret(), host="near", spans_hosts="@" in roles)
        self.coordinator_job = job.model_copy(
            update={"topology": Topology(assignments=seats, name="learner", link_settings=wiring)}
        )
        self.stops, self.endings, self._threads, self._absent = {}, {}, [], absent

    def on_event(self, event):
        for seat in self.coordinator_job.topology.assignments[1:] if isinstance(event, Listening) else ():
            if seat.name not in self._absent:
                self._threads.append(threading.Thread(target=self._keep, args=(seat, event.endpoint), daemon=True))
                self._threads[-1].start()

    def join(self):
        for thread in self._threads:
            thread.join(60)
            assert not thread.is_alive()

    def _keep(self, seat, lead):
        cast = self.coordinator_job.topology
        own = {
            "name": seat.name,
            "coordinator": lead,
            "link_settings": cast.link_settings.model_copy(update={"host": seat.host}),
        }
        job = self.coordinator_job.model_copy(update={"topology": cast.model_copy(update=own), "threads": 1})
        while True:
            self.stops[seat.name] = StopRequest()
            self.endings[seat.name] = ended = run_job(job, lambda _: None, self.stops[seat.name])
            if ended.state != "stopped" or seat.role not in REPLACEABLE_ROLES:
                return
