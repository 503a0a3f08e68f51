"""Compares one random program with torch, on the only device that Oclgrind shows. Its test runs this module."""

import sys

import torch

from tests.kernels.compiler.programs import compare_with_torch, draw_program, program_config
from triga.kernels.opencl.role_agent import FusedRoleAgent
from triga.kernels.opencl.runtime import Runtime, Tiling, list_devices

if __name__ == "__main__":
    torch.set_num_threads(1)
    number, groups = map(int, sys.argv[1:])
    (device,) = list_devices().values()
    config = program_config(draw_program(number), batch_size=10, seed=number)
    runtime = Runtime(device, Tiling(4, 1, 4, lanes=32, max_columns=256))
    compare_with_torch(FusedRoleAgent(config, runtime, threads=groups), config)
    print("ran on", device.platform.name)
