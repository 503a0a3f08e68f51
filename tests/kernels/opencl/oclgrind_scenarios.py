"""The scenarios that test_oclgrind.py runs under the simulator. It is slow, so the shapes are tiny."""

import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np

from tests.kernels import cases
from triga.kernels.config import CompiledEnv
from triga.kernels.interfaces import STEP_PLAN_DTYPE
from triga.kernels.networks import ImageShape
from triga.kernels.opencl import image_agents
from triga.kernels.opencl import runtime as runtime_module
from triga.kernels.opencl.batched import BatchedKernel
from triga.kernels.opencl.fused_agent import FusedAgent
from triga.kernels.opencl.runtime import Runtime, Tiling, list_devices

TINY = {"actor_layers": (6, 5), "critic_layers": (7,), "batch_size": 14, "envs": 2, "capacity": 16}
SPACES = {
    "cartpole": {"features": 4, "choices": (2,), "dimensions": 0, "masked": False},
    "pendulum": {"features": 3, "dimensions": 1},
}


def play(runtime, case, env, **options):
    config = replace(case.config, **TINY, **SPACES[env])
    agent = FusedAgent(config, runtime, CompiledEnv(env, 5), **options)
    plan = np.zeros(8, STEP_PLAN_DTYPE)
    plan["exploration"], plan[-1] = 0.5, (1, 2, 0, 0.5)
    agent.reset(0)
    agent.play(plan, 0, 100)
    assert agent.updates == 2
    assert all(np.isfinite(array).all() for array in agent.state().values())


def batched_runs(runtime):
    def play_in_slot(kernel, case, env):
        with kernel.new_slot() as slot:
            play(runtime, case, env, slot=slot)

    # Oclgrind runs one kernel at a time, so each algorithm has a batch of its own.
    for case, env in [
        (cases.random_case("ppo", 1), "cartpole"),
        (cases.random_case("dqn", 1), "cartpole"),
        (cases.sde_case("sac", 3), "pendulum"),
    ]:
        kernel = BatchedKernel(2)
        with ThreadPoolExecutor(2) as pool:
            runs = [pool.submit(play_in_slot, kernel, case, env) for _ in range(2)]
        for run in runs:
            run.result()


def wide_networks(runtime):
    play(runtime, cases.random_case("ppo", 1), "cartpole", threads=2)
    play(runtime, cases.random_case("td3", 1), "pendulum", threads=2)


def recurrent_networks(runtime):
    for number, threads in ((0, 1), (1, 2)):
        case = cases.recurrent_case(number)
        config = replace(case.config, hidden_size=5, recurrent_layers=1, critic_memory="shared")
        play(runtime, case._replace(config=config), "cartpole", threads=threads)


def images(runtime):
    config = cases.image_config("a3c", ImageShape(1, 20, 24, 1), batch_size=3, actor_layers=(), critic_layers=())
    server, batch = image_agents.create_image_agent(config, runtime), cases.batch(config)
    server.save_snapshot(1)
    server.train_with_snapshot(1, batch, 0)
    assert np.isfinite(server.forward_with_snapshots(np.int32([1]), batch.observations[:1])).all()


def without_barriers(runtime):
    read_sources = runtime_module.read_sources
    barrier = "barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)"
    runtime_module.read_sources = lambda sources: read_sources(sources).replace(barrier, "")
    config = replace(cases.random_case("dqn", 0).config, **TINY)
    FusedAgent(config, runtime).gradients(0, cases.batch(config), 0)


if __name__ == "__main__":
    (device,) = list_devices().values()
    globals()[sys.argv[1]](Runtime(device, Tiling(4, 1, 4, lanes=8, max_columns=256)))
    print("ran on", device.platform.name)
