"""Collects the attempts of a batch of runs in one runner, so that they share each kernel launch."""

import contextlib
import queue
import threading
import time
from collections.abc import Callable, Iterator

from triga.core.protocol import BatchMembership, DeviceInfo, Ended, Job, Log
from triga.workers.daemon.runners.handle import Runner, RunnerDied
from triga.workers.daemon.runners.messages import BatchEvent, BatchRequest, RunnerAnswer

_NEXT_MEMBER_SECONDS = 5.0  # A batch waits this long for each member, since one that was stopped never arrives.
_MEMORY_CACHE_SECONDS = 0.4
_BorrowRunner = Callable[[], contextlib.AbstractContextManager[tuple[Runner, DeviceInfo]]]


class BatchMemberHandle:
    """Gives one attempt of a batch the same methods as a Runner of its own."""

    def __init__(self, collector: "BatchCollector", membership: BatchMembership, borrow_runner: _BorrowRunner) -> None:
        self.reusable = False
        self.job: Job
        self.is_stopped = False
        self.answers: queue.SimpleQueue[RunnerAnswer | Exception] = queue.SimpleQueue()
        self.membership = membership
        self.borrow_runner = borrow_runner
        self._collector = collector

    def request(self, job: Job) -> Iterator[RunnerAnswer]:
        self.job = job
        self._shared = self._collector.add(self)
        return self._answers_until_ended()

    def stop(self, seconds: float) -> None:
        """The process is never killed, because the other members go on in it."""
        if not self.is_stopped:
            self.is_stopped = True
            self._shared.stop_member(self)

    def kill(self) -> None:
        self.stop(0)

    def memory(self, limit: int) -> int:
        """Returns the memory of the whole batch."""
        return self._shared.memory(limit)

    def _answers_until_ended(self) -> Iterator[RunnerAnswer]:
        while True:
            answer = self.answers.get()
            if isinstance(answer, Exception):
                raise answer
            yield answer
            if isinstance(answer, Ended):
                return


class _SharedRunner:
    def __init__(self) -> None:
        self.members: list[BatchMemberHandle] = []
        self._lock = threading.Lock()
        self._runner: Runner | None = None
        self._memory = 0
        self._memory_read_at = 0.0

    def stop_member(self, member: BatchMemberHandle) -> None:
        with self._lock:
            if self._runner:
                self._runner.stop_member(self.members.index(member))

    def memory(self, limit: int) -> int:
        runner, now = self._runner, time.monotonic()
        if runner and now - self._memory_read_at > _MEMORY_CACHE_SECONDS:
            self._memory, self._memory_read_at = runner.memory(limit), now
        return self._memory

    def run(self) -> None:
        """Trains the batch, and routes each event to its member. An error goes to every member."""
        try:
            with self.members[0].borrow_runner() as (runner, device):
                runner.reusable = False
                with self._lock:
                    jobs = [member.job.model_copy(update={"device": device}) for member in self.members]
                    answers = runner.request(BatchRequest(jobs=jobs))
                    self._runner = runner
                for member in self.members:
                    if member.is_stopped:
                        self.stop_member(member)
                for answer in answers:
                    if isinstance(answer, BatchEvent):
                        self.members[answer.member].answers.put(answer.event)
                    elif isinstance(answer, Log):  # The process printed this, and it belongs to no one member.
                        self.members[0].answers.put(answer)
        except (RunnerDied, OSError) as error:
            for member in self.members:
                member.answers.put(error)
        finally:
            self._runner = None


class BatchCollector:
    """Starts each batch once its members have arrived."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._incomplete: dict[int, _SharedRunner] = {}

    def add(self, member: BatchMemberHandle) -> _SharedRunner:
        """A member that arrives after its batch has started begins another batch."""
        batch_id = member.membership.batch_id
        with self._changed:
            if batch_id not in self._incomplete:
                self._incomplete[batch_id] = _SharedRunner()
                threading.Thread(target=self._run_when_complete, args=(member.membership,), daemon=True).start()
            shared = self._incomplete[batch_id]
            shared.members.append(member)
            self._changed.notify_all()
        return shared

    def _run_when_complete(self, membership: BatchMembership) -> None:
        with self._changed:
            members = self._incomplete[membership.batch_id].members
            while len(members) < membership.size:
                if not self._wait_for_next_member(members):
                    break
            shared = self._incomplete.pop(membership.batch_id)
        shared.run()

    def _wait_for_next_member(self, members: list[BatchMemberHandle]) -> bool:
        count = len(members)
        return self._changed.wait_for(lambda: len(members) > count, _NEXT_MEMBER_SECONDS)
