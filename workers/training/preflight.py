"""What the trainer checks and reports before it builds an agent."""

import psutil

from triga.core.errors import BadInput
from triga.kernels.config import AgentConfig
from triga.workers.envs import loading
from triga.workers.envs.adapter import EnvAdapter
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
    if config.cnn:
        planes, height, width, _ = config.cnn.image
        log.info(f"Images of {planes} by {height} by {width} go through the {config.cnn.name} network.")
    elif env.spaces.pixels and not config.extractor:
        log.warn(
            "The observations are images, and go flattened into a dense network. dqn, ppo, a2c and a3c have cnn "
            "for one image of uint8, of at least 20 pixels a side. For others, see features_extractor."
        )
