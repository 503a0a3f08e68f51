"""Attempts that share one runner, so that their kernels share each launch. To an attempt its place is like a runner."""

import contextlib
import queue
import threading
import time
from collections.abc import Callable, Iterator

from triga.core.protocol import BatchMembership, DeviceInfo, Ended, Job, Log
from triga.workers.daemon.runners.handle import Runner, RunnerDied
from triga.workers.daemon.runners.messages import BatchEvent, BatchRequest, RunnerAnswer

_BOARDING_SECONDS = 5.0  # since the last came. One that was stopped in the queue never does
_MEMORY_SECONDS = 0.4
Borrowing = contextlib.AbstractContextManager[tuple[Runner, DeviceInfo]]


class BatchMemberHandle:
    def __init__(self, convoys: "BatchCollector", ticket: BatchMembership, borrow: Callable[[], Borrowing]) -> None:
        self.reusable = False
        self.job: Job
        self.is_stopped = False
        self.answers: queue.SimpleQueue[RunnerAnswer | Exception] = queue.SimpleQueue()
        self._convoys, self._ticket, self._borrow = convoys, ticket, borrow

    def request(self, job: Job) -> Iterator[RunnerAnswer]:
        self.job = job
        self._convoy = self._convoys.board(self, self._ticket, self._borrow)
        return self._until_ended()

    def stop(self, seconds: float) -> None:
        """The others go on, so it is never killed."""
        if not self.is_stopped:
            self.is_stopped = True
            self._convoy.let_off(self)

    def kill(self) -> None:
        self.stop(0)

    def memory(self, limit: int) -> int:
        """That of all of them."""
        return self._convoy.memory(limit)

    def _until_ended(self) -> Iterator[RunnerAnswer]:
        while True:
            if isinstance(answer := self.answers.get(), Exception):
                raise answer
            yield answer
            if isinstance(answer, Ended):
                return


class _SharedRunner:
    def __init__(self) -> None:
        self.passengers: list[BatchMemberHandle] = []
        self._lock = threading.Lock()
        self._runner: Runner | None = None
        self._memory = (0.0, 0)  # when it was read, and what it was

    def let_off(self, passenger: BatchMemberHandle) -> None:
        with self._lock:
            if self._runner:
                self._runner.stop_member(self.passengers.index(passenger))

    def memory(self, limit: int) -> int:
        if (runner := self._runner) and time.monotonic() - self._memory[0] > _MEMORY_SECONDS:
            self._memory = time.monotonic(), runner.memory(limit)
        return self._memory[1]

    def travel(self, borrow: Callable[[], Borrowing]) -> None:
        """Whatever goes wrong reaches every passenger that has not ended."""
        try:
            with borrow() as (runner, device):
                runner.reusable = False
                with self._lock:
                    jobs = [each.job.model_copy(update={"device": device}) for each in self.passengers]
                    answers, self._runner = runner.request(BatchRequest(jobs=jobs)), runner
                for each in self.passengers:
                    if each.is_stopped:
                        self.let_off(each)
                for answer in answers:
                    if isinstance(answer, BatchEvent):
                        self.passengers[answer.member].answers.put(answer.event)
                    elif isinstance(answer, Log):  # what the process printed
                        self.passengers[0].answers.put(answer)
        except (RunnerDied, OSError) as error:
            for each in self.passengers:
                each.answers.put(error)
        finally:
            self._runner = None


class BatchCollector:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._boarding: dict[int, _SharedRunner] = {}

    def board(
        self, passenger: BatchMemberHandle, ticket: BatchMembership, borrow: Callable[[], Borrowing]
    ) -> _SharedRunner:
        """One that comes after its convoy has left begins another."""
        with self._changed:
            if ticket.batch_id not in self._boarding:
                self._boarding[ticket.batch_id] = _SharedRunner()
                threading.Thread(target=self._depart, args=(ticket, borrow), daemon=True).start()
            (convoy := self._boarding[ticket.batch_id]).passengers.append(passenger)
            self._changed.notify_all()
        return convoy

    def _depart(self, ticket: BatchMembership, borrow: Callable[[], Borrowing]) -> None:
        with self._changed:
            aboard = self._boarding[ticket.batch_id].passengers
            while (count := len(aboard)) < ticket.size:
                if not self._changed.wait_for(lambda: len(aboard) > count, _BOARDING_SECONDS):
                    break
            convoy = self._boarding.pop(ticket.batch_id)
        convoy.travel(borrow)
