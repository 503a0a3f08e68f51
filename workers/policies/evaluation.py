"""Evaluates a policy's greedy actions on the Gymnasium environment."""

from collections.abc import Callable
from statistics import fmean
from typing import NamedTuple, Protocol

from triga.kernels import random_numbers
from triga.kernels.config import AgentConfig
from triga.kernels.interfaces import StateDict
from triga.workers.envs import global_rngs
from triga.workers.envs.adapter import EnvAdapter
from triga.workers.envs.info_metrics import read_success
from triga.workers.policies.policy import Policy

UNLIMITED_EPISODE_STEPS = 10_000  # An episode without a time limit is cut after at least this many.


class StopFlag(Protocol):
    @property
    def requested(self) -> bool: ...


class EvaluationResult(NamedTuple):
    metrics: dict[str, float]
    cut_at: int | None  # The length at which an episode that did not end was cut.
    returns: list[float]
    warning: str | None  # It names any observations that lost precision in float32.
    wrapped_mean: float  # The mean return in the rewards that the learner gets.


@global_rngs.preserve_state()
def evaluate(
    config: AgentConfig,
    weights: StateDict,
    env: EnvAdapter,
    episodes: int,
    step: int,
    longest_episode: int = 0,
    stop: StopFlag | None = None,
    on_state: Callable[[], None] = lambda: None,
) -> EvaluationResult | None:
    """Play the episodes that the run's seed and `step` choose. Returns None if a stop is requested first.

    `longest_episode`, from training, keeps episodes that are long but do end from being cut. `on_state` is called after
    each reset and step. The global generators are seeded for these episodes and then restored, so that an evaluation
    repeats and training does not depend on it.
    """
    policy = Policy(config, weights, env.gym_env.observation_space, env.gym_env.action_space)
    seed = random_numbers.bits(config.seed, random_numbers.Stream.EVALUATION, step, 0)
    global_rngs.seed_all(seed)
    env.monitor_precision()
    max_length = env.time_limit or max(UNLIMITED_EPISODE_STEPS, 2 * longest_episode)
    returns, wrapped_returns, lengths, successes = [], [], [], []
    cut_at = None
    with global_rngs.preserve_space_state(env.gym_env):
        for episode in range(episodes):
            observation = env.reset(seed if episode == 0 else None)
            wrapped_return, length, has_ended = 0.0, 0, False
            recurrent_state = None
            on_state()
            while not has_ended and length < max_length:
                if stop and stop.requested:
                    return None
                action, recurrent_state = policy.act(observation, recurrent_state)
                observation, reward, terminated, truncated, info = env.step(action)
                if env.atari and env.atari.has_lost_life:  # In training, each life is an episode.
                    recurrent_state = None
                wrapped_return += reward
                length += 1
                has_ended = terminated or truncated
                on_state()
            returns.append(env.episode_return(wrapped_return))
            wrapped_returns.append(wrapped_return)
            lengths.append(length)
            success = read_success(info)
            if success is not None:
                successes.append(success)
            if not has_ended:  # One endless episode is enough.
                cut_at = max_length
                break
    metrics = {"eval/mean_reward": fmean(returns), "eval/mean_ep_length": fmean(lengths)}
    if successes:
        metrics["eval/success_rate"] = sum(successes) / len(returns)
    return EvaluationResult(metrics, cut_at, returns, env.precision_warning(), fmean(wrapped_returns))
