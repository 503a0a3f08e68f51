"""Small pools, for the scheduler alone."""

from triga.webapp.planning.views import WHOLE, Ask, Demand, DeviceView, HostView, Offer, ProjectView

GB = 10**9
OFFER = Offer(frozenset(["CartPole-v1"]), frozenset(["dqn"]))
PROJECTS = {number: ProjectView(name) for number, name in enumerate("abc")}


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
