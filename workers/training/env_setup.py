"""What every role that has the environment begins with."""

from collections.abc import Callable
from contextlib import ExitStack

from triga.core.errors import BadInput
from triga.core.spaces import Preprocessing, Spaces
from triga.core.spec import Spec
from triga.kernels.config import AgentConfig, CompiledEnv
from triga.workers.envs import compiled
from triga.workers.envs.adapter import EnvAdapter
from triga.workers.envs.instances import EnvInstances
from triga.workers.envs.wrapper_stack.masks import find_layer_observing_mask
from triga.workers.policies.policy import build_config


def open_environment(
    spec: Spec,
    seed: int,
    cleanup: ExitStack,
    warn: Callable[[str | None], None],
    number: int = 0,
    continues: Spaces | None = None,
    starts_from: Spaces | None = None,
) -> tuple[EnvInstances, AgentConfig]:
    """`number` tells a run's processes apart.

    Weights must go on seeing the environment as they have learnt to. So `continues` has the spaces of the checkpoint
    that the run resumes from, or those of the learner that this role joins, and `starts_from` has those of init_from.
    """
    earlier = continues or starts_from
    instances = EnvInstances(spec, cleanup, warn, seed, number, earlier.preprocessing if earlier else Preprocessing())
    env = instances.first
    if spec.settings.action_masks:
        # Release 0.1.0 missed masks that a wrapper hid, and its checkpoints have no room for them.
        is_unmasked_for_good = continues and not (continues.masks or continues.preprocessing)
        instances.find_masks(beneath_wrappers=not is_unmasked_for_good)
        if is_unmasked_for_good and not env.spaces.masks and find_layer_observing_mask(env.gym_env, env.spaces.choices):
            warn("This run began without the action masks that a wrapper hides, and goes on so. A new run uses them.")
    config = build_config(spec, env.spaces, env.gym_env.observation_space, seed)
    if config.cnn:
        instances.keep_image_bytes()
    elif config.normalisation.observations and not earlier:
        instances.find_offsets()
    return instances, config


def choose_compiled_env(spec: Spec, env: EnvAdapter, backend: str) -> tuple[CompiledEnv | None, str]:
    """The environment inside the kernel, if it is to be used, and the reason either way."""
    if spec.native_env is False or spec.env_processes:
        return None, "The spec asks for Gymnasium's."
    if spec.algorithm == "a3c":
        return None, "A3C's agents step their environments on the hosts."
    world = compiled.find_compiled_env(env) if backend == "opencl" else f"The back end is {backend}."
    if isinstance(world, CompiledEnv):
        return world, "The kernel has this very environment. Evaluation is on Gymnasium's."
    if field := spec.field_requiring_compiled_env:
        raise BadInput.at(field, f"It needs the environment inside the kernel. {world}")
    return None, world
