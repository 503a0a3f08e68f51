"""What every role that has the environment begins with."""

import random
from collections.abc import Callable
from contextlib import ExitStack

import numpy as np

from triga.kernels.config import Config, World
from triga.workers.envs import native
from triga.workers.envs.adapter import Environment
from triga.workers.policy import config_for
from triga.workers.problems import BadInput
from triga.workers.roles.instances import Instances
from triga.workers.spec import Spec


def open_environment(
    spec: Spec, seed: int, cleanup: ExitStack, warn: Callable[[str | None], None], number: int = 0
) -> tuple[Instances, Config]:
    """`number` tells a run's processes apart. Home-made environments often draw from the global generators."""
    random.seed(seed + (number << 32))
    np.random.seed([seed, number] if number else seed)
    instances = Instances(spec, cleanup, warn)
    if spec.settings.action_masks:
        instances.find_masks()
    env = instances.first
    if (config := config_for(spec, env.spaces, env.gymnasium.observation_space, seed)).cnn:
        instances.keep_bytes()
    return instances, config


def world_for(spec: Spec, env: Environment, backend: str) -> tuple[World | None, str]:
    """The environment inside the kernel, if it is to be used, and the reason either way."""
    if spec.native_env is False or spec.env_processes:
        return None, "The spec asks for Gymnasium's."
    if spec.algorithm == "a3c":
        return None, "A3C's agents step their environments on the hosts."
    world = native.world_of(env) if backend == "opencl" else f"The back end is {backend}."
    if isinstance(world, World):
        return world, "The kernel has this very environment. Evaluation is on Gymnasium's."
    if field := spec.insists_on_native_env:
        raise BadInput.at(field, f"It needs the environment inside the kernel. {world}")
    return None, world
