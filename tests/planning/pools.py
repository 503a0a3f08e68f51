"""Small pools, for the scheduler and the composer alone."""

from triga.webapp.planning.composer.views import Site, Workload
from triga.webapp.planning.suitability import Footprint
from triga.webapp.planning.views import WHOLE, Ask, Demand, DeviceView, HostView, Offer, ProjectView
from triga.workers.protocol import Costs, Primitives
from triga.workers.spaces import Spaces
from triga.workers.spec import parse_spec

GB = 10**9
OFFER = Offer(frozenset(["CartPole-v1"]), frozenset(["dqn"]))
PROJECTS = {number: ProjectView(name) for number, name in enumerate("abc")}
SPACES = Spaces(observations="", features=4, actions="", action_kind="Discrete", choices=(2,))
_ids = iter(range(10**9))


def host(number, cores=4, memory=64, gpus=0, backends=("opencl", "torch"), labels=(), obstacle="", others=0):
    """Its CPU is device 10 times its number, and its GPUs, of 16 GB, follow."""
    name, backends = f"lab{number}", frozenset(backends)
    cpu = DeviceView(10 * number, f"{name}/cpu", "cpu", memory * GB, obstacle, backends=backends)
    cards = [
        DeviceView(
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
    return HostView(number, name, cores * WHOLE, cpu, cards, OFFER)


def ask(hosts, cores=1, memory=1, gpus=0, share=1, gpu_memory=1):
    demand = Demand(round(cores * WHOLE), memory * GB)
    if not gpus:
        return Ask(demand, frozenset(each.cpu.id for each in hosts))
    demand = demand._replace(kind="gpu", units=gpus, share=round(share * WHOLE), accelerator_memory=gpu_memory * GB)
    return Ask(demand, frozenset(card.id for each in hosts for card in each.accelerators))


def workload(**spec):
    settings = {"n_envs": 8} if spec.get("algorithm") == "ppo" else {"train_freq": 1}
    document = {"env": "CartPole-v1", "algorithm": "dqn", "steps": 10**8, **spec}
    parsed = parse_spec(document | {"hyperparameters": settings | spec.get("hyperparameters", {})})
    config = parsed.settings.config(SPACES, parsed.steps, 0)
    return Workload(parsed, parsed.settings.shapes(config), Footprint(config.replay_bytes), parsed.steps)


def site(name, env=1e-4, learn=1e-4, cores=4, memory=64, waits=False, watts=None, speedups=(), **more):
    own = {"env_step": env, "env_busy": env / 100 if waits else env, "learn": learn, "learn_with_replay": learn}
    alone = Primitives(**own, sample=1e-5, handover=1e-4, takeover=1e-4)
    kind, backend = name.partition("/")[2].rstrip("0123456789"), more.pop("backend", "opencl")
    device = DeviceView(next(_ids), name, kind, 16 * GB, backends=frozenset([backend]), **more)
    costs = {backend: Costs(alone=alone, shared=alone, speedups=dict(speedups))}
    return Site(device, name.partition("/")[0], cores, memory * GB, costs, True, watts)
