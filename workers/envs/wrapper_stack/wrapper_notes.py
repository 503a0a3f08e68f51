"""The notes and warnings that tell a user how Triga treats an environment's wrappers."""

from gymnasium import wrappers

from triga.workers.envs.adapter import EnvAdapter
from triga.workers.envs.wrapper_stack.normalize_wrappers import is_running


def notes(env: EnvAdapter) -> list[str]:
    lines = []
    preprocessing = env.spaces.preprocessing
    if preprocessing and preprocessing.observation_clip:
        lines.append(
            "Triga's normaliser takes the place of NormalizeObservation, so that its statistics are saved. "
            "The saved policy takes observations that are not normalised."
        )
    if preprocessing and preprocessing.reward_clip:
        lines.append("Triga's normaliser takes the place of NormalizeReward, and uses the run's gamma.")
    if env.raw_return:
        lines.append(f"Curves and evaluations show raw returns, from beneath {env.raw_return.wrapper_name}.")
    return lines


def policy_warnings(env: EnvAdapter) -> list[str]:
    if not is_running(env.gym_env, wrappers.NormalizeObservation):
        return []
    return [
        "These weights come from a run of Triga 0.1.0, which did not save the statistics of NormalizeObservation. "
        "They start afresh in each instance, so scores may differ. A new run saves them."
    ]


def training_warnings(env: EnvAdapter) -> list[str]:
    lines = policy_warnings(env)
    if is_running(env.gym_env, wrappers.NormalizeReward):
        lines.append(
            "The statistics of NormalizeReward are not saved, so they start afresh when the run resumes. "
            "Those of hyperparameters: {normalize: true} are saved."
        )
    return lines
