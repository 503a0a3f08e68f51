"""Trains several seeds at once, each in its own runner."""

from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait

from triga.core.protocol import BenchmarkAnswer, Ended, Job, ProbeAnswer, ProfileAnswer, RecordAnswer
from triga.local_training.reporter import SeedReporter
from triga.workers.daemon.runners.handle import Runner, RunnerDied
from triga.workers.daemon.runners.messages import BatchEnded, BatchEvent
from triga.workers.training.progress import StopRequest

_SECONDS_TO_STOP = 3600.0  # A second Ctrl-C does not wait for this.


class ParallelSeeds:
    def __init__(self, modules: list[str], reporters: dict[int, SeedReporter], stop: StopRequest) -> None:
        self._modules = modules
        self._reporters = reporters
        self._stop = stop
        self._was_refused = False
        self._runners: list[Runner] = []
        self.results: dict[int, Ended] = {}  # by seed

    def run(self, jobs: Sequence[Job], concurrency: int) -> None:
        """A seed that is refused gets no result, and no later seed is started.

        Its simulator may allow one instance at a time, so the caller tries the remaining seeds one by one.
        """
        waiting = deque(jobs)
        with ThreadPoolExecutor(concurrency) as executor:
            try:
                threads = [executor.submit(self._train_waiting_jobs, waiting) for _ in range(concurrency)]
                while wait(threads, timeout=0.1).not_done:
                    if self._stop.requested:
                        for runner in self._runners:
                            runner.stop(_SECONDS_TO_STOP)
                for thread in threads:
                    thread.result()
            finally:
                waiting.clear()
                for runner in self._runners:
                    runner.kill()

    def _train_waiting_jobs(self, waiting: deque[Job]) -> None:
        runner = None
        while not (self._stop.requested or self._was_refused):
            try:
                job = waiting.popleft()
            except IndexError:
                return
            if not (runner and runner.reusable):
                runner = Runner("", self._modules)
            try:
                ended = self._train(runner, job, self._reporters[job.seed])
            except BaseException:
                self._stop.requested = True
                raise
            if ended.cause == "refused":
                self._was_refused = True
            else:
                self.results[job.seed] = ended

    def _train(self, runner: Runner, job: Job, emit: SeedReporter) -> Ended:
        answers = runner.request(job)
        self._runners.append(runner)
        try:
            for answer in answers:
                assert not isinstance(
                    answer, ProbeAnswer | ProfileAnswer | BenchmarkAnswer | RecordAnswer | BatchEvent | BatchEnded
                )
                emit(answer)
        except RunnerDied as death:
            answer = death.to_event()
            emit(answer)
        assert isinstance(answer, Ended)
        return answer
