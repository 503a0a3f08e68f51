"""A split run's other roles as threads, so that a test sees their environments and starts no process."""

import threading
from collections import Counter

from triga.workers.protocol import REPLACEABLE, Cast, Listening, Seat, Wiring, new_secret
from triga.workers.roles.casting import train
from triga.workers.roles.progress import StopRequest


class ThreadedParts:
    def __init__(self, job, roles, absent=()):
        """`roles` is such as "actor actor:torch replay@far". Each host but `near` is reached over TCP."""
        numbers, seats = Counter(["learner"]), [Seat(role="learner", device="near/cpu", cores=job.threads)]
        for word in roles.split():
            word, _, host = word.partition("@")
            role, _, backend = word.partition(":")
            numbers[role] += 1
            where = {"device": f"{host or 'near'}/cpu", "backend": backend or job.spec.backend}
            seats.append(Seat(role=role, number=numbers[role], cores=0, **where))
        wiring = Wiring(secret=new_secret(), host="near", spans_hosts="@" in roles)
        self.lead = job.model_copy(update={"cast": Cast(seats=seats, name="learner", wiring=wiring)})
        self.stops, self.endings, self._threads, self._absent = {}, {}, [], absent

    def see(self, event):
        for seat in self.lead.cast.seats[1:] if isinstance(event, Listening) else ():
            if seat.name not in self._absent:
                self._threads.append(threading.Thread(target=self._keep, args=(seat, event.endpoint), daemon=True))
                self._threads[-1].start()

    def join(self):
        for thread in self._threads:
            thread.join(60)
            assert not thread.is_alive()

    def _keep(self, seat, lead):
        cast = self.lead.cast
        own = {"name": seat.name, "lead": lead, "wiring": cast.wiring.model_copy(update={"host": seat.host})}
        job = self.lead.model_copy(update={"cast": cast.model_copy(update=own), "threads": 1})
        while True:
            self.stops[seat.name] = StopRequest()
            self.endings[seat.name] = ended = train(job, lambda _: None, self.stops[seat.name])
            if ended.state != "stopped" or seat.role not in REPLACEABLE:
                return
