"""Watches a run's metrics for the usual ways in which training goes wrong."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from triga.kernels.config import AgentConfig, OffPolicyConfig

_POINTS_IN_A_ROW = 5  # A symptom is reported once it has lasted this long.
_MAX_Q_RATIO = 10  # Q may be this many times the largest plausible value.
_COLLAPSED_SPREAD = 0.02  # A fraction of the maximum entropy, or a Gaussian's standard deviation.
_EARLY_FRACTION = 0.5  # Later in a run, a policy with low entropy is the aim.
_LARGE_KL = 0.1
_STARVED_WAITING = 0.9  # A fraction of the learner's time.

_DIVERGING_WARNING = (
    "The values are diverging: Q is {q_mean:.3g}, and the rewards so far could give about {plausible:.3g}. "
    "Lower learning_rate or gamma, or move the target network more slowly."
)
_ENTROPY_WARNING = (
    "The policy's entropy has collapsed after {fraction_done:.0%} of the run, so it no longer explores. "
    "Unless its return is already good, raise ent_coef or lower learning_rate."
)
_KL_WARNING = (
    "Each round moves the policy far: its KL divergence is {kl:.2g}, where 0.01 is usual. "
    "Lower learning_rate or n_epochs, or set target_kl."
)
_STARVED_WARNING = (
    "The learner is starved: it waits {waiting:.0%} of the time. "
    "More actors would make the run faster, and more updates per step would cost nothing."
)


class _Symptom(NamedTuple):
    name: str
    is_present: bool
    warning: str


class Diagnostics:
    def __init__(self, config: AgentConfig) -> None:
        self._config = config
        self._plausible_value = 0.0  # An estimate of the largest value that the rewards so far could give.
        self._streaks: Counter[str] = Counter()
        self._reported: set[str] = set()

    def check(self, metrics: Mapping[str, float], fraction_done: float) -> list[str]:
        """Take one logged point, and return any new warnings. Each kind is returned only once."""
        warnings = []
        for name, is_present, warning in self._check_symptoms(metrics, fraction_done):
            self._streaks[name] = self._streaks[name] + 1 if is_present else 0
            if self._streaks[name] >= _POINTS_IN_A_ROW and name not in self._reported:
                self._reported.add(name)
                warnings.append(warning)
        return warnings

    def _check_symptoms(self, metrics: Mapping[str, float], fraction_done: float) -> Iterator[_Symptom]:
        """Each symptom that these metrics can show, whether or not it is present."""
        config = self._config
        if "rollout/ep_rew_mean" in metrics:
            self._update_plausible_value(metrics)
        if "train/q_mean" in metrics and self._plausible_value and not config.normalisation.rewards:
            q_mean, plausible = metrics["train/q_mean"], self._plausible_value
            warning = _DIVERGING_WARNING.format(q_mean=q_mean, plausible=plausible)
            yield _Symptom("values", abs(q_mean) > _MAX_Q_RATIO * plausible, warning)
        if "train/entropy_loss" in metrics and not config.masked:
            has_collapsed = self._policy_spread(metrics) < _COLLAPSED_SPREAD and fraction_done < _EARLY_FRACTION
            yield _Symptom("entropy", has_collapsed, _ENTROPY_WARNING.format(fraction_done=fraction_done))
        if "train/approx_kl" in metrics:
            kl = metrics["train/approx_kl"]
            yield _Symptom("kl", kl > _LARGE_KL, _KL_WARNING.format(kl=kl))
        if "roles/learner_waiting" in metrics and "train/q_mean" in metrics and isinstance(config, OffPolicyConfig):
            waiting = metrics["roles/learner_waiting"]
            yield _Symptom("starved", waiting > _STARVED_WAITING, _STARVED_WARNING.format(waiting=waiting))

    def _update_plausible_value(self, metrics: Mapping[str, float]) -> None:
        episode_return = abs(metrics["rollout/ep_rew_mean"])
        reward_per_step = episode_return / metrics["rollout/ep_len_mean"]
        entropy_bonus = abs(metrics.get("train/ent_coef", 0) * metrics.get("train/entropy", 0))
        horizon = 1 / max(1 - self._config.gamma, 1e-4)
        discounted_return = horizon * (reward_per_step + entropy_bonus)
        self._plausible_value = max(self._plausible_value, 1, episode_return, discounted_return)

    def _policy_spread(self, metrics: Mapping[str, float]) -> float:
        if "train/std" in metrics:
            return metrics["train/std"]
        max_entropy = sum(math.log(options) for options in self._config.choices)
        return -metrics["train/entropy_loss"] / max_entropy if max_entropy else 1
