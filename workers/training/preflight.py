"""What the trainer checks and reports before it builds an agent."""

import psutil

from triga.core.errors import BadInput
from triga.kernels import encoders
from triga.kernels.config import AgentConfig
from triga.workers.envs import loading
from triga.workers.envs.adapter import EnvAdapter
from triga.workers.envs.encoding import images, observations
from triga.workers.envs.wrapper_stack import wrapper_notes
from triga.workers.training.run_log import RunLog


def require_memory(config: AgentConfig, concurrent_runs: int) -> None:
    needed = concurrent_runs * (config.replay_bytes + config.working_bytes)
    total = psutil.virtual_memory().total
    if needed <= total:
        return
    subject = "The replay and the network"
    if concurrent_runs > 1:
        subject = f"The replays and networks of {concurrent_runs:,} runs at once"
    raise BadInput.at(
        "hyperparameters",
        f"{subject} need about {needed / 1e9:,.1f} GB, and this host has {total / 1e9:,.1f} GB. "
        "Lower buffer_size, batch_size or net_arch.",
    )


def describe_environment(env: EnvAdapter, config: AgentConfig, log: RunLog) -> None:
    """Log how the run treats the environment's wrappers, action masks and images."""
    for line in wrapper_notes.notes(env):
        log.info(line)
    for line in wrapper_notes.training_warnings(env):
        log.warn(line)
    if config.masked:
        log.info(f"Actions are masked by {env.spaces.masks}. action_masks: false turns that off.")
    if env.atari:
        log.info("The game has the standard preprocessing. Curves show raw scores of whole games.")
    elif loading.observes_atari_screen(env.gym_env):
        log.warn("With wrappers, a game gets the standard preprocessing only if AtariWrapper is the first.")
    _describe_images(env, config, log)


def _describe_images(env: EnvAdapter, config: AgentConfig, log: RunLog) -> None:
    space = env.gym_env.observation_space
    cnns = {branch.start: branch.cnn for branch in encoders.branches(config.cnn)}
    for image in images.find(space):
        if cnn := cnns.get(image.start):
            planes, height, width = image.shape
            where = f" in observation{image.subscripts}" if image.path else ""
            log.info(f"Images of {planes} by {height} by {width}{where} go through the {cnn.name} network.")
    if observations.describe(images.vector_parts(space, cnns))["pixels"] and not config.extractor:
        subject = "The other images" if cnns else "The observations are images, and"
        log.warn(
            f"{subject} go flattened into a dense network. The setting cnn takes images of uint8 from 0 to 255: "
            "small from 20 pixels a side, and nature from 36. For others, see features_extractor."
        )
    if config.cnn and _is_linear_in_vector_parts(config):
        log.warn("net_arch has no hidden layer, so the policy is linear in the parts that are not images.")


def _is_linear_in_vector_parts(config: AgentConfig) -> bool:
    first_column = config.actor_columns[0][0] if config.actor_columns else 0  # The vector parts come first.
    return first_column < config.vector_size and not config.rnns and len(config.networks["actor"].layers) == 1
