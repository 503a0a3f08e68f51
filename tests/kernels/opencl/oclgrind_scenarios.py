"""What test_oclgrind.py runs under the simulator. That is slow, so the shapes are tiny."""

import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np

from tests.kernels import cases
from triga.kernels.config import CompiledEnv
from triga.kernels.interfaces import STEP_PLAN_DTYPE
from triga.kernels.networks import ImageShape
from triga.kernels.opencl import image_agents, runtime
from triga.kernels.opencl.batched import BatchedKernel
from triga.kernels.opencl.fused_agent import FusedAgent

TINY = {"actor_layers": (6, 5), "critic_layers": (7,), "batch_size": 14, "envs": 2, "capacity": 16}
CARTPOLE = {"features": 4, "choices": (2,), "dimensions": 0, "masked": False}, CompiledEnv("cartpole", 5)
PENDULUM = {"features": 3, "dimensions": 1}, CompiledEnv("pendulum", 5)


def play(on, case, setting, **placing):
    config = replace(case.config, **TINY, **setting[0])
    agent, plan = FusedAgent(config, on, setting[1], **placing), np.zeros(8, STEP_PLAN_DTYPE)
    plan["exploration"], plan[-1] = 0.5, (1, 2, 0, 0.5)
    agent.reset(0)
    agent.play(plan, 0, 100)
    assert agent.updates == 2
    assert all(np.isfinite(array).all() for array in agent.state().values())


def fleet(on):
    members = [
        (cases.random_case("ppo", 1), CARTPOLE),
        (cases.random_case("dqn", 1), CARTPOLE),
        (cases.sde_case("sac", 3), PENDULUM),
    ]

    def one(together, member):
        with together.new_slot() as berth:
            play(on, *member, slot=berth)

    for member in members:  # Oclgrind runs one kernel at a time
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(one, 2 * [BatchedKernel(2)], 2 * [member]))


def wide(on):
    play(on, cases.random_case("ppo", 1), CARTPOLE, threads=2)
    play(on, cases.random_case("td3", 1), PENDULUM, threads=2)


def pictures(on):
    config = cases.image_config("a3c", ImageShape(1, 20, 24, 1), batch_size=3, actor_layers=(), critic_layers=())
    server, batch = image_agents.create_image_agent(config, on), cases.batch(config)
    server.keep(1)
    server.train_with(1, batch, 0)
    assert np.isfinite(server.appraise_with(np.int32([1]), batch.observations[:1])).all()


def unguarded(on):
    text = runtime._text
    runtime._text = lambda sources: text(sources).replace("barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)", "")
    FusedAgent(config := replace(cases.random_case("dqn", 0).config, **TINY), on).gradients(0, cases.batch(config), 0)


if __name__ == "__main__":
    (device,) = runtime.list_devices().values()
    globals()[sys.argv[1]](runtime.Runtime(device, runtime.Tiling(4, 1, 4, lanes=8, max_columns=256)))
    print("ran on", device.platform.name)
