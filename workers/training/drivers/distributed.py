"""The driver of a distributed run. This process is the learner, and it coordinates the remote roles."""

from functools import partial

from triga.kernels.config import OffPolicyConfig
from triga.workers.envs.info import InfoMeans
from triga.workers.training.coordinator.data_parallel import DataParallelLearner
from triga.workers.training.coordinator.learner import DistributedLearner, learner_config
from triga.workers.training.coordinator.learner_loop import LearnerLoop
from triga.workers.training.coordinator.monitor import AgentOptions, RoleMonitor
from triga.workers.training.coordinator.rate_limiter import RateLimiter
from triga.workers.training.coordinator.remote_evaluator import RemoteEvaluator
from triga.workers.training.coordinator.role_setup import build_setup
from triga.workers.training.coordinator.sharded_replay import ShardedReplay
from triga.workers.training.coordinator.startup import listen_for_roles
from triga.workers.training.drivers.backend_setup import choose_learner_backend, log_agent_remarks
from triga.workers.training.drivers.base import DriverContext, DriverSetup
from triga.workers.training.progress import Progress


class DistributedDriver:
    def __init__(self, context: DriverContext) -> None:
        config = context.config
        assert context.job.topology
        self._context = context
        self._topology = context.job.topology
        self._roles = roles = listen_for_roles(context)
        self._replay = None
        if isinstance(config, OffPolicyConfig) and roles.with_role("replay"):
            self._replay = ShardedReplay(config, roles)
        roles.setup_for = partial(build_setup, roles, config, context.instances.first.spaces)
        # The remote roles get their setup first, so that they build their agents while the learner builds its own.
        roles.wait_for_all(lambda peer: peer.has_setup)

        is_data_parallel = bool(roles.with_role("learner"))
        own_config = learner_config(config, self._replay.max_batches if self._replay else 0, is_data_parallel)
        choice = choose_learner_backend(context.job, own_config)
        backend, address = choice.backend, context.job.device.addresses[choice.backend.name]
        max_threads = 1 if is_data_parallel else backend.thread_count(own_config, address, context.job.threads, 1)
        threads = min(max_threads, self._topology.assignment.threads)
        self._agent_options = AgentOptions(backend, own_config, address, threads, max_threads)
        agent = backend.create_agent(own_config, address, threads)
        log_agent_remarks(agent, context.log)

        roles.wait_for_all(lambda peer: peer.ready)
        data_parallel = DataParallelLearner(agent, config, roles) if is_data_parallel else None
        self._learner = DistributedLearner(config, agent, self._replay, data_parallel)
        # The run counts as using a compiled environment only if every actor does.
        actors = [peer.ready for peer in roles.with_role("actor") if peer.ready]
        reported = next((ready for ready in actors if not ready.uses_compiled_env), actors[0])
        self.setup = DriverSetup(
            agent=self._learner,
            choice=choice,
            threads=threads,
            infos=InfoMeans(),
            uses_compiled_env=reported.uses_compiled_env,
            compiled_env_reason=reported.compiled_env_reason,
            remote_evaluator=RemoteEvaluator(roles, context.stop) if roles.with_role("evaluator") else None,
        )

    def start(self, progress: Progress, restored_episodes: bool) -> None:
        context, roles, learner = self._context, self._roles, self._learner
        spec = context.job.spec
        if self._replay:
            self._replay.begin_at(learner.updates)
        roles.poll()
        limiter = RateLimiter(spec, context.config, roles, learner, self._replay, progress, self.setup.infos)
        self._monitor = RoleMonitor(
            self._topology, self._agent_options, roles, learner, limiter, progress, context.log.emit
        )
        context.cleanup.callback(self._monitor.close)
        self._loop = LearnerLoop(spec, learner, limiter, progress, self._monitor.poll)
        self._progress = progress
        self._seconds_waited = roles.seconds_waited

    def advance(self, until: int, deadline: float) -> None:
        self._resume_clocks()
        self._loop.advance(until, self._context.stop, deadline)
        self._seconds_waited = self._roles.seconds_waited

    def take_metrics(self, seconds: float) -> dict[str, float]:
        return self._monitor.metrics()

    def finish(self) -> None:
        self._resume_clocks()
        self._monitor.emit_final_statistics()
        if self._progress.step >= self._context.job.last_step:
            self._roles.dismiss("actor")  # A simulator may allow only one instance, which evaluation now needs.

    def _resume_clocks(self) -> None:
        """Leave the time since the last `advance`, spent on evaluations and checkpoints, out of the statistics."""
        self._roles.seconds_waited = self._seconds_waited
        self._monitor.resume()
