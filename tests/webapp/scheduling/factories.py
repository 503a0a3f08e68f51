"""Small pools, for the scheduler and the composer alone."""

import numpy as np

from triga.core.board_inventory import Bitstream, BoardInventory
from triga.core.protocol import BackendCosts, PrimitiveTimes
from triga.core.spaces import Spaces
from triga.core.spec import parse_spec
from triga.kernels.algorithms.shapes import AlgorithmShapes
from triga.kernels.fpga.design import Maxima
from triga.webapp.scheduling.fair_share.simulator import SimulatedJob
from triga.webapp.scheduling.feasibility import MemoryFootprint
from triga.webapp.scheduling.placement.types import ProfiledDevice, Workload
from triga.webapp.scheduling.resources import (
    MILLI,
    HostSoftware,
    PendingJob,
    PoolDevice,
    PoolHost,
    ProjectLimits,
    ResourceRequest,
    Resources,
)

GB = 10**9
OFFER = HostSoftware(frozenset(["CartPole-v1"]), frozenset(["dqn"]))
PROJECTS = {number: ProjectLimits(name) for number, name in enumerate("abc")}
SPACES = Spaces(observations="", features=4, actions="", action_kind="Discrete", choices=(2,))
BITSTREAMS = ("a3c", "dqn", "sac")
_ids = iter(range(10**9))


def host(number, cores=4, memory=64, gpus=0, backends=("opencl", "torch"), labels=(), obstacle="", others=0):
    """Its CPU is device 10 times its number, and its GPUs, of 16 GB, follow."""
    name, backends = f"lab{number}", frozenset(backends)
    cpu = PoolDevice(10 * number, f"{name}/cpu", "cpu", memory * GB, obstacle, backends=backends)
    cards = [
        PoolDevice(
            10 * number + 1 + i,
            f"{name}/gpu{i}",
            "gpu",
            (16 - others) * GB,
            obstacle,
            frozenset(labels),
            backends,
            others * GB,
        )
        for i in range(gpus)
    ]
    return PoolHost(number, name, cores * MILLI, cpu, cards, OFFER)


def ask(hosts, cores=1, memory=1, gpus=0, share=1, gpu_memory=1):
    demand = Resources(round(cores * MILLI), memory * GB)
    if not gpus:
        return ResourceRequest(demand, frozenset(each.cpu.id for each in hosts))
    demand = demand._replace(
        kind="gpu", accelerator_count=gpus, share=round(share * MILLI), accelerator_memory=gpu_memory * GB
    )
    return ResourceRequest(demand, frozenset(card.id for each in hosts for card in each.accelerators))


def workload(**spec):
    settings = {"n_envs": 8} if spec.get("algorithm") == "ppo" else {"train_freq": 1}
    document = {"env": "CartPole-v1", "algorithm": "dqn", "steps": 10**8, **spec}
    parsed = parse_spec(document | {"hyperparameters": settings | spec.get("hyperparameters", {})})
    config = parsed.settings.config(SPACES, parsed.steps, 0)
    return Workload(
        parsed, AlgorithmShapes.of(parsed.settings, config), MemoryFootprint(config.replay_bytes), parsed.steps
    )


def site(name, env=1e-4, learn=1e-4, cores=4, memory=64, waits=False, watts=None, speedups=(), **more):
    own = {"env_step": env, "env_busy": env / 100 if waits else env, "learn": learn, "learn_with_replay": learn}
    alone = PrimitiveTimes(**own, sample=1e-5, handover=1e-4, takeover=1e-4)
    kind, backend = name.partition("/")[2].rstrip("0123456789"), more.pop("backend", "opencl")
    device = PoolDevice(next(_ids), name, kind, 16 * GB, backends=frozenset([backend]), **more)
    costs = {backend: BackendCosts(alone=alone, shared=alone, speedups=dict(speedups))}
    return ProfiledDevice(device, name.partition("/")[0], cores, memory * GB, costs, True, watts)


def board(loaded="", board="a10", **facts):
    """With a bitstream for each of three algorithms."""
    bitstreams = [Bitstream(name=name, services=(name, "replay"), maxima=Maxima()) for name in BITSTREAMS]
    return BoardInventory(board=board, bitstreams=bitstreams, loaded=loaded, **facts)


def with_boards(*boards):
    """A host for each."""
    fpga = frozenset(["fpga"])
    views = [
        PoolDevice(10 * at + 1, f"lab{at}/fpga0", "fpga", 8 * GB, backends=fpga, board=it)
        for at, it in enumerate(boards)
    ]
    return [host(at)._replace(accelerators=[view]) for at, view in enumerate(views)]


def board_ask(hosts, *bitstreams):
    devices = frozenset(each.accelerators[0].id for each in hosts)
    return ResourceRequest(Resources(MILLI, GB, "fpga", 1, MILLI, GB), devices, bitstreams=frozenset(bitstreams))


def mix_for_boards(seed, runs, boards, load, has_affinity):
    """Single runs of three projects, each for any of the bitstreams. They last two minutes on average."""
    random, hosts = np.random.default_rng(seed), with_boards(*[board()] * boards)
    arrivals = random.exponential(120 / boards / load, runs).cumsum()
    drawn = zip(
        arrivals,
        random.uniform(30, 210, runs),
        random.choice(BITSTREAMS, runs),
        random.integers(3, size=runs),
        strict=True,
    )
    return hosts, [
        SimulatedJob(
            PendingJob(run, int(project), board_ask(hosts, *[str(name)] * has_affinity)), arrival, seconds, str(name)
        )
        for run, (arrival, seconds, name, project) in enumerate(drawn)
    ]
