"""Builds small pools, requests and workloads, for the scheduler and the composer."""

import itertools

import numpy as np

from triga.core.board_inventory import Bitstream, BoardInventory
from triga.core.protocol import BackendCosts, PrimitiveTimes
from triga.core.spaces import Spaces
from triga.core.spec import parse_spec
from triga.kernels.algorithms.shapes import AlgorithmShapes
from triga.kernels.fpga.design import Maxima
from triga.webapp.scheduling.fair_share.simulator import SimulatedJob
from triga.webapp.scheduling.feasibility import MemoryFootprint
from triga.webapp.scheduling.jobs import PendingJob
from triga.webapp.scheduling.placement.types import ProfiledDevice, Workload
from triga.webapp.scheduling.resources import (
    MILLI,
    HostSoftware,
    PoolDevice,
    PoolHost,
    ProjectLimits,
    ResourceRequest,
    Resources,
)

GB = 10**9
SOFTWARE = HostSoftware(frozenset(["CartPole-v1"]), frozenset(["dqn"]))
PROJECTS = {number: ProjectLimits(name) for number, name in enumerate("abc")}
SPACES = Spaces(observations="", features=4, actions="", action_kind="Discrete", choices=(2,))
BITSTREAMS = ("a3c", "dqn", "sac")
_ids = itertools.count()


def host(
    number,
    cores=4,
    memory=64,
    gpus=0,
    backends=("opencl", "torch"),
    labels=(),
    unavailable_reason="",
    gigabytes_of_others=0,
):
    """The id of its CPU is ten times its number, and the ids of its GPUs, of 16 GB each, follow."""
    name, backends = f"lab{number}", frozenset(backends)
    cpu = PoolDevice(10 * number, f"{name}/cpu", "cpu", memory * GB, unavailable_reason, backends=backends)
    accelerators = [
        PoolDevice(
            10 * number + 1 + index,
            f"{name}/gpu{index}",
            "gpu",
            (16 - gigabytes_of_others) * GB,
            unavailable_reason,
            frozenset(labels),
            backends,
            gigabytes_of_others * GB,
        )
        for index in range(gpus)
    ]
    return PoolHost(number, name, cores * MILLI, cpu, accelerators, SOFTWARE)


def request_for(hosts, cores=1, memory=1, gpus=0, share=1, gpu_memory=1):
    resources = Resources(round(cores * MILLI), memory * GB)
    if not gpus:
        return ResourceRequest(resources, frozenset(pool_host.cpu.id for pool_host in hosts))
    resources = resources._replace(
        kind="gpu", accelerator_count=gpus, share=round(share * MILLI), accelerator_memory=gpu_memory * GB
    )
    return ResourceRequest(resources, frozenset(device.id for pool_host in hosts for device in pool_host.accelerators))


def workload(**spec):
    settings = {"n_envs": 8} if spec.get("algorithm") == "ppo" else {"train_freq": 1}
    document = {"env": "CartPole-v1", "algorithm": "dqn", "steps": 10**8, **spec}
    parsed = parse_spec(document | {"hyperparameters": settings | spec.get("hyperparameters", {})})
    config = parsed.settings.config(SPACES, parsed.steps, 0)
    return Workload(
        parsed, AlgorithmShapes.of(parsed.settings, config), MemoryFootprint(config.replay_bytes), parsed.steps
    )


def profiled_device(
    name, env=1e-4, learn=1e-4, cores=4, memory=64, waits=False, watts=None, speedups=(), **device_fields
):
    times = {"env_step": env, "env_busy": env / 100 if waits else env, "learn": learn, "learn_with_replay": learn}
    alone = PrimitiveTimes(**times, sample=1e-5, handover=1e-4, takeover=1e-4)
    kind, backend = name.partition("/")[2].rstrip("0123456789"), device_fields.pop("backend", "opencl")
    device = PoolDevice(next(_ids), name, kind, 16 * GB, backends=frozenset([backend]), **device_fields)
    costs = {backend: BackendCosts(alone=alone, shared=alone, speedups=dict(speedups))}
    return ProfiledDevice(device, name.partition("/")[0], cores, memory * GB, costs, True, watts)


def board(loaded="", board="a10", **fields):
    """Returns an inventory with a bitstream for each of three algorithms."""
    bitstreams = [Bitstream(name=name, services=(name, "replay"), maxima=Maxima()) for name in BITSTREAMS]
    return BoardInventory(board=board, bitstreams=bitstreams, loaded=loaded, **fields)


def with_boards(*boards):
    """Returns a host for each board."""
    fpga = frozenset(["fpga"])
    devices = [
        PoolDevice(10 * number + 1, f"lab{number}/fpga0", "fpga", 8 * GB, backends=fpga, board=inventory)
        for number, inventory in enumerate(boards)
    ]
    return [host(number)._replace(accelerators=[device]) for number, device in enumerate(devices)]


def board_request(hosts, *bitstreams):
    devices = frozenset(pool_host.accelerators[0].id for pool_host in hosts)
    return ResourceRequest(Resources(MILLI, GB, "fpga", 1, MILLI, GB), devices, bitstreams=frozenset(bitstreams))


def mix_for_boards(seed, runs, boards, load, has_affinity):
    """Returns hosts and a trace of three projects' jobs, which need random bitstreams and average two minutes."""
    random, hosts = np.random.default_rng(seed), with_boards(*[board()] * boards)
    arrivals = random.exponential(120 / boards / load, runs).cumsum()
    samples = zip(
        arrivals,
        random.uniform(30, 210, runs),
        random.choice(BITSTREAMS, runs),
        random.integers(3, size=runs),
        strict=True,
    )
    return hosts, [
        SimulatedJob(
            PendingJob(run, int(project), board_request(hosts, str(name)) if has_affinity else board_request(hosts)),
            arrival,
            seconds,
            str(name),
        )
        for run, (arrival, seconds, name, project) in enumerate(samples)
    ]
