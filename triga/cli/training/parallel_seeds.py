"""Several seeds at once, each in a runner of its own."""

import contextlib
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait

from triga.core.protocol import BenchmarkAnswer, Ended, Event, Job, ProbeAnswer, ProfileAnswer, RecordAnswer
from triga.workers.daemon.runners.handle import Runner, RunnerDied
from triga.workers.daemon.runners.messages import BatchEnded, BatchEvent
from triga.workers.training.progress import StopRequest

_SECONDS_TO_STOP = 3600.0  # a second Ctrl-C does not wait


class ParallelSeeds:
    def __init__(self, modules: list[str], stop: StopRequest) -> None:
        self._modules = modules
        self._stop = stop
        self._crowded = threading.Event()
        self._runners: list[Runner] = []
        self.endings: dict[int, Ended] = {}  # by seed

    def run(self, jobs: Sequence[Job], at_once: int, watch: Callable[[int], Callable[[Event], None]]) -> None:
        """A seed that is refused has no ending, and no later one is started.

        Its simulator may allow one instance at a time, so the caller tries those again one by one.
        """
        waiting = deque(jobs)
        with ThreadPoolExecutor(at_once) as pool:
            try:
                lanes = [pool.submit(self._lane, waiting, watch) for _ in range(at_once)]
                while wait(lanes, timeout=0.1).not_done:
                    for runner in self._runners if self._stop.requested else ():
                        runner.stop(_SECONDS_TO_STOP)
                for lane in lanes:
                    lane.result()
            finally:
                waiting.clear()
                for runner in self._runners:
                    runner.kill()

    def _lane(self, waiting: deque[Job], watch: Callable[[int], Callable[[Event], None]]) -> None:
        runner = None
        while not (self._stop.requested or self._crowded.is_set()):
            job = None
            with contextlib.suppress(IndexError):
                job = waiting.popleft()
            if job is None:
                return
            if not (runner and runner.reusable):
                runner = Runner("", self._modules)
            try:
                ended = self._train(runner, job, watch(job.seed))
            except BaseException:
                self._stop.requested = True
                raise
            if ended.cause == "refused":
                self._crowded.set()
            else:
                self.endings[job.seed] = ended

    def _train(self, runner: Runner, job: Job, emit: Callable[[Event], None]) -> Ended:
        answers = runner.request(job)
        self._runners.append(runner)
        try:
            for answer in answers:
                assert not isinstance(
                    answer, ProbeAnswer | ProfileAnswer | BenchmarkAnswer | RecordAnswer | BatchEvent | BatchEnded
                )
                emit(answer)
        except RunnerDied as death:
            emit(answer := death.to_event())
        assert isinstance(answer, Ended)
        return answer
