"""The driver of a split run. This process is the learner, and it coordinates the remote roles."""

from triga.kernels.config import OffPolicyConfig
from triga.kernels.interfaces import DistributedAgent
from triga.workers.backends.interface import Backend
from triga.workers.backends.selection import create_with_fallback
from triga.workers.envs.info_metrics import InfoMeans
from triga.workers.training.coordinator.batch_splitting import require_splittable_batch
from triga.workers.training.coordinator.data_parallel import DataParallelLearner
from triga.workers.training.coordinator.learner import DistributedLearner, learner_config
from triga.workers.training.coordinator.learner_loop import LearnerLoop
from triga.workers.training.coordinator.performance_monitor import AgentOptions, RoleMonitor
from triga.workers.training.coordinator.rate_limiter import RateLimiter
from triga.workers.training.coordinator.remote_evaluator import RemoteEvaluator
from triga.workers.training.coordinator.sharded_replay import ShardedReplay
from triga.workers.training.coordinator.startup import connect_roles
from triga.workers.training.drivers.backend_setup import choose_learner_backend, log_agent_remarks
from triga.workers.training.drivers.base import DriverContext, DriverSetup
from triga.workers.training.hindsight_setup import HindsightSetup
from triga.workers.training.progress import Progress

_OPEN_EPISODES_ARE_LOST = (
    "With HER, actors send only whole episodes. Those under way are not saved, so a resumed run lacks their steps."
)


class DistributedDriver:
    def __init__(self, context: DriverContext) -> None:
        config = context.config
        assert context.job.topology
        self._context = context
        self._topology = context.job.topology
        hindsight = HindsightSetup(context.job.spec, config, context.instances, is_split=True)
        self._roles = roles = connect_roles(context)
        self._replay = None
        if isinstance(config, OffPolicyConfig) and roles.with_role("replay"):
            self._replay = ShardedReplay(config, roles)

        is_data_parallel = bool(roles.with_role("learner"))
        max_batches = self._replay.max_batches if self._replay else 0
        own_config = learner_config(hindsight.learner_config, max_batches, is_data_parallel)
        if is_data_parallel and context.job.spec.has_plugin_network:
            require_splittable_batch(config)

        def create_agent(backend: Backend) -> DistributedAgent:
            address = context.job.device.addresses[backend.name]
            max_threads = 1 if is_data_parallel else backend.thread_count(own_config, address, context.job.threads, 1)
            threads = min(max_threads, self._topology.assignment.threads)
            self._agent_options = AgentOptions(backend, own_config, address, threads, max_threads)
            return backend.create_agent(own_config, address, threads)

        choice = choose_learner_backend(context.job, own_config)
        choice, agent = create_with_fallback(choice, own_config, context.job.device, create_agent)
        agent = hindsight.wrap(agent, context.log.info, context.log.warn)
        threads = self._agent_options.threads
        log_agent_remarks(agent, context.log)

        roles.wait_for_all(lambda peer: peer.ready)
        data_parallel = DataParallelLearner(agent, config, roles) if is_data_parallel else None
        self._learner = DistributedLearner(config, agent, self._replay, data_parallel)
        # The run counts as using a compiled environment only if every actor does.
        actors = [peer.ready for peer in roles.with_role("actor") if peer.ready]
        reported = next((ready for ready in actors if not ready.uses_compiled_env), actors[0])
        is_compiled, reason = reported.uses_compiled_env, reported.compiled_env_reason
        evaluator = RemoteEvaluator(roles, context.stop) if roles.with_role("evaluator") else None
        self.setup = DriverSetup(self._learner, choice, threads, InfoMeans(), is_compiled, reason, evaluator)

    def set_level(self, level: int) -> None:
        """Each order to an actor has its level, which the rate limiter reads from the run's progress."""

    def start(self, progress: Progress, restored_episodes: bool) -> None:
        context, roles, learner = self._context, self._roles, self._learner
        spec, emit = context.job.spec, context.log.emit
        if self._replay:
            self._replay.begin_at(learner.updates)
        roles.poll()
        limiter = RateLimiter(spec, context.config, roles, learner, self._replay, progress, self.setup.infos)
        self._monitor = RoleMonitor(self._topology, self._agent_options, roles, learner, limiter, progress, emit)
        context.cleanup.callback(self._monitor.close)
        self._progress = progress
        self._loop = LearnerLoop(spec, learner, limiter, progress)
        self._seconds_waited = roles.seconds_waited

    def advance(self, until: int, deadline: float) -> None:
        self._resume_clocks()
        self._loop.advance(until, self._context.stop, deadline, self._after_slice)
        self._seconds_waited = self._roles.seconds_waited

    def take_metrics(self, seconds: float) -> dict[str, float]:
        return self._monitor.metrics()

    def finish(self, evaluates_next: bool) -> None:
        self._resume_clocks()
        self._monitor.emit_final_statistics()
        spec = self._context.job.spec
        if spec.has_hindsight and self._progress.step < spec.total_steps:
            self._context.log.warn(_OPEN_EPISODES_ARE_LOST)
        if evaluates_next:
            self._roles.dismiss("actor")  # A simulator may allow only one instance, which evaluation now needs.

    def _after_slice(self) -> None:
        self._monitor.poll()
        if self.setup.remote_evaluator:
            self.setup.remote_evaluator.poll()

    def _resume_clocks(self) -> None:
        """Leave the time since the last `advance`, spent on evaluations and checkpoints, out of the statistics."""
        self._roles.seconds_waited = self._seconds_waited
        self._monitor.resume()
