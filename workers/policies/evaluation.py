"""Greedy episodes on the Gymnasium environment."""

from collections.abc import Callable
from statistics import fmean
from typing import NamedTuple, Protocol

from triga.kernels import random_numbers
from triga.kernels.config import AgentConfig
from triga.kernels.interfaces import StateDict
from triga.workers.envs import global_rngs
from triga.workers.envs.adapter import EnvAdapter
from triga.workers.envs.info import read_success
from triga.workers.policies.policy import Policy

UNLIMITED_EPISODE_STEPS = 10_000


class Stoppable(Protocol):
    @property
    def requested(self) -> bool: ...


class EvaluationResult(NamedTuple):
    metrics: dict[str, float]
    cut_at: int | None  # the length at which an endless episode was given up
    returns: list[float]
    warning: str | None  # of observations that lost their digits
    wrapped_mean: float  # the mean return in the rewards that the learner gets


@global_rngs.preserve_state()
def evaluate(
    config: AgentConfig,
    weights: StateDict,
    env: EnvAdapter,
    episodes: int,
    step: int,
    longest_seen: int,
    stop: Stoppable,
    watch: Callable[[], None] = lambda: None,
) -> EvaluationResult | None:
    """None if a stop came first. `longest_seen` keeps episodes that are long, but do end, from being cut.

    `watch` is called at each state of the environment. The global generators are seeded for these episodes, and then
    put back, so that an evaluation repeats and training does not depend on it.
    """
    policy = Policy(config, weights, env.gym_env.observation_space, env.gym_env.action_space)
    seed = random_numbers.bits(config.seed, random_numbers.Stream.EVALUATION, step, 0)
    global_rngs.seed_all(seed)
    env.monitor_precision()
    limit = env.time_limit or max(UNLIMITED_EPISODE_STEPS, 2 * longest_seen)
    returns: list[float] = []
    wrapped_returns, lengths, successes = [], [], []
    ended = True
    with global_rngs.preserve_space_state(env.gym_env):
        while ended and len(returns) < episodes:  # one endless episode is enough
            observation = env.reset(None if returns else seed)
            total, length, ended = 0.0, 0, False
            watch()
            while not ended and length < limit:
                if stop.requested:
                    return None
                observation, reward, terminated, truncated, info = env.step(policy.act(observation))
                total, length, ended = total + reward, length + 1, terminated or truncated
                watch()
            returns.append(env.episode_return(total))
            wrapped_returns.append(total)
            lengths.append(length)
            if (succeeded := read_success(info)) is not None:
                successes.append(succeeded)
    metrics = {"eval/mean_reward": fmean(returns), "eval/mean_ep_length": fmean(lengths)}
    if successes:
        metrics["eval/success_rate"] = sum(successes) / len(returns)
    return EvaluationResult(metrics, None if ended else limit, returns, env.precision_warning(), fmean(wrapped_returns))
