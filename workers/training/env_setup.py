"""Opening and seeding a run's environment, for the trainer and for every remote role that steps one."""

from contextlib import ExitStack

from triga.core.errors import BadInput
from triga.core.spaces import Preprocessing, Spaces
from triga.core.spec import CURRICULUM_NEEDS_GYMNASIUM, Spec
from triga.kernels import encoders, random_numbers
from triga.kernels.config import AgentConfig
from triga.workers.envs.adapter import EnvAdapter
from triga.workers.envs.compiled import CompiledEnvChoice, find_compiled_env
from triga.workers.envs.instances import EnvInstances, Warn
from triga.workers.envs.wrapper_stack.masks import find_layer_observing_mask
from triga.workers.plugins.algorithms import load_algorithm
from triga.workers.policies.policy import build_config


def open_environment(
    spec: Spec,
    seed: int,
    cleanup: ExitStack,
    warn: Warn,
    role_number: int = 0,
    continues: Spaces | None = None,
    starts_from: Spaces | None = None,
    checks_levels: bool = False,
) -> tuple[EnvInstances, AgentConfig]:
    """Make the environment's first instance, and the agent's config for it.

    Each of a run's actors has its own `role_number`, and so its own random numbers.

    Trained weights must keep the preprocessing that they learnt with. So `continues` gives the spaces of the checkpoint
    that the run resumes from, or of the learner that this role joins, and `starts_from` gives those of `init_from`.
    """
    load_algorithm(spec.algorithm)
    earlier = continues or starts_from
    preprocessing = earlier.preprocessing if earlier else Preprocessing()
    instances = EnvInstances(spec, warn, seed, role_number, preprocessing)
    cleanup.callback(instances.close_all)
    if checks_levels and spec.curriculum:
        instances.check_levels()
    env = instances.first
    if spec.settings.action_masks:
        # Release 0.1.0 missed masks that a wrapper hid, so its checkpoints have no inputs for them.
        must_stay_unmasked = continues and not (continues.masks or continues.preprocessing)
        instances.find_masks(beneath_wrappers=not must_stay_unmasked)
        if must_stay_unmasked and not env.spaces.masks and find_layer_observing_mask(env.gym_env, env.spaces.choices):
            warn("This run began without the action masks that a wrapper hides, and goes on so. A new run uses them.")
    config = build_config(spec, env.spaces, env.gym_env.observation_space, seed)
    if config.cnn:
        instances.keep_image_bytes(encoders.image_starts(config.cnn))
    if config.normalisation.observations and not earlier:
        instances.find_offsets()
    return instances, config


def choose_compiled_env(spec: Spec, env: EnvAdapter, backend: str) -> CompiledEnvChoice:
    """Decide whether the kernel steps the environment. Raises BadInput if the spec requires that, and it cannot."""
    if spec.native_env is False or spec.env_processes:
        return CompiledEnvChoice(None, "The spec asks for the Gymnasium environment.")
    if spec.curriculum:
        return CompiledEnvChoice(None, CURRICULUM_NEEDS_GYMNASIUM)
    if spec.is_asynchronous:
        return CompiledEnvChoice(None, "A3C's agents step their environments on the hosts.")
    choice = find_compiled_env(env) if backend == "opencl" else CompiledEnvChoice(None, f"The back end is {backend}.")
    if choice.compiled_env is None and spec.field_requiring_compiled_env:
        message = f"It needs the environment inside the kernel. {choice.reason}"
        raise BadInput.at(spec.field_requiring_compiled_env, message)
    return choice


def env_seeds(run_seed: int, step: int, n_envs: int, actor_index: int = 0) -> list[int]:
    """The seed for each copy of the environment, when training starts or resumes at this step."""
    first = random_numbers.bits(run_seed, random_numbers.Stream.ENVIRONMENT, step, actor_index)
    return [(first + index) % 2**32 for index in range(n_envs)]
