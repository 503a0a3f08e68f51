"""The steps that all drivers share in setting up a back end."""

from triga.core.protocol import Job
from triga.kernels.config import AgentConfig
from triga.workers.backends.autotuning import choose_fastest_backend
from triga.workers.backends.interface import Backend
from triga.workers.backends.selection import BackendChoice, choose_backend
from triga.workers.training.drivers.base import DriverContext
from triga.workers.training.run_log import RunLog


def choose_learner_backend(job: Job, config: AgentConfig) -> BackendChoice:
    """The spec's choice, or else the server's prediction. With neither, a run on images times both back ends."""
    wanted, predicted = job.spec.fused_backend, job.fastest_backend
    if job.spec.together is True:  # Even a run that is alone in its batch has its environment in the kernel.
        wanted = "opencl"
    if job.topology:
        assigned = job.topology.assignment.backend
        wanted = job.spec.constraint_for("learner").backend
        predicted = None if assigned == "auto" else assigned
    if config.cnn and wanted == "auto" and not predicted:
        fastest = choose_fastest_backend(config, job.device, job.threads, job.spec.settings.updates_per_step)
        if fastest:
            return fastest
    return choose_backend(wanted, config, job.device, predicted)


def choose_threads(context: DriverContext, backend: Backend, uses_compiled_env: bool) -> int:
    """The agent's thread count. It warns if the back end cannot use all the threads that the job has."""
    job, config, log = context.job, context.config, context.log
    updates_per_call = 1 if uses_compiled_env else job.spec.settings.updates_per_step * config.envs
    threads = backend.thread_count(config, job.device.addresses[backend.name], job.threads, updates_per_call)
    if threads < job.threads and backend.name != "fpga":
        log.warn(f"The kernel uses {threads} of {job.threads} threads: more need wider networks, and PoCL on Linux.")
    return threads


def log_agent_remarks(agent: object, log: RunLog) -> None:
    for line in getattr(agent, "remarks", ()):
        log.info(line)
